import json
import shutil
from contextlib import contextmanager

import cv2
import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st

import tissuefit
from benchmarks.mosaic import write_slide
from benchmarks.studio import shown, wait_until_read
from tests.helpers import DRAWN, everything_under, read_csv, tissue, write_geojson
from tissuefit import TissuefitError
from tissuefit.slides.identity import sample_hash
from tissuefit.studio import viewport
from tissuefit.studio.drawings import Stroke
from tissuefit.studio.opening import StudioConfig, open_workspace
from tissuefit.studio.slide_state import EncodedSlide

BLUE = [(330, 400), (650, 450)], [(650, 600), (350, 750)]
PINK = [(820, 350), (980, 480)], [(980, 620), (830, 780)]


@pytest.fixture
def opened(tiny_resnet, tmp_path):
    @contextmanager
    def opened(slides, folder=tmp_path / "labels", first=None):
        own = {} if first else {"encoder": tiny_resnet, "levels": [56], "patch_size": 56}
        chosen = StudioConfig(first and first._classifier, keep_ink=not first, device="cpu", **own)
        with open_workspace([slides], folder, chosen) as workspace:
            yield workspace

    return opened


def draw_two(workspace, slide_state):
    for name, paths in {"blue": BLUE, "pink": PINK}.items():
        names = [known.name for known in workspace.drawings.classes]
        number = names.index(name) if name in names else workspace.drawings.set_class(None, name)
        for points in paths:
            workspace.draw(slide_state, Stroke(points, 20, number))
    wait_until_read(workspace, slide_state)


def as_mapped(workspace, slide_state):
    """The saved model's map, and how much of it the studio showed."""
    seen = shown(workspace, slide_state)
    result = tissuefit.load(workspace.save_model(), device="cpu").map(slide_state.path)
    mask = cv2.resize(result.mask, slide_state.size, interpolation=cv2.INTER_NEAREST_EXACT)
    names = [known.name for known in workspace.drawings.classes]
    numbers = np.array([-1, *map(names.index, result.classes), -1])[mask]
    both = cv2.erode((mask > 0).view(np.uint8), np.ones((9, 9), np.uint8)) > 0
    return result, np.mean(numbers[both] == seen[both])


def test_a_saved_model_maps_as_the_studio_showed(opened, slide):
    with opened(slide) as workspace:
        draw_two(workspace, slide_state := workspace.slide_states[0])
        result, agreement = as_mapped(workspace, slide_state)
        summary = workspace.side_panel(slide_state)
        assert workspace.save_model().name == "model-2.tfit"
    assert agreement > 0.99
    assert summary["areas"] == pytest.approx([a["area_mm2"] for a in result.areas.values()], 0.02)
    assert summary["areas"] == pytest.approx([0.075, 0.045], abs=0.012)
    assert "one slide" in summary["expected"][1]
    assert result.summary()["trained_on"]


def test_a_model_is_shown_as_it_maps_and_then_corrected(opened, model, picture, tmp_path):
    altered = picture.copy()
    altered[620:870, 750:1050] = tissue("purple", 250, 300) + np.uint8(25)
    with opened(write_slide(tmp_path / "s.tif", altered, 0.5, 2, "zlib"), first=model) as workspace:
        wait_until_read(workspace, slide_state := workspace.slide_states[0])
        result, agreement = as_mapped(workspace, slide_state)
        assert agreement > 0.99
        assert result.summary()["model"]["id"] == model.info()["id"]

        workspace.drawings.set_class(1, "rose")
        new = workspace.drawings.set_class(None, "mauve")
        workspace.draw(slide_state, Stroke([(800, 680), (1000, 700), (820, 800)], 20, new))
        result, agreement = as_mapped(workspace, slide_state)
    assert agreement > 0.99
    found = [result.areas[name]["area_mm2"] for name in ("blue", "rose", "mauve")]
    assert found == pytest.approx([0.075, 0.02625, 0.01875], abs=0.006)


def test_a_very_large_view_is_scored_by_whole_patches(opened, slide, monkeypatch):
    with opened(slide) as workspace:
        draw_two(workspace, slide_state := workspace.slide_states[0])
        fine = shown(workspace, slide_state)
        monkeypatch.setattr(viewport, "MAX_FINE_PATCHES", 0)
        assert workspace.overlay(
            slide_state, (0, 0, *slide_state.size), "confidence"
        ).pixels.shape == (
            20,
            24,
            4,
        )
        assert np.mean(shown(workspace, slide_state) == fine) > 0.9


