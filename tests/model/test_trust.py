"""What a model says of its own accuracy, of its labels, and of tissue that it never saw."""

import json
import shutil

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge
from sklearn.model_selection import PredefinedSplit, cross_val_predict

import tissuefit
from benchmarks.mosaic import write_slide
from tests.helpers import read_csv, save, tissue, write_classes
from tissuefit.cli.main import main
from tissuefit.data.splits import stratified_group_folds
from tissuefit.heads.calibration import cross_validate_head, fit_inverse_temperature
from tissuefit.heads.linear import LinearHead
from tissuefit.heads.ood import OODDetector
from tissuefit.mapping.suggestions import suggest_regions
from tissuefit.model.intervals import accuracy_interval


def stripes(height=56, width=56):
    pixels = np.full((height, width, 3), (200, 150, 60), np.uint8)
    pixels[np.arange(height) % 8 < 4] = 110, 60, 20
    return pixels


def ridge(features, labels):
    fitted = Ridge().fit(features, np.eye(labels.max() + 1)[labels])
    return LinearHead(fitted.coef_.T, fitted.intercept_)


@pytest.fixture
def fit(tiny_resnet):
    return lambda data: tissuefit.fit(data, encoder=tiny_resnet, levels=[56], mpp=0.5)


def table(folder, group_of):
    rows = [f"{p},{p.parent.name},{group_of(p)}" for p in sorted(folder.glob("*/*.png"))]
    (folder / "t.csv").write_text("\n".join(["path,label,group", *rows]))
    return folder / "t.csv"


@given(st.integers(0, 99))
def test_holding_out_is_scikit_learns_cross_validation(seed):
    features, labels = np.random.default_rng(seed).normal(size=(60, 4)), np.arange(60) % 3
    folds = stratified_group_folds(labels, np.arange(60) // 6, 5, 0)
    expected = cross_val_predict(Ridge(), features, np.eye(3)[labels], cv=PredefinedSplit(folds))
    assert (folds.reshape(10, 6) == folds[::6, None]).all()
    np.testing.assert_allclose(
        cross_validate_head(ridge, features, labels, folds).scores, expected, atol=1e-9
    )


@pytest.mark.parametrize("factor", [1e-5, 0.3, 8])
def test_calibration_finds_the_factor_that_drew_the_labels(factor):
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (5000, 4))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    assert fit_inverse_temperature(logits / factor, np.eye(4)[labels]) == pytest.approx(
        factor, rel=0.06
    )


