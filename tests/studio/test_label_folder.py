"""Classes, strokes and undo, and what a label folder keeps from one start to the next."""

import json
import os
import shutil

import cv2
import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st

import tissuefit
from benchmarks.mosaic import write_slide
from benchmarks.scripted import settle
from tests.helpers import DRAWN, everything_under, feature, read_csv, write_geojson
from tests.studio_helpers import draw_two, names, saved
from tissuefit import TissuefitError
from tissuefit.slides.identity import sample_hash
from tissuefit.slides.scale import StatedScale
from tissuefit.studio.labels.strokes import Stroke


def square(left, top, side, number):
    return Stroke(shapely.box(left, top, left + side, top + side).exterior.coords, None, number)


def areas(workspace, slide="two"):
    classes = workspace.drawings.classes
    return {classes[n].name: area.area for n, area in workspace.drawings.drawn[slide].items()}


@pytest.fixture
def pair(slide, picture, tmp_path):
    """A table of two slides with their patients."""
    shutil.copy(slide, tmp_path / "a.tif")
    write_slide(tmp_path / "b.tif", np.flipud(picture), 0.5)
    (tmp_path / "t.csv").write_text("slide,patient\na.tif,P1\nb.tif,P2")
    return tmp_path / "t.csv"


@pytest.mark.parametrize("folder", ["labels", "slides"])
def test_existing_annotations_are_loaded_and_never_changed(opened, slide, tmp_path, folder):
    write_geojson(tmp_path / "slides" / "two.geojson", *DRAWN)
    shutil.copy(slide, tmp_path / "slides")
    before = everything_under(tmp_path / "slides")
    for blue in (300_000, 290_000):
        with opened(tmp_path / "slides", folder=tmp_path / folder) as workspace:
            assert areas(workspace, workspace.slides[0].name) == {"blue": blue, "pink": 180_000}
            workspace.draw(workspace.slides[0], square(300, 300, 100, None))
            assert workspace.cohort()["notices"] == []
    assert before.items() <= everything_under(tmp_path / "slides").items()
    [row] = read_csv(tmp_path / folder / "labelled.csv")
    assert tissuefit.info(tmp_path / folder / row["annotations"])["classes"]["blue"] == 290_000


def test_annotated_slides_give_their_colours_and_a_table_for_fit(
    opened, slide, tiny_resnet, tmp_path
):
    features = [feature(*shape) for shape in DRAWN]
    features[1]["properties"]["classification"]["color"] = [1, 150, 2]
    write_geojson(tmp_path / "slides" / "two.geojson", *features)
    with opened(shutil.copy(slide, tmp_path / "slides")) as workspace:
        assert saved(workspace).info()["colors"] == [[200, 0, 0], [1, 150, 2]]
    table = tmp_path / "labels" / "labelled.csv"
    fitted = tissuefit.fit(table, encoder=tiny_resnet, levels=[56], patch_size=56)
    assert fitted.classes == ("blue", "pink")


def test_annotations_that_were_edited_after_they_were_copied_are_named(opened, slide, tmp_path):
    own = write_geojson(tmp_path / "slides" / "two.geojson", *DRAWN)
    shutil.copy(slide, tmp_path / "slides")
    with opened(tmp_path / "slides") as workspace:
        workspace.draw(workspace.slides[0], square(300, 300, 100, None))
    write_geojson(own, DRAWN[0])
    for side in (110, 120):  # More strokes do not hide the notice.
        with opened(tmp_path / "slides") as workspace:
            [notice] = workspace.cohort()["notices"]
            assert f"{own} has changed" in notice
            workspace.draw(workspace.slides[0], square(300, 300, side, None))
    (tmp_path / "labels" / "two.geojson").unlink()
    with opened(tmp_path / "slides") as workspace:
        assert (areas(workspace), workspace.cohort()["notices"]) == ({"blue": 300_000}, [])


def test_a_damaged_label_file_fails_its_slide_and_is_not_overwritten(opened, pair, tmp_path):
    with opened(pair) as workspace:
        for slide in workspace.slides:
            draw_two(workspace, slide)
    (tmp_path / "labels" / "a.geojson").write_text('{"type": "Feat')
    with opened(pair) as workspace:
        workspace.drawings.set_class(0, "navy")
        failed = workspace.cohort()["slides"][-1]
        assert (failed["name"], "a.geojson: cannot be read" in failed["error"]) == ("a", True)
    assert (tmp_path / "labels" / "a.geojson").read_text() == '{"type": "Feat'
    assert len(read_csv(tmp_path / "labels" / "labelled.csv")) == 2


