"""Bands and shapes, on drawn maps whose answers follow from geometry."""

import json

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import tissuefit
from benchmarks.drawn_maps import DOWNSAMPLE, write_drawn_map
from tests.helpers import write_geojson
from tissuefit import TissuefitError
from tissuefit.measures.geometry import border_lengths

TUMOR, STROMA = 1, 2
SCALES = [(0.5, 0.5), (0.5, 0.25)]


def microns(mpp, side=2000):
    """The x and y of each mask pixel's centre, from the middle of a square slide."""
    x, y = (np.arange(0, side, DOWNSAMPLE * m) + DOWNSAMPLE * m / 2 - side / 2 for m in mpp)
    return np.meshgrid(x, y)


def band_areas(measured):
    rows = measured.to_frame("bands").pivot(index="from_um", columns="class", values="area_mm2")
    return 1e6 * rows[["Tumor", "Stroma"]].to_numpy()


def shapes(measured):
    return measured.to_frame("shapes").set_index("class")


@pytest.mark.parametrize("mpp", SCALES)
def test_the_bands_of_a_disc_are_rings(mpp, tmp_path):
    radii = np.hypot(*microns(mpp))
    folder = write_drawn_map(tmp_path / "disc", np.where(radii < 500, TUMOR, STROMA), mpp=mpp)
    measured = tissuefit.measure(folder, bands="Tumor:-inf,-100,-50,0,50,250")
    rings = np.pi * np.diff(np.square([0, 400, 450, 500, 550, 750]))
    found = band_areas(measured)
    assert measured.to_frame("bands").filter(like="weighted").empty
    assert [*found[:3, 0], *found[3:, 1]] == pytest.approx(rings, rel=0.02)
    assert [*found[:3, 1], *found[3:, 0]] == [0] * 5
    tumor = shapes(measured).loc["Tumor"]
    assert tumor["border_mm_Stroma"] == pytest.approx(np.pi, rel=0.01)
    assert (tumor["regions"], tumor["largest_region_um2"]) == (
        1,
        pytest.approx(rings[:3].sum(), 0.01),
    )


@pytest.mark.parametrize("mpp", SCALES)
@pytest.mark.parametrize("degrees", [0, 3, 22.5, 45, 71, 90])
def test_a_stripe_has_two_borders_at_any_angle_and_the_tissues_edge_is_none(degrees, mpp, tmp_path):
    x, y = microns(mpp)
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    across, along = x * cos + y * sin + 0.3, y * cos - x * sin
    tissue = (abs(across) < 600) & (abs(along) < 700)
    mask = np.where(abs(across) < 200, TUMOR, STROMA) * tissue
    measured = tissuefit.measure(
        write_drawn_map(tmp_path / "s", mask, mpp=mpp), bands="Tumor:-150,-100,0,100,150"
    )
    expected = 2 * 1400 * np.array([50, 100, 100, 50])
    assert band_areas(measured).sum(1) == pytest.approx(expected, rel=0.02)
    assert shapes(measured).loc["Stroma", "border_mm_Tumor"] == pytest.approx(2.8, rel=0.05)
    assert shapes(measured)["regions"].tolist() == [1, 2]


@given(st.floats(0, np.pi), st.floats(0.5, 2))
def test_a_line_has_its_length_whatever_its_angle_and_the_pixels_shape(angle, aspect):
    x, y = np.meshgrid(np.arange(-220, 220) * aspect + 0.1, np.arange(-220, 220) + 0.1)
    mask = (1 + (x * np.cos(angle) + y * np.sin(angle) > 0)) * (np.hypot(x, y) < 100)
    lengths = border_lengths(mask.astype(np.uint8), 3, (aspect, 1))
    assert lengths[1, 2] == lengths[2, 1] == pytest.approx(200, rel=0.05)


def test_classes_that_only_face_each_other_across_glass_have_no_border(tmp_path):
    mask = np.repeat([[TUMOR] * 50 + [0] * 5 + [STROMA] * 50], 80, 0)
    measured = tissuefit.measure(write_drawn_map(tmp_path / "s", mask), bands="Tumor:-100,0,100")
    bands = measured.to_frame("bands")
    assert set(bands["status"]) == {"no border"}
    assert bands["area_mm2"].isna().all()
    assert shapes(measured).loc["Tumor", "border_mm_Stroma"] == 0


def test_regions_are_counted_and_sized_from_the_smallest_area(tmp_path):
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(200, 200)), 2)
    folder = write_drawn_map(tmp_path / "s", np.where(noise > 0.15, TUMOR, STROMA))
    areas = 16 * np.bincount(ndimage.label(noise > 0.15, np.ones((3, 3)))[0].ravel())[1:]
    for min_area, smallest in ((None, 256), (0, 0), (1000, 1000)):
        tumor = shapes(tissuefit.measure(folder, min_area=min_area)).loc["Tumor"]
        kept = areas[areas >= smallest]
        assert tumor["min_area_um2"] == smallest
        assert (tumor["regions"], tumor["median_region_um2"]) == (len(kept), np.median(kept))


