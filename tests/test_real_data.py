"""Real weights on real tissue."""

import json
from functools import partial

import numpy as np
import pytest

import tissuefit
from benchmarks import datasets, masked_sets, round_trip, trust, weak_labels
from benchmarks.datasets import DATA, KATHER_MPP
from benchmarks.maps import PAPER_STRIDE, share_errors
from benchmarks.mosaic import mosaic, pixel_accuracy, write_slide
from tests.helpers import needs_data, python, read_csv

pytestmark = needs_data


def test_pdbl_reaches_the_papers_accuracy_on_lc25000():
    rows = datasets.read_rows("lc25000")
    features = tissuefit.PyramidFeatures("pdbl").fit_transform([row["path"] for row in rows])
    labels, scores = np.array([row["label"] for row in rows]), []
    for seed in range(5):
        drawn = {row["path"] for row in datasets.draw(rows, 50, seed)[0]}
        train = np.array([row["path"] in drawn for row in rows])
        head = tissuefit.PDBLClassifier().fit(features[train], labels[train])
        scores.append(head.score(features[~train], labels[~train]))
    assert features.shape == (2000, 11520)
    assert np.mean(scores) == pytest.approx(0.946, abs=0.01)


@pytest.fixture(scope="module")
def kather(tmp_path_factory):
    """The quick model on one half of Kather 2016, and the other half's rows."""
    train, test = datasets.halves("kather2016")
    table = datasets.write_rows(tmp_path_factory.mktemp("kather") / "train.csv", train)
    return tissuefit.fit(table, fast=True, mpp=KATHER_MPP), test


@pytest.fixture(scope="module")
def default(tmp_path_factory):
    """The default model's file, from 30 labels a class, and 20 a class of the other half."""
    folder = tmp_path_factory.mktemp("default")
    train, test = datasets.halves("kather2016")
    table = datasets.write_rows(folder / "train.csv", datasets.draw(train, 30, 0)[0])
    tissuefit.fit(table, mpp=KATHER_MPP).save(folder / "m.tfit")
    return folder / "m.tfit", datasets.write_rows(folder / "t.csv", datasets.draw(test, 20, 0)[0])


def test_the_default_is_accurate_and_calibrated_with_or_without_int8(default):
    file, test = default
    int8, plain = (
        tissuefit.load(file, device=device).evaluate(test).metrics
        for device in ("cpu", "torch-cpu")
    )
    assert int8["accuracy"] > 0.88
    assert int8["ece"] < 0.1
    assert int8["unfamiliar_images"] <= 16
    assert plain["accuracy"] == pytest.approx(int8["accuracy"], abs=0.02)


def test_a_model_is_as_accurate_without_int8(kather, tmp_path):
    model, rows = kather
    model.save(file := tmp_path / "m.tfit")
    test = datasets.write_rows(tmp_path / "test.csv", rows)
    expected = model.evaluate(test).metrics["accuracy"]
    assert expected > 0.9
    for device in ("cpu-bf16", "torch-cpu"):
        found = tissuefit.load(file, device=device).evaluate(test).metrics["accuracy"]
        assert found == pytest.approx(expected, abs=0.01)


def test_a_colon_model_is_not_sure_of_lung_breast_skin_ink_or_blur(default):
    model = tissuefit.load(default[0])
    for kind, images in trust.strangers(datasets.halves("kather2016")[1]).items():
        said = model.predict(images[::4])
        assert np.mean(said.probabilities[:, 0] > 0.9) < 0.05, kind
        assert np.mean(said.unfamiliarity > 1) > (0.3 if kind in {"Skin", trust.OTHER_LAB} else 0.8)


def test_one_pass_is_as_accurate_as_voting(kather, tmp_path):
    model, rows = kather
    picture, truth = mosaic(datasets.tiles_by_class(rows), [1] * 7 + [0], 4000, 800, seed=7)
    slide = write_slide(tmp_path / "mosaic.tif", picture, KATHER_MPP)
    one_pass, voting = (
        pixel_accuracy(model.map(slide, vote=v).mask, truth) for v in (None, PAPER_STRIDE)
    )
    assert one_pass >= max(0.8, voting - 0.015)


def test_finely_mixed_stroma_keeps_its_share(kather, tmp_path):
    model, rows = kather
    tiles = datasets.tiles_by_class(rows)
    errors = [share_errors([model], tiles, 120, seed, tmp_path)[0, 1] for seed in range(5, 10)]
    assert np.abs(errors).mean() < 5


def test_the_main_job_from_the_command_line(tmp_path):
    for command in (
        ("fit", DATA / "kather2019-val", "--mpp", 0.5, "-o", "crc.tfit"),
        ("map", "crc.tfit", DATA / "slides" / "CMU-1-Small-Region.svs", "-o", "maps"),
    ):
        result = python("-m", "tissuefit", *command, cwd=tmp_path)
        assert result.returncode == 0
    assert result.stderr.count("\n") == result.stderr.count("is mostly unfamiliar")
    summary = json.loads((tmp_path / "maps/CMU-1-Small-Region/summary.json").read_text())
    assert len(summary["classes"]) == 9
    # The section fills about two fifths of a scan of 1.108 by 1.481 mm.
    assert summary["tissue_area_mm2"] == pytest.approx(0.4 * 1.108 * 1.481, rel=0.15)


@pytest.mark.usefixtures("few_synthetic_patches")
def test_regions_drawn_on_one_slide_map_another_as_well_as_their_patches_do(tmp_path):
    (drawn, picture, labels, names), (unseen, _, truth, _) = round_trip.mosaics(tmp_path, 3600)
    round_trip.write_drawing(tmp_path / "drawn.geojson", round_trip.trace(labels, names))
    patches = round_trip.write_same_patches(drawn, picture, tmp_path / "patches")
    fit = partial(tissuefit.fit, fast=True, mpp=0.5, patch_size=224)
    from_regions, from_folders = (
        pixel_accuracy(fit(data).map(unseen).mask, truth) for data in (drawn, patches)
    )
    assert from_regions > max(from_folders - 0.02, 0.8)


@pytest.mark.usefixtures("few_synthetic_patches")
def test_the_default_maps_lung_as_its_pathologists_did(tmp_path):
    """Release 0.3.0 has a mean IoU of 0.33 here, and a share error of 46 points."""
    lung = masked_sets.lung()
    mixed = [s for s in lung.train if {0, 1} <= set(np.unique(s.truth())) <= {0, 1, 3}]
    lung = lung._replace(classes=lung.classes[:2], train=mixed[::2], test=mixed[1::2])
    model = tissuefit.fit(weak_labels.write_outlines(lung, tmp_path), mpp=1)
    scores = masked_sets.score([masked_sets.map_of(model, s.image, lung) for s in lung.test], lung)
    assert scores.ious.mean() > 0.62
    assert scores.unlabelled_in_class < 0.35

    model.map_all([section.image for section in lung.test], tmp_path / "maps", mpp=1)
    rows = read_csv(tmp_path / "maps" / "areas.csv")
    found = [float(row["share"].replace("NA", "inf")) for row in rows if row["class"] == "Tumor"]
    true = [np.mean(truth[truth < 2] == 0) for truth in (section.truth() for section in lung.test)]
    assert np.median(np.abs(np.subtract(found, true))) < 0.15