def test_a_labelled_slide_that_is_not_given_is_learnt_or_warned_of(opened, pair, tmp_path):
    with opened(pair) as workspace:
        for slide in workspace.slides:
            draw_two(workspace, slide)
    with opened(tmp_path / "b.tif") as workspace:
        info = saved(workspace).info()
        assert (info["training_slides"], info["expected"]["split"]) == (2, "by group")
        assert [slide.patient for slide in workspace.study.cohort] == ["P2"]

    (tmp_path / "a.tif").rename(tmp_path / "moved.tif")
    with opened(tmp_path / "b.tif") as workspace:
        workspace.drawings.set_class(0, "navy")
        assert list(saved(workspace).expected.recalls) == ["navy", "pink"]
        assert "lacks the labels on a" in workspace.model_file.status()["warning"]
    with opened(tmp_path / "moved.tif") as workspace:
        assert list(areas(workspace, "a")) == names(workspace) == ["navy", "pink"]
    rows = read_csv(tmp_path / "labels" / "labelled.csv")
    assert [(os.path.basename(row["path"]), row["patient"]) for row in rows] == [
        ("moved.tif", "P1"),
        ("b.tif", "P2"),
    ]


def test_a_folder_remembers_its_starting_model(opened, slide, model, tmp_path):
    with opened(slide, first=model) as workspace:
        workspace.drawings.set_class(1, "rose")
        workspace.draw(workspace.slides[0], square(800, 400, 100, 1))
    with opened(slide, device="cpu") as workspace:
        assert workspace.study.config.base_model.id == model.info()["id"]
        assert saved(workspace).classes == ("blue", "rose", "purple")
    with opened(slide) as workspace:  # Other features were chosen, so the model is not used.
        [notice] = workspace.cohort()["notices"]
        assert f"corrected the model {model.info()['id']}" in notice


def test_a_folder_remembers_its_features_and_scale(opened, picture, tiny_resnet, tmp_path):
    slide = write_slide(tmp_path / "unscaled.tif", picture, None)
    options = {"encoder": tiny_resnet, "levels": [56], "patch_size": 56, "keep_ink": True}
    with opened(slide, scale=StatedScale(0.5), **options) as workspace:
        draw_two(workspace, workspace.slides[0])
        first = saved(workspace).info()
    with opened(slide, device="cpu") as workspace:
        assert workspace.model_file.status()["state"] == "earlier"
        assert saved(workspace).info()["identity"] == first["identity"]
    assert (first["mpp"], first["patch_size"]) == (0.5, [56, 56])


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
        assert workspace.drawings.drawn["two"][0].equals(DRAWN[1][1])


def test_a_version_1_folder_of_corrections_opens_whole(opened, pair, model, model_file, tmp_path):
    """This is what users hold, so it is never to be changed."""
    folder, users = tmp_path / "labels", write_geojson(tmp_path / "drawn" / "x.geojson", DRAWN[0])
    write_geojson(
        folder / "a.geojson", ("rose", DRAWN[1][1]), ("new", shapely.box(300, 300, 400, 400))
    )
    shutil.copy(model_file, folder / "model.tfit")
    classes = [("blue", "blue"), ("rose", "pink"), ("purple", "purple"), ("new", None)]
    record = {
        "version": 1,
        "classes": [{"name": n, "colour": [len(n), 0, 9], "origin": o} for n, o in classes],
        "slides": {
            name: {
                "path": str(tmp_path / f"{name}.tif"),
                "slide_id": sample_hash(tmp_path / f"{name}.tif"),
                "patient": patient,
                "labelled": True,
                "annotations": annotations,
            }
            for name, patient, annotations in [("a", "P1", None), ("b", "P2", str(users))]
        },
        "owned": ["a"],
        "model": model.info()["id"],
    }
    (folder / "studio.json").write_text(json.dumps(record))
    for first in (None, model):
        with opened(tmp_path / "a.tif", first=first) as workspace:
            assert names(workspace) == ["blue", "rose", "purple", "new"]
            assert workspace.drawings.classes[2].colour == (6, 0, 9)
            assert areas(workspace, "a") == {"rose": 180_000, "new": 10_000}
            assert areas(workspace, "b") == {"blue": 300_000}
            assert [slide.patient for slide in workspace.slides] == ["P1", "P2"]
            assert len(workspace.cohort()["notices"]) == (first is None)
            workspace.save_model()
    assert (folder / "earlier-models" / "model-1.tfit").read_bytes() == model_file.read_bytes()