def test_a_speck_makes_no_band_and_lies_in_that_of_its_surroundings(tmp_path):
    mask = np.repeat([[TUMOR] * 100 + [STROMA] * 100], 100, 0)
    mask[50:52, 180:182], mask[50:52, 90:92] = TUMOR, STROMA
    measured = tissuefit.measure(write_drawn_map(tmp_path / "s", mask), bands="Tumor:-100,0,100")
    assert band_areas(measured).tolist() == [
        [pytest.approx(40_000, rel=0.01), 64],
        [0, pytest.approx(40_000, rel=0.01)],
    ]


@pytest.mark.parametrize("source", ["within", "regions"])
def test_the_invasive_margin_lies_on_both_sides_of_the_measured_region(source, tmp_path):
    radii = np.hypot(*microns((0.5, 0.5)))
    folder = write_drawn_map(tmp_path / "s", np.where((radii > 200) & (radii < 400), TUMOR, STROMA))
    drawn = write_geojson(
        tmp_path / "r.geojson", ("Bed", shapely.Point(2000, 2000).buffer(900, 64))
    )
    options = {"within": "Tumor", "margin": 50} if source == "within" else {"regions": drawn}
    measured = tissuefit.measure(folder, tmp_path / "out", bands="within:-100,0,100", **options)
    rings = np.pi * np.diff(np.square([350, 400, 450, 550]))
    assert band_areas(measured).sum(1) == pytest.approx([rings[:2].sum(), rings[2]], rel=0.02)
    assert band_areas(measured)[0, 0] == pytest.approx(rings[0], rel=0.04)

    features = json.loads((tmp_path / "out/s/bands.geojson").read_text())["features"]
    assert [f["properties"]["name"] for f in features] == [
        "within -100 to 0 µm",
        "within 0 to 100 µm",
    ]
    outer = shapely.geometry.shape(features[1]["geometry"])
    assert outer.is_valid
    assert outer.bounds == pytest.approx([900, 900, 3100, 3100], abs=16)
    stated = features[1]["properties"]["measurements"]["Stroma: area mm^2"]
    assert outer.area / 4e6 == pytest.approx(stated, rel=0.02)


def test_unfamiliar_tissue_withholds_only_what_it_could_change(tmp_path):
    mask = np.repeat([[1] * 100 + [2] * 100], 100, 0)
    mask[:50, 125:150], unfamiliar = 3, np.zeros(mask.shape, bool)
    unfamiliar[:40, 127:148] = True
    folder = write_drawn_map(
        tmp_path / "s", mask, ["Tumor", "Stroma", "Fat"], unfamiliar=unfamiliar
    )
    measured = tissuefit.measure(folder, bands="Tumor:0,100,200", ratios="F=Fat/(Fat+Stroma)")
    near, far = measured.to_frame("bands").query("`class` == 'Fat'").to_dict("records")
    assert (near["status"], near["F"]) == ("ok", pytest.approx(0, abs=0.01))
    assert (far["status"], np.isnan([far["F"], far["share"]]).all()) == ("unfamiliar tissue", True)
    assert far["partial_F"] == pytest.approx(410 / 1660, abs=0.01)
    table = shapes(measured)
    assert table["regions"].isna().tolist() == [False, False, True]
    assert table.loc["Stroma", ["border_mm_Tumor", "border_mm_Fat"]].isna().tolist() == [
        False,
        True,
    ]
    assert table.loc["Fat", "partial_regions"] == 1


def test_a_band_beyond_the_tissue_has_no_area_and_no_share(tmp_path):
    folder = write_drawn_map(tmp_path / "s", np.repeat([[1] * 50 + [2] * 50], 100, 0))
    bands = tissuefit.measure(folder, bands="Tumor:500,inf").to_frame("bands")
    assert bands["area_mm2"].tolist() == [0, 0]
    assert bands["share"].isna().all()


def test_a_map_with_no_scale_is_measured_in_pixels(tmp_path):
    folder = write_drawn_map(tmp_path / "s", np.repeat([[1] * 50 + [2] * 50], 100, 0), mpp=None)
    measured = tissuefit.measure(folder, bands="Tumor:0,200")
    assert measured.to_frame("bands").loc[1, ["to_px", "area_px"]].tolist() == pytest.approx(
        [200, 200 * 800], rel=0.02
    )
    assert shapes(measured).loc["Tumor", "border_px_Stroma"] == pytest.approx(800, rel=0.03)


@pytest.mark.parametrize(
    ("bands", "message"),
    [
        ("Tumour:0,100", "no such class. Choose from Tumor, Stroma"),
        ("Tumor:100", "rising distances"),
        ("Tumor:100,0", "rising distances"),
        ("Tumor:0,nan", "rising distances"),
        ("Tumor", "rising distances"),
        ("within:0,100", "no region to measure from"),
    ],
)
def test_bad_bands_are_refused(bands, message, tmp_path):
    with pytest.raises(TissuefitError, match=message):
        tissuefit.measure(write_drawn_map(tmp_path / "s", np.ones((30, 30))), bands=bands)
