"""The figures of a map, against scikit-learn's on the same pixels."""

import json

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics

import tissuefit
from tests.helpers import DRAWN, save, write_geojson
from tissuefit.model import map_accuracy
from tissuefit.model.intervals import jackknife

CLASSES = "blue", "pink"


@pytest.fixture(scope="module")
def masked(picture, tmp_path_factory):
    """Three sections, whose masks put the border ever further off, and label some glass."""
    folder, masks = tmp_path_factory.mktemp("masked"), []
    for index in range(3):
        mask = np.full(picture.shape[:2], 9, np.uint8)
        border = 750 - 100 * index
        mask[240:800, 250:border], mask[270:800, border:1050] = 0, 1
        save(folder / "images" / f"{index}.png", np.roll(picture, index, 0))
        save(folder / "masks" / f"{index}.png", mask)
        masks.append(mask)
    (folder / "classes.csv").write_text("value,name\n0,blue\n1,pink")
    return folder, np.array(masks)


def test_a_maps_figures_are_those_of_its_labelled_pixels(model, masked, tmp_path):
    folder, masks = masked
    maps = [model.map(file, mpp=0.5).mask for file in sorted(folder.glob("images/*"))]
    size = masks.shape[:0:-1]
    found = np.array([cv2.resize(m, size, interpolation=cv2.INTER_NEAREST_EXACT) for m in maps])
    truth, guessed = masks[masks < 2] + 1, found[masks < 2]

    model.evaluate(folder, mpp=0.5).save(tmp_path / "report")
    ours = json.loads((tmp_path / "report" / "metrics.json").read_text())["map"]
    assert ours["pixel_accuracy"] == pytest.approx(np.mean(truth == guessed), abs=0.002)
    for key, reference in {"iou": metrics.jaccard_score, "dice": metrics.f1_score}.items():
        expected = reference(truth, guessed, labels=[1, 2], average=None)
        assert [ours["per_class"][c][key] for c in CLASSES] == pytest.approx(expected, abs=0.002)
        assert ours[f"mean_{key}"] == pytest.approx(expected.mean(), abs=0.002)
    for image, mask, its in zip(ours["images"], masks, found, strict=True):
        inside = its[(mask < 2) & (its > 0) & (its <= 3)]
        assert image["true_shares"]["blue"] == pytest.approx(np.mean(mask[mask < 2] == 0), abs=1e-3)
        assert image["found_shares"]["blue"] == pytest.approx(np.mean(inside == 1), abs=0.002)
    page = (tmp_path / "report" / "report.html").read_text()
    assert all(f"{index}.png" in page for index in range(3))


def test_outlines_score_as_the_same_mask_does(model, picture, tmp_path):
    mask = np.zeros(picture.shape[:2], np.uint8)
    mask[270:870, 250:750], mask[270:870, 750:1050] = 1, 2
    image, masked = save(tmp_path / "a" / "x.png", picture), save(tmp_path / "b" / "x.png", picture)
    write_geojson(image.with_suffix(".geojson"), *DRAWN)
    save(masked.with_name("x_mask.png"), mask)
    masked.with_name("classes.csv").write_text("value,name\n1,blue\n2,pink")
    first, second = (model.evaluate(f.parent, mpp=0.5).metrics["map"] for f in (image, masked))
    assert first["confusion_matrix"] == second["confusion_matrix"]
    assert first["mean_iou"] > 0.85


@pytest.mark.filterwarnings("ignore")
def test_compare_ranks_annotated_slides_by_their_maps(masked, tiny_resnet, tmp_path):
    comparison = tissuefit.compare(
        masked[0], methods=["handcrafted"], classifiers=["rf:trees=5", "nb"], mpp=0.5, folds=3
    )
    ious = [result["mean_iou"] for result in comparison.results]
    assert ious == sorted(ious, reverse=True)
    assert 0.3 < ious[0] < 1
    comparison.save(tmp_path / "out")
    assert "IoU" in (tmp_path / "out" / "report.html").read_text()


@given(st.integers(0, 10**6))
def test_the_interval_of_equal_images_is_students(seed):
    right = np.random.default_rng(seed).integers(400, 600, 8)
    confusions = np.array([[[n, 1000 - n], [0, 0]] for n in right], float)
    found = jackknife(map_accuracy.pixel_accuracy, confusions, np.arange(8))
    expected = stats.ttest_1samp(right / 1000, 0).confidence_interval()
    assert found.interval == pytest.approx(tuple(expected), abs=1e-4)