def test_classes_merge_and_are_deleted_on_every_slide_with_undo(opened, pair, tmp_path):
    with opened(pair) as workspace:
        for number, name in enumerate("xyz"):
            workspace.drawings.set_class(None, name)
            for slide in workspace.slides:
                workspace.draw(slide, square(300 + 100 * number, 300, 10 * (number + 1), number))
    (tmp_path / "b.tif").unlink()

    def on_disk():
        return tissuefit.info(tmp_path / "labels" / "b.geojson")["classes"]

    with opened(tmp_path / "a.tif") as workspace:
        workspace.remove_class(0, into=2)
        workspace.remove_class(1, into=None)
        assert (names(workspace), areas(workspace, "a"), on_disk()) == (["z"], *[{"z": 1000}] * 2)
        with pytest.raises(TissuefitError, match="was deleted"):
            workspace.draw(workspace.slides[0], square(0, 0, 9, 1))
        for _ in range(2):
            workspace.step(back=True)
        assert names(workspace) == ["x", "y", "z"]
        assert areas(workspace, "a") == on_disk() == {"x": 100, "y": 400, "z": 900}
        workspace.step(back=False)
        assert on_disk() == {"y": 400, "z": 1000}


def test_a_starting_models_class_is_not_removed(opened, slide, model):
    with opened(slide, first=model) as workspace:
        with pytest.raises(TissuefitError, match="class of the starting model"):
            workspace.remove_class(0, into=1)
        workspace.remove_class(workspace.drawings.set_class(None, "new"), into=1)
        assert names(workspace) == ["blue", "pink", "purple"]
        assert settle(workspace, workspace.slides[0])["saved"] is None


def test_undo_takes_back_only_its_own_tabs_stroke(opened, slide):
    with opened(slide) as workspace:
        for number, tab in enumerate("ab"):
            workspace.drawings.set_class(None, tab)
            workspace.draw(workspace.slides[0], square(300 + 50 * number, 300, 100, number), tab)
        workspace.step("a", back=True)
        assert areas(workspace) == {"b": 10_000}
        assert (workspace.drawings.steps("a"), workspace.drawings.steps("b")) == ((0, 1), (1, 0))
        workspace.step("a", back=False)
        assert areas(workspace) == {"a": 5000, "b": 10_000}


POINTS = st.lists(st.tuples(st.integers(-50, 1400), st.integers(-50, 1200)), min_size=1, max_size=5)
STROKES = st.builds(Stroke, POINTS, st.none() | st.integers(1, 200), st.sampled_from([0, 1, None]))


def test_strokes_never_overlap_and_undo_and_redo_in_memory_and_on_disk(opened, slide, tmp_path):
    @settings(max_examples=25)
    @given(st.lists(STROKES, min_size=1, max_size=4))
    def check(strokes):
        history = []
        for stroke in strokes:
            before, steps = drawings.drawn["two"], drawings.steps("")
            drawings.draw(workspace.slides[0], stroke)
            if drawings.drawn["two"] == before:
                assert drawings.steps("") == steps
            else:
                history.append(before)
        drawn = drawings.drawn["two"]
        assert shapely.is_valid(list(drawn.values())).all()
        assert shapely.union_all([*drawn.values()]).area == pytest.approx(
            sum(area.area for area in drawn.values())
        )
        for earlier in reversed(history):
            drawings.step(back=True)
            assert drawings.drawn["two"] == earlier
        for _ in history:
            drawings.step(back=False)
        stored = tissuefit.info(tmp_path / "labels" / "two.geojson")["classes"]
        assert stored == pytest.approx({"ab"[n]: area.area for n, area in drawn.items()}, abs=0.01)

    with opened(slide) as workspace:
        drawings = workspace.drawings
        for name in "ab":
            drawings.set_class(None, name)
        drawings.draw(workspace.slides[0], square(0, 0, 9, 0))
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
        [slide] = workspace.slides
        assert np.array_equal(slide.tile(1, 2, 1), picture[512:1024, 1024:])
        small = cv2.resize(picture, (41, 35), interpolation=cv2.INTER_AREA)
        assert np.abs(slide.tile(32, 0, 0) - small.astype(int)).mean() < 2
        assert slide.tile(1, 3, 0) is None


