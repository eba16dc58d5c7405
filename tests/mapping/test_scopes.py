"""Areas inside the user's regions, and inside one derived from the map."""

import json
import shutil

import cv2
import numpy as np
import pytest
import shapely
from shapely import box

import tissuefit
from benchmarks.mosaic import write_slide
from tests.helpers import feature, read_csv, save, tissue, write_geojson, write_with_bounds
from tissuefit.mapping import roi

LEFT, BOTH = box(300, 300, 500, 500), box(650, 600, 950, 1000)


def areas_px(classes, kind="area_px"):
    return [classes[name][kind] for name in ("blue", "pink")]


def test_each_region_is_measured_and_the_rest_is_not_run(model, slide, tmp_path):
    shapes = feature("Tumor", LEFT, name="core"), (None, BOTH), ("glass", box(0, 0, 99, 99))
    summary = model.map(slide, regions=write_geojson(tmp_path / "r.geojson", *shapes)).summary()
    regions = summary["regions"]
    for kind in ("area_px", "weighted_area_px"):
        assert areas_px(regions["core"]["classes"], kind) == pytest.approx([40_000, 0], abs=900)
        expected = pytest.approx([27_000, 54_000], abs=5000)
        assert areas_px(regions["region 2"]["classes"], kind) == expected
    assert areas_px(regions["glass"]["classes"]) == [None, None]
    assert summary["tissue_area_px"] == pytest.approx(121_000, rel=0.02)
    assert summary["windows_run"] < 70


def test_a_mask_of_any_size_gives_what_its_polygon_does(model, slide, tmp_path):
    mask = np.zeros((110, 130), np.uint8)
    mask[60:100, 65:95] = 255
    drawn = model.map(slide, regions=write_geojson(tmp_path / "r.geojson", (None, BOTH)))
    for pixels in (mask, np.dstack([mask] * 3)):
        assert model.map(slide, regions=save(tmp_path / "r.png", pixels)).areas == drawn.areas


def test_a_missing_or_empty_region_gives_na(model, slide, tmp_path, recwarn):
    for name in ("drawn", "empty", "missing"):
        (tmp_path / "in").mkdir(exist_ok=True)
        shutil.copy(slide, tmp_path / "in" / f"{name}.tif")
    write_geojson(tmp_path / "regions" / "drawn.geojson", (None, LEFT))
    write_geojson(tmp_path / "regions" / "empty.geojson")
    model.map_all(tmp_path / "in", tmp_path / "maps", regions=tmp_path / "regions")
    for table in ("areas.csv", "region_areas.csv"):
        blue = [row for row in read_csv(tmp_path / "maps" / table) if row["class"] == "blue"]
        assert [(row["slide"], row["area_mm2"], row["share"]) for row in blue] == [
            ("drawn", "0.01", "1.0"),
            ("empty", "NA", "NA"),
            ("missing", "NA", "NA"),
        ]
    assert "missing.tif: it has no region file" in str(recwarn[1].message)


def test_within_takes_a_margin_in_microns_and_reads_back(model, slide, tmp_path):
    summary = model.map_all(slide, tmp_path / "maps", within="blue", margin=50)["two"]
    assert areas_px(summary["classes"]) == pytest.approx([500 * 600, 100 * 600], abs=600 * 8)
    [bed] = json.loads((tmp_path / "maps/two/within.geojson").read_text())["features"]
    outline = shapely.geometry.shape(bed["geometry"])
    assert outline.is_valid
    assert outline.bounds == pytest.approx((150, 170, 850, 970), abs=12)
    again = model.map_all(slide, tmp_path / "again", regions=tmp_path / "maps")["two"]
    assert again["tissue_area_px"] == summary["tissue_area_px"]


def test_within_an_absent_class_gives_na(model, tmp_path):
    pink = write_slide(tmp_path / "pink.tif", tissue("pink", 400, 400), 0.5)
    with pytest.warns(UserWarning, match="no blue was found"):
        assert areas_px(model.map(pink, within="blue").areas) == [None, None]


def test_a_bed_holds_what_it_encloses_and_no_lone_speck():
    ring = cv2.circle(np.zeros((200, 200), np.uint8), (80, 80), 50, 1, 6).astype(bool)
    ring[190, 190] = True
    y, x = np.indices(ring.shape)
    distance, bed = np.hypot(x - 80, y - 80), roi.dilate_and_fill(ring, 10, 49)
    assert bed[distance < 61].all()
    assert not bed[distance > 65].any()


def test_regions_line_up_in_qupath_on_a_slide_with_bounds(model, picture, tmp_path):
    model.map(write_with_bounds(tmp_path / "a.scn", picture, 3000, 2000)).save(tmp_path / "map")
    regions = shapely.from_geojson((tmp_path / "map" / "regions.geojson").read_text())
    assert regions.bounds == pytest.approx((250, 270, 1050, 870), abs=4)
    assert tissuefit.info(tmp_path / "a.scn")["origin"] == [3000, 2000]