def test_two_slides_train_one_model_that_is_tested_by_slide_and_fit_reads_them(
    opened, slide, picture, tiny_resnet, tmp_path
):
    for folder, pixels in {"one": picture, "other": np.flipud(picture)}.items():
        (tmp_path / "slides" / folder).mkdir(parents=True)
        write_slide(tmp_path / "slides" / folder / "HE.tif", pixels, 0.5)
    with opened(tmp_path / "slides") as workspace:
        for slide_state in workspace.slide_states:
            draw_two(workspace, slide_state)
        summary = workspace.side_panel(slide_state)
    assert 0.5 < summary["accuracy"][0] < summary["accuracy"][1] == 1
    assert "Split by group" in summary["expected"][1]
    table = tmp_path / "labels" / "labelled.csv"
    fitted = tissuefit.fit(table, encoder=tiny_resnet, levels=[56], patch_size=56)
    assert (fitted.classes, fitted.info()["training_slides"]) == (("blue", "pink"), 2)


def test_the_studio_and_fit_agree_on_the_same_strokes(opened, slide, tiny_resnet, tmp_path):
    """The studio fits to a projection of the features, so the two are close and not equal."""
    with opened(slide) as workspace:
        draw_two(workspace, workspace.slide_states[0])
        drawn = tissuefit.load(workspace.save_model(), device="cpu")
    table = tmp_path / "labels" / "labelled.csv"
    fitted = tissuefit.fit(table, encoder=tiny_resnet, levels=[56], patch_size=56, device="cpu")
    patches = [tissue(name, seed=seed) for name in ("blue", "pink") for seed in range(200, 210)]
    in_studio, from_fit = drawn.predict(patches), fitted.predict(patches)
    assert in_studio.labels == from_fit.labels == ["blue"] * 10 + ["pink"] * 10
    np.testing.assert_allclose(in_studio.probabilities, from_fit.probabilities, atol=0.05)


def test_labels_and_features_outlast_a_launch(opened, slide, monkeypatch):
    with opened(slide) as workspace:
        draw_two(workspace, slide_state := workspace.slide_states[0])
        workspace.drawings.set_class(0, '=<b>"x"', (1, 2, 3))
        before = shown(workspace, slide_state)
        with pytest.raises(TissuefitError, match="another run"), opened(slide):
            pass
    monkeypatch.setattr(EncodedSlide, "encode", lambda *_: pytest.fail("encoded again"))
    with opened(slide) as workspace:
        wait_until_read(workspace, slide_state := workspace.slide_states[0])
        assert workspace.drawings.classes[0].name == '=<b>"x"'
        assert workspace.drawings.classes[0].colour == (1, 2, 3)
        assert np.mean(shown(workspace, slide_state) == before) > 0.999


@pytest.mark.parametrize("folder", ["labels", "slides"])
def test_existing_annotations_are_loaded_and_never_changed(opened, slide, tmp_path, folder):
    write_geojson(tmp_path / "slides" / "two.geojson", *DRAWN)
    shutil.copy(slide, tmp_path / "slides")
    before = everything_under(tmp_path / "slides")
    for blue in (300_000, 290_000):
        with opened(tmp_path / "slides", tmp_path / folder) as workspace:
            [(slide_state, areas)] = workspace.drawings.drawn.items()
            assert [area.area for area in areas.values()] == [blue, 180_000]
            workspace.draw(
                slide_state, Stroke([(300, 300), (400, 300), (400, 400), (300, 400)], None, None)
            )
    assert before.items() <= everything_under(tmp_path / "slides").items()
    [row] = read_csv(tmp_path / folder / "labelled.csv")
    assert tissuefit.info(tmp_path / folder / row["annotations"])["classes"]["blue"] == 290_000


