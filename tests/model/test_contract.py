"""What every method promises, whatever its encoder."""

import csv

import numpy as np
import pytest

import tissuefit
from benchmarks.mosaic import write_slide
from tests.helpers import COLOURS, OwnNet, tissue, write_classes
from tissuefit import TissuefitError
from tissuefit.heads.ood import confidence_factor
from tissuefit.mapping import stitching
from tissuefit.mapping.grid import WindowAxis
from tissuefit.mapping.mapper import open_view
from tissuefit.slides.scale import StatedScale

TRAINING = tissuefit.Training(epochs=15, learning_rate=0.01, batch_size=8)
CASES = {
    "default": ("auto", None, {}),
    "fast": ("auto", None, {"fast": True}),
    "auto-cnn": ("auto", "tiny_resnet", {"levels": [56]}),
    "auto-vit": ("auto", "tiny_vit", {"levels": [64]}),
    "pdbl-pyramid": ("pdbl", "tiny_resnet", {}),
    "handcrafted": ("handcrafted", None, {"classifier": "rf:trees=50"}),
    "transfer": ("transfer", "tiny_resnet", {"levels": [64]}),
    "transfer-lr": (
        "transfer",
        "tiny_resnet",
        {"levels": [64], "classifier": "lr", "augment": True},
    ),
    "scratch": ("scratch", "tiny_resnet", {"levels": [56], "training": TRAINING}),
    "finetune-vit": ("finetune", "tiny_vit", {"levels": [64], "training": TRAINING}),
    "finetune+pdbl": (
        "finetune",
        "tiny_resnet",
        {"levels": [56, 32], "classifier": "pdbl", "training": TRAINING},
    ),
    **{
        name: ("auto", "tiny_resnet", {"levels": [56], "classifier": name, "balance": True})
        for name in ("rf:trees=50", "svm:kernel=rbf", "lr", "lda", "knn", "cart", "nb")
    },
}


@pytest.fixture(scope="module", params=CASES)
def fitted(request, train):
    method, encoder, options = CASES[request.param]
    encoder = encoder and request.getfixturevalue(encoder)
    return tissuefit.fit(train, method=method, encoder=encoder, mpp=0.5, device="cpu", **options)


def test_it_classifies_unseen_images(fitted, unseen):
    predictions = fitted.predict(unseen)
    right = np.equal(predictions.labels, [path.parent.name for path in predictions.paths])
    # One tree stakes all on one feature of a random encoder.
    assert right.mean() >= (0.8 if fitted.info()["classifier"] == "cart" else 1)
    assert fitted.evaluate(unseen).metrics["accuracy"] == right.mean()
    np.testing.assert_allclose(predictions.probabilities.sum(1), 1)


def test_an_images_result_does_not_depend_on_the_others(fitted, unseen):
    together = fitted.predict(unseen)
    assert np.array_equal(
        fitted.predict(together.paths[7]).probabilities[0], together.probabilities[7]
    )


def test_it_is_the_same_after_saving(fitted, unseen, tmp_path):
    fitted.save(tmp_path / "m.tfit")
    loaded = tissuefit.load(tmp_path / "m.tfit", device="cpu")
    assert loaded.info() == fitted.info()
    assert np.array_equal(
        loaded.predict(unseen).probabilities, fitted.predict(unseen).probabilities
    )


