import shutil
from collections import Counter
from itertools import combinations

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from shapely import box

import tissuefit
from benchmarks.mosaic import write_slide
from tests.helpers import DRAWN, damage_tile, feature, write_geojson, write_with_bounds
from tests.slides.test_annotations import asap
from tissuefit import TissuefitError
from tissuefit.data.balancing import oversample
from tissuefit.data.labelled import LabelSelection, read_labelled
from tissuefit.data.patch_sampling import sample_boxes
from tissuefit.data.patches import read_patches


def outline(spot):
    return box(spot.left, spot.top, spot.left + spot.size[0], spot.top + spot.size[1])


def read(data, **selection):
    return read_labelled(data, LabelSelection(**selection), patch_side=56)


@pytest.fixture
def folder(tmp_path, picture):
    for shade, name in enumerate("ab"):
        write_geojson(tmp_path / "in" / f"{name}.geojson", *DRAWN)
        pixels = picture.copy()
        pixels[0, 0] = 240 + shade  # Copies of one scan would be one group.
        write_slide(tmp_path / "in" / f"{name}.tif", pixels, 0.5, 2, "zlib")
    return tmp_path / "in"


@given(st.integers(0, 10**6), st.integers(1, 150))
def test_patches_lie_inside_their_class_and_are_not_copies(seed, limit):
    points = np.random.default_rng(seed).uniform(0, 600, (7, 2))
    area = shapely.make_valid(shapely.Polygon(points), method="structure")
    boxes = [outline(spot) for spot in sample_boxes([area], (56, 40), limit)]
    assert len(boxes) <= limit
    assert all(map(area.covers, boxes))
    assert all(
        a.intersection(b).area <= 0.5 * max(a.area, b.area) for a, b in combinations(boxes, 2)
    )


def test_a_huge_region_swamps_neither_small_regions_nor_other_slides():
    small = [
        box(-500, 400 * n, -500 + side, 400 * n + side) for n, side in enumerate((300, 150, 60))
    ]
    areas = [shapely.MultiPolygon([box(0, 0, 80_000, 80_000), *small]), box(0, 0, 2240, 2240)]
    spots = sample_boxes(areas, (224, 224), 500)
    assert Counter(spot.slide for spot in spots) == {0: 400, 1: 100}
    assert all(any(region.covers(outline(spot)) for spot in spots) for region in small)


def test_a_class_of_small_regions_is_not_outvoted(folder):
    write_geojson(folder / "a.geojson", DRAWN[0], ("pink", box(800, 300, 830, 330)))
    given = read(folder / "a.tif").examples
    examples = given + oversample(given)
    assert Counter(e.label for e in examples)["pink"] == 100
    assert all(dict(DRAWN)[e.label].covers(outline(e.source)) for e in examples)


@pytest.mark.parametrize("side", [4, 30])
def test_a_small_region_is_shown_in_the_tissue_around_it(folder, picture, side):
    small = box(770 - side / 2, 400 - side / 2, 770 + side / 2, 400 + side / 2)
    write_geojson(folder / "a.geojson", DRAWN[0], ("pink", small))
    labelled = read(folder / "a.tif")
    for example, cut in zip(
        labelled.examples, read_patches(labelled.requests(), (56, 56)), strict=True
    ):
        if example.label == "pink":
            left, top = example.source.corner_of_patch((56, 56), picture.shape[1::-1])
            assert small.covers(shapely.Point(left + 28, top + 28))
            assert np.array_equal(cut.patches[0], picture[top : top + 56, left : left + 56])
    assert "pink" in {example.label for example in labelled.examples}


def test_a_thin_winding_stroke_gives_many_small_patches():
    stroke = shapely.LineString([(0, 0), (1500, 1000), (3000, 0)]).buffer(50)
    assert len(sample_boxes([stroke], (224, 224), 500)) > 15


def test_patches_are_at_the_target_scale_whatever_the_scanner(tmp_path, picture):
    write_slide(tmp_path / "a.tif", picture.repeat(2, 0).repeat(2, 1), 0.25, 1, "zlib")
    doubled = [(name, shapely.transform(area, lambda xy: 2 * xy)) for name, area in DRAWN]
    write_geojson(tmp_path / "a.geojson", *doubled)
    labelled = read(tmp_path)
    assert labelled.geometry == ((56, 56), 0.5)
    for example, cut in zip(
        labelled.examples, read_patches(labelled.requests(), (56, 56)), strict=True
    ):
        _, left, top, _ = example.source
        assert dict(DRAWN)[example.label].covers(outline(example.source))
        assert np.array_equal(cut.patches[0], picture[top : top + 56, left : left + 56])


def test_qupath_and_asap_frames_line_up_on_a_slide_with_bounds(tmp_path, picture):
    slide = write_with_bounds(tmp_path / "a.scn", picture, 3000, 2000)
    corners = {
        name: np.reshape(area.bounds, (2, 2)) + np.array([3000, 2000]) for name, area in DRAWN
    }
    shapes = (("Rectangle", name, [(0, *xy[0]), (1, *xy[1])]) for name, xy in corners.items())
    (tmp_path / "drawn.xml").write_text(asap(*shapes))
    from_qupath = read([slide, write_geojson(tmp_path / "drawn.geojson", *DRAWN)]).examples
    assert read([slide, tmp_path / "drawn.xml"]).examples == from_qupath