def test_renames_patients_and_moved_slides_carry_across_launches(opened, slide, picture, tmp_path):
    shutil.copy(slide, tmp_path / "a.tif")
    write_slide(tmp_path / "b.tif", np.flipud(picture), 0.5)
    (tmp_path / "t.csv").write_text("slide,patient\na.tif,P1\nb.tif,P2")
    with opened(tmp_path / "t.csv") as workspace:
        draw_two(workspace, workspace.slide_states[0])
    with opened(tmp_path / "b.tif") as workspace:
        draw_two(workspace, slide_state := workspace.slide_states[0])
        workspace.side_panel(slide_state)
        workspace.drawings.set_class(0, "navy")
        assert list(tissuefit.load(workspace.save_model()).expected.recalls) == ["navy", "pink"]
    with opened((tmp_path / "a.tif").rename(tmp_path / "moved.tif")) as workspace:
        assert [known.name for known in workspace.drawings.classes] == ["navy", "pink"]
        workspace.draw(workspace.slide_states[0], Stroke([(300, 300)], 9, 0))
        assert list(workspace.drawings.drawn[workspace.slide_states[0]]) == [0, 1]
    rows = read_csv(tmp_path / "labels" / "labelled.csv")
    assert [(row["path"][-5:], row["patient"]) for row in rows] == [
        ("d.tif", "P1"),
        ("b.tif", "P2"),
    ]


def test_a_model_that_would_lack_some_labels_is_not_saved(opened, slide):
    with opened(slide) as workspace:
        draw_two(workspace, slide_state := workspace.slide_states[0])
        workspace.draw(
            slide_state, Stroke([(50, 50)], 9, workspace.drawings.set_class(None, "glass"))
        )
        with pytest.raises(TissuefitError, match="glass is drawn only on glass"):
            workspace.save_model()


def test_a_version_1_folder_opens(opened, slide, tmp_path):
    """This is what users hold, so it is never to be changed."""
    entry = {"path": "/moved/two.tif", "slide_id": None, "patient": None, "labelled": True}
    entry["slide_id"] = sample_hash(slide)
    classes = [{"name": "pink", "colour": [9, 8, 7], "origin": None}]
    write_geojson(tmp_path / "labels" / "two.geojson", DRAWN[1])
    record = {"version": 1, "classes": classes, "slides": {"two": entry}, "owned": ["two"]}
    (tmp_path / "labels" / "studio.json").write_text(json.dumps(record))
    with opened(slide) as workspace:
        assert workspace.drawings.classes[0].colour == (9, 8, 7)
        assert workspace.drawings.drawn[workspace.slide_states[0]][0].equals(DRAWN[1][1])


POINTS = st.lists(st.tuples(st.integers(-50, 1400), st.integers(-50, 1200)), min_size=1, max_size=5)
STROKES = st.builds(Stroke, POINTS, st.none() | st.integers(1, 200), st.sampled_from([0, 1, None]))


def test_strokes_never_overlap_and_undo_and_redo_in_memory_and_on_disk(opened, slide, tmp_path):
    @settings(max_examples=25)
    @given(st.lists(STROKES, min_size=1, max_size=4))
    def check(strokes):
        history = []
        for stroke in strokes:
            history.append(drawings.drawn[slide_state])
            drawings.draw(slide_state, stroke)
        areas = drawings.drawn[slide_state]
        assert shapely.is_valid(list(areas.values())).all()
        assert shapely.union_all([*areas.values()]).area == pytest.approx(
            sum(a.area for a in areas.values())
        )
        for earlier in reversed(history):
            drawings.step(back=True)
            assert drawings.drawn[slide_state] == earlier
        for _ in history:
            drawings.step(back=False)
        stored = tissuefit.info(tmp_path / "labels" / "two.geojson")["classes"]
        assert stored == pytest.approx({"ab"[n]: area.area for n, area in areas.items()}, abs=0.01)

    with opened(slide) as workspace:
        drawings, slide_state = workspace.drawings, workspace.slide_states[0]
        for name in "ab":
            drawings.set_class(None, name)
        check()


@pytest.mark.parametrize("name", ["", " ", "A", "Unfamiliar", "Ignore*", "x" * 101, "a\nb"])
def test_a_name_that_fit_would_misread_is_refused(opened, slide, name):
    with opened(slide) as workspace:
        workspace.drawings.set_class(None, "a")
        with pytest.raises(TissuefitError):
            workspace.drawings.set_class(None, name)
        assert len(workspace.drawings.classes) == 1


def test_tiles_are_the_slides_pixels_with_or_without_a_level_for_them(opened, picture, tmp_path):
    with opened(write_slide(tmp_path / "flat.tif", picture, 0.5, 1, "zlib")) as workspace:
        [slide_state] = workspace.slide_states
        assert np.array_equal(slide_state.tile(1, 2, 1), picture[512:1024, 1024:])
        small = cv2.resize(picture, (41, 35), interpolation=cv2.INTER_AREA)
        assert np.abs(slide_state.tile(32, 0, 0) - small.astype(int)).mean() < 2
        assert slide_state.tile(1, 3, 0) is None