def test_at_aligned_windows_one_pass_equals_predict(fitted, picture, tmp_path):
    """On a part of the picture that holds glass, both tissues and the borders between them."""
    picture = picture[168:448, 560:960]
    slide = write_slide(tmp_path / "part.tif", picture, 0.5, 1, "zlib")
    classifier, wanted = fitted._classifier, np.ones((5, 7), bool)
    x, y = WindowAxis(400, 56, 56, 7, 100), WindowAxis(280, 56, 56, 5, 70)
    with open_view(slide, classifier.geometry, StatedScale()) as view:
        rows = stitching.stitched(stitching.patch_rows(classifier, view, x, y, wanted), wanted)
        scores = np.stack([row.channels for row in rows])
    grid = classifier.grid
    patches = picture[: 5 * 56, : 7 * 56].reshape(5, 56, 7, 56, 3).swapaxes(1, 2)
    predicted = fitted.predict(patches.reshape(-1, 56, 56, 3))
    expected, strange = predicted.probabilities, predicted.unfamiliarity
    strange = np.zeros(len(expected)) if strange is None else strange
    scores = scores[::grid, ::grid].reshape(len(expected), -1)
    np.testing.assert_allclose(scores[:, -1], strange.clip(max=1.5), atol=2e-3)
    aligned = classifier.head.probabilities(scores[:, :3] * confidence_factor(strange)[:, None])
    np.testing.assert_allclose(np.log(aligned + 1e-20), np.log(expected + 1e-20), atol=2e-3)


@pytest.mark.parametrize("vote", [None, 26])
def test_it_maps_the_right_areas(fitted, slide, vote):
    tissue_map = fitted.map(slide, vote=vote, keep_unfamiliar=True)
    mask = tissue_map.full_mask()
    # Every pixel that is a patch or more from a border is right, whatever the method.
    assert (mask[326:814, 306:694] == 1).all()
    assert (mask[326:814, 806:994] == 2).all()

    # A window that is given one class may misplace the strip of border that it covers.
    has_coarse_borders = vote or fitted._classifier.grid == 1
    is_dense = fitted._classifier.dense is not None
    tolerance = 0.015 if has_coarse_borders else 0.002 if is_dense else 0.005
    for kind in ("area_mm2", "weighted_area_mm2"):
        found = [tissue_map.areas[name][kind] for name in COLOURS]
        assert sum(found) == pytest.approx(0.4 * 0.3, rel=0.02)
        assert found == pytest.approx([0.25 * 0.3, 0.15 * 0.3, 0], abs=tolerance)


def test_predictions_are_written_as_a_table(model, unseen, tmp_path):
    model.predict(unseen / "pink").save(tmp_path / "p.csv")
    with (tmp_path / "p.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert list(rows[0]) == [
        "path",
        "label",
        "prob_blue",
        "prob_pink",
        "prob_purple",
        "unfamiliarity",
    ]
    assert (rows[0]["path"], rows[0]["label"]) == (str(unseen / "pink" / "0.png"), "pink")
    assert float(rows[0]["prob_pink"]) > 0.9


def test_images_of_another_size_are_reported_unless_their_scale_is_given(model, recwarn):
    large = tissue("pink").repeat(2, 0).repeat(2, 1)
    assert np.array_equal(
        model.predict(large, mpp=0.25).probabilities, model.predict(tissue("pink")).probabilities
    )
    assert not recwarn
    with pytest.warns(UserWarning, match="112 x 112"):
        assert model.predict(large).labels == ["pink"]


def test_oblong_patches_fit_and_map(tiny_resnet, slide, tmp_path):
    data = write_classes(tmp_path, size=(70, 46))
    model = tissuefit.fit(data, encoder=tiny_resnet, levels=[56], mpp=0.5)
    assert model.info()["patch_size"] == [70, 46]
    assert model.map(slide).areas["blue"]["share"] == pytest.approx(5 / 8, abs=0.04)


def test_a_model_on_a_users_module_needs_only_its_class_to_open(train, unseen, tmp_path):
    model = tissuefit.fit(train, method="pdbl", encoder=OwnNet(), stages=["second"], levels=[56])
    model.save(tmp_path / "m.tfit")
    reopened = tissuefit.load(tmp_path / "m.tfit", encoder=OwnNet())
    np.testing.assert_allclose(
        reopened.predict(unseen).probabilities, model.predict(unseen).probabilities
    )
    with pytest.raises(TissuefitError, match=r"encoder=OwnNet\(\)"):
        tissuefit.load(tmp_path / "m.tfit").predict(unseen)