def test_the_interval_is_wilsons_for_images_and_students_for_groups():
    perfect = stats.binomtest(40, 40).proportion_ci(method="wilson")
    np.testing.assert_allclose(
        accuracy_interval(np.ones(40, bool), np.arange(40), 40), perfect, atol=1e-4
    )
    shares = np.array([0.5, 0.6, 0.7, 0.75, 0.8])
    correct = (np.arange(100) < 100 * shares[:, None]).ravel()
    expected = stats.ttest_1samp(shares, 0).confidence_interval()
    np.testing.assert_allclose(
        accuracy_interval(correct, np.arange(500) // 100, 500), expected, atol=1e-9
    )


def test_unfamiliarity_grows_off_the_principal_axes():
    rng = np.random.default_rng(0)
    axes, points = PCA(3).fit(rng.normal(size=(50, 9))), rng.normal(size=(20, 9))
    left = np.linalg.norm(points - axes.inverse_transform(axes.transform(points)), axis=1)
    found = OODDetector(axes.mean_, np.ones(9), axes.components_.T).scores(points)
    np.testing.assert_allclose(found, left**2 / np.linalg.norm(points - axes.mean_, axis=1))


def test_labels_that_only_a_patient_explains_are_expected_to_fail_by_group(fit, tmp_path):
    for patient, colour in enumerate(["blue", "blue", "pink", "pink", "purple", "purple"]):
        for index in range(8):
            tinted = tissue(colour, seed=index) + np.uint8(14 * (patient % 2))
            label = "ab"[(patient + patient // 2) % 2]
            save(tmp_path / label / f"{patient}-{index}.png", tinted)
    by_image, by_group = fit(tmp_path).expected, fit(table(tmp_path, lambda p: p.name[0])).expected
    assert (by_image.split, by_group.split, by_group.groups) == ("by image", "by group", 6)
    assert by_group.accuracy < 0.6 < by_image.accuracy
    assert "Expect less on new slides" in str(by_image)


def test_one_slide_is_said_to_flatter_and_a_lone_class_is_not_tested(fit, tmp_path):
    write_classes(tmp_path)
    assert "one slide or patient. Expect less" in str(fit(table(tmp_path, lambda _: 1)).expected)
    lone = fit(table(tmp_path, lambda p: 0 if p.parent.name == "pink" else int(p.stem) % 3))
    assert (lone.expected.images, lone.expected.recalls["pink"]) == (24, None)
    assert "pink could not be tested, because all its patches come from one" in str(lone.expected)


def test_a_trained_network_is_tested_only_on_images_that_it_never_saw(train, tiny_resnet):
    options = {"method": "finetune", "encoder": tiny_resnet, "levels": [56]}
    held, whole = (tissuefit.Training(1, validation=share) for share in (0.25, 0))
    assert tissuefit.fit(train, training=held, **options).expected.images == 9
    assert tissuefit.fit(train, training=whole, classifier="ridge", **options).expected is None


def test_fit_shows_a_flipped_label_first_and_ends_with_what_to_expect(
    tiny_resnet, tmp_path, capsys
):
    data = write_classes(tmp_path / "data")
    shutil.move(data / "blue" / "3.png", data / "pink" / "<b>wrong.png")
    command = f"fit {data} --encoder {tiny_resnet} --levels 56 -o {tmp_path}/m.tfit".split()
    for _ in range(2):  # The report of a model that is gone does not stand in the way.
        (tmp_path / "m.tfit").unlink(missing_ok=True)
        with pytest.raises(SystemExit, match="0"):
            main(command)
    assert "The class with the lowest recall is pink" in capsys.readouterr().out.splitlines()[-1]
    first = (tmp_path / "m.report.html").read_text().split("<figure>")[1]
    assert all(part in first for part in ("data:image/jpeg", "&lt;b&gt;wrong", "looks like blue"))

    (tmp_path / "m.tfit").unlink()
    (tmp_path / "m.report.html").write_text("mine")
    with pytest.raises(SystemExit, match="1"):
        main(command)


def test_an_unfamiliar_image_is_scored_and_doubted_until_it_is_learnt(model, unseen, tmp_path):
    known, strange = model.predict(unseen), model.predict(stripes())
    assert known.unfamiliarity.max() < 1 < strange.unfamiliarity[0]
    assert strange.probabilities.max() < 0.6 < known.probabilities.max(1).min()
    for index in range(8):
        save(tmp_path / "striped" / f"{index}.png", np.roll(stripes(), index, 0))
    updated = model.update(tmp_path, new_classes=True)
    assert updated.predict([stripes(), *known.paths]).unfamiliarity.max() < 1


@pytest.fixture(scope="module")
def strange_slide(tmp_path_factory):
    """A third of it is striped."""
    picture = np.hstack([tissue("blue", 560, 280), tissue("pink", 560, 280), stripes(560, 280)])
    return write_slide(tmp_path_factory.mktemp("strange") / "s.tif", picture, 0.5, 1, "zlib")


def test_unfamiliar_tissue_is_measured_apart_and_suggested(model, strange_slide, tmp_path):
    summary = model.map_all(strange_slide, tmp_path, ratios="R=blue/(blue+pink+purple)")["s"]
    [row] = read_csv(tmp_path / "slides.csv")
    assert summary["unfamiliar_share"] == pytest.approx(1 / 3, abs=0.04)
    assert (row["status"], row["R"], row["weighted_R"]) == ("unfamiliar tissue", "NA", "NA")
    partial = [float(row["partial_R"]), float(row["partial_weighted_R"])]
    assert partial == pytest.approx([0.5, 0.5], abs=0.04)
    for kind in ("area_px", "weighted_area_px"):
        counted = sum(areas[kind] for areas in summary["classes"].values())
        assert counted + float(summary["unfamiliar_area_px"]) == pytest.approx(840 * 560, rel=1e-3)

    features = json.loads((tmp_path / "s" / "regions.geojson").read_text())["features"]
    marked = [f for f in features if f["properties"]["classification"]["name"] == "Unfamiliar"]
    area = shapely.union_all([shapely.geometry.shape(f["geometry"]) for f in marked])
    assert {f["properties"]["predicted"] for f in marked} <= set(model.classes)
    assert all(
        f["properties"]["metadata"] == {"predicted": f["properties"]["predicted"]} for f in marked
    )
    assert area.area == pytest.approx(summary["unfamiliar_area_px"], rel=0.01)
    assert summary["suggestions"][0]["reason"] == "unfamiliar"
    assert area.contains(shapely.box(*summary["suggestions"][0]["box"]).centroid)


def test_unfamiliar_tissue_can_be_counted_as_guessed(model, strange_slide):
    kept = model.map(strange_slide, keep_unfamiliar=True)
    assert kept.mask.max() <= 3 < model.map(strange_slide).mask.max()
    assert sum(areas["area_px"] for areas in kept.areas.values()) == pytest.approx(840 * 560)


def test_a_mostly_unfamiliar_slide_says_so(model, tmp_path):
    slide = write_slide(tmp_path / "s.tif", stripes(400, 400), 0.5, 1, "zlib")
    with pytest.warns(UserWarning, match="mostly unfamiliar"):
        summary = model.map_all(slide, tmp_path / "out")["s"]
    assert summary["mostly_unfamiliar"]
    assert summary["classes"]["blue"]["share"] is None
    assert "do not trust" in (tmp_path / "out" / "cohort.html").read_text()


def test_unfamiliar_is_not_learnt_as_a_class(fit, tmp_path):
    write_classes(tmp_path, 4)
    (tmp_path / "pink").rename(tmp_path / "Unfamiliar")
    with pytest.warns(UserWarning, match="merge={'Other': 'Unfamiliar'}"):
        assert fit(tmp_path).classes == ("blue", "purple")


def test_a_doubtful_region_is_suggested_and_a_border_is_not():
    first = np.zeros((20, 20))
    first[:, :5], first[:, 5], first[12:15, 13:16] = 1, 0.5, 0.45
    found = suggest_regions(np.dstack([first, 1 - first]), np.zeros((20, 20)))
    assert [(s.row, s.column, s.rivals) for s in found] == [(12, 13, (1, 0))]
