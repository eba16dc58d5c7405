import json

import numpy as np
import pytest
import shapely
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image

from tissuefit.mapping.regions import feature_collection


@pytest.fixture(scope="module")
def saved(model, slide, tmp_path_factory):
    folder, result = tmp_path_factory.mktemp("map"), model.map(slide)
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
        assert feature["properties"] == {
            "objectType": "annotation",
            "classification": classification,
        }
        shapes[name].append(shapely.geometry.shape(feature["geometry"]))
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
    drawn = np.zeros_like(mask)
    y, x = (np.indices(mask.shape) + 0.5) * np.array([16.03, 7.77])[:, None, None]
    for feature in feature_collection(mask, ["1", "2"], (7.77, 16.03))["features"]:
        polygon = shapely.geometry.shape(feature["geometry"])
        inside = shapely.contains_xy(polygon, x, y)
        assert polygon.is_valid
        assert polygon.area == pytest.approx(inside.sum() * 7.77 * 16.03)
        drawn[inside] += int(feature["properties"]["classification"]["name"])
    assert np.array_equal(drawn, mask)
