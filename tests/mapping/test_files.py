import json

import cv2
import numpy as np
import pytest
import shapely
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image

import tissuefit
from tissuefit.mapping import geojson as regions_module
from tissuefit.mapping.geojson import class_features


@pytest.fixture(scope="module")
def saved(model, slide, tmp_path_factory):
    folder, result = tmp_path_factory.mktemp("map"), model.map(slide, keep_unfamiliar=True)
    result.save(folder)
    return folder, result


def test_the_mask_is_a_tiled_pyramid_that_spans_the_slide(saved):
    folder, result = saved
    with tifffile.TiffFile(folder / "mask.ome.tif") as file:
        levels = file.series[0].levels
        pixels = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]["Pixels"]
        assert file.pages[0].is_tiled
        assert len(levels) > 1
        assert np.array_equal(levels[0].asarray(), result.mask)
    assert pixels["PhysicalSizeX"] * pixels["SizeX"] == pytest.approx(1300 * 0.5)
    assert pixels["PhysicalSizeY"] * pixels["SizeY"] == pytest.approx(1100 * 0.5)


def test_regions_lie_on_the_tissue_and_match_the_summary(saved):
    summary, regions = (
        json.loads((saved[0] / name).read_text()) for name in ("summary.json", "regions.geojson")
    )
    shapes = {name: [] for name in summary["classes"]}
    for feature in regions["features"]:
        name = feature["properties"]["classification"]["name"]
        classification = {"name": name, "color": summary["classes"][name]["color"]}
        shapes[name].append(shape := shapely.geometry.shape(feature["geometry"]))
        assert feature["properties"] == {
            "objectType": "annotation",
            "classification": classification,
            "measurements": {"Mapped area µm^2": pytest.approx(shape.area / 4, abs=0.1)},
        }
    for name, areas in summary["classes"].items():
        assert shapely.union_all(shapes[name]).area == pytest.approx(areas["area_px"], abs=2)
    everything = shapely.union_all([shape for group in shapes.values() for shape in group])
    assert everything.bounds == pytest.approx((250, 270, 1050, 870), abs=4)
    assert (summary["smallest_structure_um"], summary["tissue_area_mm2"]) == (
        28,
        pytest.approx(0.12, 0.02),
    )
    assert sum(areas["weighted_share"] for areas in summary["classes"].values()) == pytest.approx(
        1, abs=1e-5
    )


def test_the_overlays_scale_bar_is_true(saved):
    overlay = np.asarray(Image.open(saved[0] / "overlay.png"))
    width = saved[1].picture.shape[1]
    longest = (overlay[:, width:] == 25).all(-1).sum(1).max()
    assert longest * 1300 * 0.5 / width == pytest.approx(100, abs=1)


@given(
    arrays(
        np.uint8,
        array_shapes(min_dims=2, max_dims=2, max_side=14),
        elements=st.integers(0, 2),
        fill=st.nothing(),
    )
)
def test_polygons_are_valid_and_cover_exactly_their_pixels(mask):
    drawn, colours = np.zeros_like(mask), dict.fromkeys("12", (0, 0, 0))
    y, x = (np.indices(mask.shape) + 0.5) * np.array([16.03, 7.77])[:, None, None]
    for feature in class_features(mask, colours, (7.77 * len(mask.T), 16.03 * len(mask)), 3):
        polygon = shapely.from_geojson(bytes(feature["geometry"]))
        inside = shapely.contains_xy(polygon, x, y)
        assert polygon.is_valid
        assert polygon.area == pytest.approx(inside.sum() * 7.77 * 16.03)
        drawn[inside] += int(feature["properties"]["classification"]["name"])
    assert np.array_equal(drawn, mask)


@pytest.mark.parametrize("budget", [10**6, 8000])
def test_regions_read_back_to_the_masks_areas_however_they_are_thinned(
    tmp_path, monkeypatch, budget
):
    monkeypatch.setattr(regions_module, "MAX_POINTS", budget)
    monkeypatch.setattr(regions_module, "_LEAST_POINTS_A_CLASS", 0)
    noise = np.random.default_rng(0).normal(size=(701, 903, 4))
    mask = cv2.GaussianBlur(noise, None, 9).argmax(2).astype(np.uint8)
    colours = dict.fromkeys("123", (0, 0, 0))
    features = list(class_features(mask, colours, (903 * 16, 701 * 16), 196))
    regions_module.write_features(tmp_path / "r.geojson", features)
    expected = {str(value): 256 * np.sum(mask == value) for value in (1, 2, 3)}
    assert tissuefit.info(tmp_path / "r.geojson")["classes"] == pytest.approx(expected, rel=0.01)
    shapes = shapely.from_geojson([bytes(feature["geometry"]) for feature in features])
    assert shapely.is_valid(shapes).all()
    assert shapely.get_num_coordinates(shapes).sum() < 1.3 * budget
