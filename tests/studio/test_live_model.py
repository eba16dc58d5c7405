"""The live model: what it shows is what it saves, and a correction changes only what it should."""

import shutil
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

import tissuefit
from benchmarks.mosaic import write_slide
from benchmarks.scripted import settle, shown, wait_until_read
from tests.helpers import tissue, write_classes
from tests.studio_helpers import as_mapped, draw_two, saved, share_right
from tissuefit import TissuefitError
from tissuefit.common.progress import Cancelled, observed_by
from tissuefit.studio.labels.strokes import Stroke
from tissuefit.studio.live import trainer
from tissuefit.studio.live.correction import Anchors, fit_correction
from tissuefit.studio.live.patches.slide import PatchSlide
from tissuefit.studio.live.slide_map import SlideMap
from tissuefit.studio.live.tile_store import TileStore


@pytest.fixture
def with_mauve(picture, tmp_path):
    """The slide with a third tissue in the lower part of its pink."""
    altered = picture.copy()
    altered[620:870, 750:1050] = tissue("purple", 250, 300) + np.uint8(25)
    return write_slide(tmp_path / "s.tif", altered, 0.5, 2, "zlib")


@pytest.fixture
def narrow(picture, tmp_path):
    """A slide that is two tiles wide and full of tissue, whose sides are no multiple of a tile."""
    return write_slide(tmp_path / "narrow.tif", picture[280:623, 570:951], 0.5, 1, "zlib")


def check_that_a_map_grows_into_the_whole_map(whole):
    grown, rng = SlideMap(whole.slide, whole.model), np.random.default_rng(0)
    for share in (0.2, 0.5, 0.9, 1):
        grown.extend(grown.waiting & (rng.random(grown.covered.shape) <= share))
    assert np.mean(grown.guesses == whole.guesses) > 0.9999


def test_a_patch_classifier_maps_as_the_studio_showed(opened, slide, narrow):
    with opened(slide, narrow) as workspace:
        whole, small = sorted(workspace.slides, key=lambda state: state.name, reverse=True)
        draw_two(workspace, whole)
        result = as_mapped(workspace, whole, model := saved(workspace))
        as_mapped(workspace, small, model)
        check_that_a_map_grows_into_the_whole_map(workspace.background.maps[whole])
        assert "one slide" in settle(workspace, whole)["accuracy"]["text"]
    found = [figures["area_mm2"] for figures in result.areas.values()]
    assert found == pytest.approx([0.075, 0.045], abs=0.012)
    assert result.summary()["trained_on"]


def test_a_dense_head_learns_hairlines_maps_as_shown_and_is_corrected_and_updated(
    opened, slide, narrow, with_mauve, tiny_vit, tmp_path
):
    with opened(slide, narrow, encoder=tiny_vit, patch_size=56, keep_ink=True) as workspace:
        whole, small = sorted(workspace.slides, key=lambda state: state.name, reverse=True)
        wait_until_read(workspace, whole)
        draw_two(workspace, whole, radius=0.3)
        assert share_right(workspace, whole) > 0.9  # This is the closed-form layer alone.
        assert not workspace.look_at(whole, whole.whole)["settled"]
        as_mapped(workspace, whole, model := saved(workspace))
        assert share_right(workspace, whole) > 0.9
        as_mapped(workspace, small, model)
        check_that_a_map_grows_into_the_whole_map(workspace.background.maps[whole])
        for kind in ("confidence", "unfamiliar"):
            box, pixels = workspace.overlay(small, (-99, -99, 999, 999), kind)
            assert (box, pixels[..., 3].mean() > 200) == (pytest.approx(small.whole), True)
    assert model.info()["dense_head"]
    more = write_classes(tmp_path / "more", names=["blue", "purple"])
    assert model.update(more, mpp=0.5).classes == ("blue", "pink", "purple")

    with opened(with_mauve, folder=tmp_path / "second", first=model) as workspace:
        [state] = workspace.slides
        as_mapped(workspace, state, model)
        workspace.drawings.set_class(0, "royal")
        new = workspace.drawings.set_class(None, "mauve")
        workspace.draw(state, Stroke([(800, 680), (1000, 700), (820, 800)], 20, new))
        assert np.mean(shown(workspace, state)[690:830, 790:1010] == new) > 0.6
        result = as_mapped(workspace, state, corrected := saved(workspace))
    found = [result.areas[name]["area_mm2"] for name in ("royal", "pink", "mauve")]
    assert found == pytest.approx([0.075, 0.02625, 0.01875], abs=0.006)
    assert corrected.info()["can_merge"]