def test_labels_that_a_table_named_outlast_it(opened, slide, tmp_path):
    drawn = write_geojson(tmp_path / "elsewhere" / "x.geojson", *DRAWN)
    (tmp_path / "t.csv").write_text(f"slide,annotations\n{slide},{drawn}")
    for source in (tmp_path / "t.csv", slide):
        with opened(source) as workspace:
            assert (len(areas(workspace)), workspace.cohort()["notices"]) == (2, [])
    drawn.unlink()
    with opened(slide) as workspace:
        assert "lacks the labels on two" in workspace.study.missing_labels_warning()


def test_a_rescan_does_not_take_the_old_labels_or_hide_their_loss(opened, pair, picture, tmp_path):
    with opened(pair) as workspace:
        draw_two(workspace, workspace.slides[0])
    write_slide(tmp_path / "a.tif", np.fliplr(picture), 0.5)
    with opened(pair) as workspace:
        assert not workspace.study.labels()
        assert "another scan" in workspace.cohort()["notices"][0]
        assert "lacks the labels on a" in workspace.study.missing_labels_warning()


def test_a_cut_annotation_file_is_named_even_after_its_slide_is_drawn_on(opened, slide, tmp_path):
    own = write_geojson(tmp_path / "slides" / "two.geojson", *DRAWN)
    own.write_bytes(own.read_bytes()[:200])
    with opened(copy := shutil.copy(slide, tmp_path / "slides")) as workspace:
        assert "lacks the labels on two" in workspace.study.missing_labels_warning()
        draw_two(workspace, workspace.slides[0])
    with opened(copy) as workspace:
        assert str(own) in workspace.cohort()["notices"][0]
    (tmp_path / "labels" / "two.geojson").write_text("{")
    with pytest.raises(TissuefitError, match=r"two\.geojson: cannot be read"), opened(copy):
        pass


def test_labelled_slides_keep_the_models_scale(opened, slide, picture, tmp_path):
    with opened(slide) as workspace:
        draw_two(workspace, workspace.slides[0])
    unscaled = write_slide(tmp_path / "unscaled.tif", np.flipud(picture), None)
    with pytest.raises(TissuefitError, match="no usable scale"), opened(unscaled):
        pass


def test_undo_follows_another_tabs_merge(opened, slide):
    with opened(slide) as workspace:
        for name in "xyz":
            workspace.drawings.set_class(None, name)
        workspace.draw(workspace.slides[0], square(300, 300, 100, 0), "a")
        workspace.draw(workspace.slides[0], square(300, 300, 50, 2), "a")
        workspace.remove_class(0, into=1, tab="b")
        workspace.step("a", back=True)
        assert areas(workspace) == {"y": 10_000}


def test_reviewed_maps_bring_their_model_to_a_used_folder(opened, slide, model, tmp_path):
    with opened(copy := shutil.copy(slide, tmp_path)) as workspace:
        draw_two(workspace, workspace.slides[0])
    model.save(tmp_path / "mine.tfit")
    model.map_all(copy, tmp_path / "maps")
    with opened(tmp_path / "maps", device="cpu") as workspace:
        assert model.info()["id"] in workspace.state(workspace.slides[0])["settings"]


def test_a_stored_class_with_a_non_breaking_space_keeps_its_labels(opened, slide, tmp_path):
    with opened(slide, folder=(folder := tmp_path / "labels")) as workspace:
        draw_two(workspace, workspace.slides[0])
        before = areas(workspace)
    for file in (*folder.glob("*.json"), *folder.glob("*.geojson")):
        file.write_text(file.read_text().replace('"blue"', r'"blue\u00a0cells"'))
    with opened(slide, folder=folder) as workspace:
        assert areas(workspace) == {"blue\u00a0cells": before["blue"], "pink": before["pink"]}
        assert len(workspace.drawings.classes) == 2
        with pytest.raises(TissuefitError, match="already a class"):
            workspace.drawings.set_class(None, "blue cells")