def test_every_way_of_naming_the_slides_gives_the_same_patches(folder, tmp_path):
    expected = read(folder).examples
    assert {example.group for example in expected} == {"a", "b"}
    assert read(sorted(folder.glob("*.tif"))).examples == expected
    assert read(sorted(folder.glob("*.geojson"))).examples == expected
    assert read(sorted(folder.iterdir())).examples == expected
    (tmp_path / "drawn").mkdir()
    for file in folder.glob("*.geojson"):
        shutil.move(file, tmp_path / "drawn")
    assert read([folder, tmp_path / "drawn"]).examples == expected
    assert read(tmp_path).examples == expected


@pytest.mark.parametrize(
    "text", ["path,patient\nin/a.tif,P1\nin\\b.tif,P1", "Slide ID;Case ID;label\na;P1;x\nB;P1;x"]
)
def test_a_table_gives_the_patients(folder, tmp_path, text):
    (table := tmp_path / "slides.csv").write_text(text)
    for data in ([table], [folder, table]):
        examples = read(data).examples
        assert {(e.source.scan.source.name, e.group) for e in examples} == {
            ("a.tif", "P1"),
            ("b.tif", "P1"),
        }


def test_a_label_for_each_annotated_slide_is_ambiguous(folder):
    (folder / "slides.csv").write_text("path,label\na.tif,MSI\nb.tif,MSS\n")
    with pytest.raises(TissuefitError, match=r"slides\.csv.*also has annotations"):
        read(folder / "slides.csv")


def test_what_is_unpaired_unused_or_in_conflict_is_reported(folder, slide, recwarn):
    shutil.copy(slide, folder / "bare.tif")
    write_geojson(folder / "lost.geojson", *DRAWN)
    others = [
        ("pink", box(700, 270, 1050, 870)),
        feature("cell", box(300, 300, 400, 400), objectType="cell"),
        (None, box(300, 300, 400, 400)),
    ]
    write_geojson(folder / "a.geojson", DRAWN[0], *others)
    examples = read(folder).examples
    said = " ".join(str(warning.message) for warning in recwarn)
    for words in ("bare.tif", "lost.geojson", "1 detections", "1 unclassified", "30,000 pixels"):
        assert words in said
    assert {example.label for example in examples} == {"blue", "pink"}
    disputed = box(701, 270, 749, 870)
    assert not any(outline(e.source).intersects(disputed) for e in examples if e.group == "a")


def test_an_ignored_class_still_cuts_its_hole(folder):
    fold = box(400, 400, 600, 600)
    write_geojson(folder / "a.geojson", *DRAWN, ("fold", fold))
    examples = read(folder / "a.tif", ignore="fold").examples
    assert not any(outline(example.source).intersection(fold).area for example in examples)


def test_earlier_maps_in_the_folder_do_not_train(folder, model):
    expected = read(folder).examples
    model.map_all(folder, folder / "maps")
    assert read(folder).examples == expected


def test_patches_and_slides_fit_together(folder, train):
    labelled = read_labelled([train, folder], LabelSelection(max_per_class=10))
    assert labelled.geometry == ((56, 56), 0.5)
    assert Counter(e.label for e in labelled.examples) == {"blue": 22, "pink": 22, "purple": 12}


@pytest.mark.parametrize(
    ("shapes", "cause"),
    [
        ([(None, area) for _, area in DRAWN], "nothing labelled"),
        ([("blue", box(5000, 5000, 6000, 6000))], "outside the 1300 x 1100"),
        ([*DRAWN, ("Blue", box(0, 0, 100, 100))], "letter case.*merge="),
    ],
)
@pytest.mark.filterwarnings("ignore:Left out")
def test_annotations_that_cannot_train_are_refused(folder, shapes, cause):
    write_geojson(folder / "a.geojson", *shapes)
    with pytest.raises(TissuefitError, match=cause):
        read(folder / "a.tif")


def test_a_qupath_project_gets_the_script_that_exports_it(folder):
    for file in folder.glob("*.geojson"):
        file.unlink()
    (folder / "project.qpproj").write_text("{}")
    with pytest.raises(TissuefitError, match=r"project\.qpproj.*exportObjectsToGeoJson"):
        read(folder)


def test_a_fit_skips_damaged_tiles_and_knows_its_slides_by_content(folder, tiny_resnet, tmp_path):
    damage_tile(folder / "a.tif", 0, 2, 1)
    with pytest.warns(UserWarning, match=r"damaged tiles of .*a\.tif"):
        model = tissuefit.fit(folder, encoder=tiny_resnet, levels=[56], patch_size=56)
    renamed = shutil.copy(folder / "b.tif", tmp_path / "renamed.tif")
    result = model.map(renamed)
    assert result.summary()["trained_on"]
    assert result.areas["blue"]["share"] == pytest.approx(5 / 8, abs=0.03)
    write_geojson(tmp_path / "renamed.geojson", ("blue", box(253, 273, 600, 600)))
    assert model.evaluate(renamed).metrics["split"]["kind"] == "overlapping"