def test_a_patch_classifier_is_shown_as_it_maps_and_then_corrected(opened, model, with_mauve):
    with opened(with_mauve, first=model) as workspace:
        as_mapped(workspace, state := workspace.slides[0], model)
        assert saved(workspace).info()["id"] == model.info()["id"]

        workspace.drawings.set_class(1, "rose")
        new = workspace.drawings.set_class(None, "mauve")
        workspace.draw(state, Stroke([(800, 680), (1000, 700), (820, 800)], 20, new))
        result = as_mapped(workspace, state, corrected := saved(workspace))
    found = [result.areas[name]["area_mm2"] for name in ("blue", "rose", "mauve")]
    assert found == pytest.approx([0.075, 0.02625, 0.01875], abs=0.006)
    assert corrected.expected.accuracy == model.expected.accuracy
    assert corrected.expected.recalls["mauve"] is None
    assert str(corrected.expected).startswith("The model was corrected in the studio")


def test_a_correction_on_a_new_slide_does_not_take_the_whole_slide():
    """Every token of the new slide is shifted alike, which is what sets the strokes apart most."""
    rng = np.random.default_rng(0)
    centres, shift = rng.normal(size=(3, 40)), 3 * rng.normal(size=40)

    def sample(labels):
        return np.float32(centres[labels] + 0.6 * rng.normal(size=(len(labels), 40)))

    old, truth = np.c_[sample(np.arange(600) % 2), np.ones(600)], np.arange(900) % 3
    tokens = np.float32(sample(truth) + shift)
    logits = np.float32([[3, -3, 0], [-3, 3, 0], [3, -3, 0]])[truth]
    drawn = np.flatnonzero(truth == 2)[:20]
    anchors = Anchors(tokens, logits, old.T @ old / len(old))
    layer = fit_correction(tokens[drawn], logits[drawn], truth[drawn], anchors, new_classes=[2])
    found = (logits + layer.scores(tokens)).argmax(1)
    assert np.mean(found[truth < 2] == truth[truth < 2]) > 0.99
    assert np.mean(found[truth == 2] == 2) > 0.9


def test_two_slides_train_one_model_that_is_tested_by_slide_and_fit_reads_them(
    opened, picture, tiny_resnet, tmp_path
):
    for folder, pixels in {"one": picture, "other": np.flipud(picture)}.items():
        (tmp_path / "slides" / folder).mkdir(parents=True)
        write_slide(tmp_path / "slides" / folder / "HE.tif", pixels, 0.5)
    with opened(tmp_path / "slides") as workspace:
        for slide in workspace.slides:
            draw_two(workspace, slide)
        accuracy = settle(workspace, slide)["accuracy"]
    assert 0.5 < accuracy["interval"][0] < accuracy["interval"][1] == 1
    assert "Split by group" in accuracy["text"]
    table = tmp_path / "labels" / "labelled.csv"
    fitted = tissuefit.fit(table, encoder=tiny_resnet, levels=[56], patch_size=56)
    assert (fitted.classes, fitted.info()["training_slides"]) == (("blue", "pink"), 2)


def test_the_studio_and_fit_agree_on_the_same_strokes(opened, slide, tiny_resnet, tmp_path):
    """The studio fits to a projection of the features, so the two are close and not equal."""
    with opened(slide) as workspace:
        draw_two(workspace, workspace.slides[0])
        drawn = saved(workspace)
    table = tmp_path / "labels" / "labelled.csv"
    fitted = tissuefit.fit(table, encoder=tiny_resnet, levels=[56], patch_size=56, device="cpu")
    patches = [tissue(name, seed=seed) for name in ("blue", "pink") for seed in range(200, 210)]
    in_studio, from_fit = drawn.predict(patches), fitted.predict(patches)
    assert in_studio.labels == from_fit.labels == ["blue"] * 10 + ["pink"] * 10
    np.testing.assert_allclose(in_studio.probabilities, from_fit.probabilities, atol=0.05)


def test_labels_and_features_outlast_a_launch(opened, slide, monkeypatch):
    with opened(slide) as workspace:
        draw_two(workspace, state := workspace.slides[0])
        workspace.drawings.set_class(0, '=<b>"x"', (1, 2, 3))
        settle(workspace, state)
        before = shown(workspace, state)
        with pytest.raises(TissuefitError, match="another run"), opened(slide):
            pass
    monkeypatch.setattr(PatchSlide, "_encode", lambda *_: 1 / 0)
    with opened(slide) as workspace:
        settle(workspace, state := workspace.slides[0])
        assert workspace.drawings.classes[0].name == '=<b>"x"'
        assert workspace.drawings.classes[0].colour == (1, 2, 3)
        assert np.mean(shown(workspace, state) == before) > 0.999


def test_a_stroke_on_glass_is_learnt_and_gets_a_notice(opened, slide):
    with opened(slide) as workspace:
        wait_until_read(workspace, state := workspace.slides[0])
        draw_two(workspace, state)
        assert workspace.draw(state, Stroke([(300, 300)], 9, 0)) is None
        glass = workspace.drawings.set_class(None, "glass")
        assert "on two lies on glass" in workspace.draw(state, Stroke([(50, 50)], 9, glass))
        blank = np.full((56, 56, 3), 240, np.uint8)
        assert saved(workspace).predict([blank]).labels == ["glass"]


def test_a_slide_that_fails_is_left_out_and_named(opened, slide, narrow, monkeypatch):
    encode = PatchSlide._encode

    def fail_on_narrow(self, tiles):
        if self.slide.name == "narrow":
            raise TissuefitError("narrow.tif: cannot be read.")
        return encode(self, tiles)

    monkeypatch.setattr(PatchSlide, "_encode", fail_on_narrow)
    with opened(slide, narrow) as workspace:
        whole, small = sorted(workspace.slides, key=lambda state: state.name, reverse=True)
        draw_two(workspace, whole)
        workspace.draw(small, Stroke([(50, 50)], 9, 0))
        assert saved(workspace).info()["training_slides"] == 1
        assert "lacks the labels on narrow" in workspace.model_file.status()["warning"]


def test_a_model_of_many_patches_opens_in_little_memory(opened, slide, model):
    statistics = model._classifier.statistics
    many = replace(statistics.images, counts=statistics.images.counts * 100_000)
    large = replace(model._classifier, statistics=statistics._replace(images=many))
    with opened(slide, first=tissuefit.Model(large)) as workspace:
        trainer._start(workspace.study)  # Imports and compilation are not to be counted.
        tracemalloc.start()
        trainer._start(workspace.study)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < many.counts.sum() * 8


def test_a_cancelled_run_of_maps_resumes(opened, slide, narrow):
    def cancel_at_the_second(step, *_):
        started.update([step] * step.startswith("Mapping"))
        if len(started) > 1:
            raise Cancelled

    with opened(slide, narrow) as workspace:
        draw_two(workspace, max(workspace.slides, key=lambda state: state.name))
        started = set()
        with pytest.raises(Cancelled), observed_by(cancel_at_the_second):
            workspace.map_all()
        rows = workspace.describe_results(None)["rows"]
        assert sorted(row["status"] == "unfinished" for row in rows) == [False, True]
        started = set()
        with observed_by(cancel_at_the_second):
            workspace.map_all()
        results = workspace.describe_results(None)
        assert not results["outdated"]
        assert all(sum(row["areas"]) > 0 for row in results["rows"])
        workspace.drawings.set_class(0, "navy")
        assert workspace.describe_results(None)["outdated"]


def test_the_tile_store_survives_a_cut_record_and_a_cleared_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TISSUEFIT_CACHE", str(tmp_path / "cache"))

    def store():
        return TileStore("slide", (2, 3), (4,), ("u1", 2))

    store().add([((0, 1), np.ones(4), (1, 2)), ((1, 2), np.ones(4), (3, 4))])
    [file] = (tmp_path / "cache").iterdir()
    file.write_bytes(file.read_bytes()[:-1])
    (again := store()).add([((1, 0), np.ones(4), (5, 6))])
    index, records = again.read()
    assert records["extra"][index[again.ready]].tolist() == [[1, 2], [5, 6]]
    shutil.rmtree(tmp_path / "cache")
    assert not again.ready.any()
    again.add([((0, 0), np.ones(4), (7, 8))])
    assert np.argwhere(again.ready).tolist() == [[0, 0]]
