import gzip
import json
import math
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from shapely import box

import tissuefit
from benchmarks.datasets import DATA
from tests.helpers import feature, needs_data, write_geojson
from tissuefit import TissuefitError
from tissuefit.slides.annotations import files
from tissuefit.slides.annotations.layers import resolve_overlaps
from tissuefit.slides.annotations.pairing import pair
from tissuefit.slides.annotations.shapes import Shape
from tissuefit.slides.raster import rasterise

SQUARE = box(0, 0, 100, 100)
TUMOR = feature("Tumor", SQUARE)


def described(tmp_path, content, name="a.geojson"):
    text = content if isinstance(content, str) else json.dumps(content)
    (tmp_path / name).write_bytes(gzip.compress(text.encode()) if ".gz" in name else text.encode())
    return tissuefit.info(tmp_path / name)


def classed(classification):
    return {**TUMOR, "properties": {"classification": classification}}


def shaped(kind, coordinates):
    return {**TUMOR, "geometry": {"type": kind, "coordinates": coordinates}}


@pytest.mark.parametrize("name", ["a.geojson", "a.JSON", "a.geojson.gz"])
@pytest.mark.parametrize(
    "content",
    [
        {"type": "FeatureCollection", "features": [TUMOR]},
        [TUMOR],
        [TUMOR, TUMOR],
        TUMOR,
        "\ufeff" + json.dumps(TUMOR),
        classed("Tumor"),
        classed({"names": ["Tumor"]}),
        classed({"name": "Tumor", "colorRGB": -3670016}),
        {**TUMOR, "properties": TUMOR["properties"] | {"measurements": {"Mean": math.nan}}},
        {"type": "Feature", "geometry": None, "properties": {"childObjects": [TUMOR]}},
        feature("Tumor", shapely.MultiPolygon([box(0, 0, 50, 100), box(60, 0, 110, 100)])),
        feature("Tumor", shapely.GeometryCollection([SQUARE, shapely.Point(500, 500)])),
        shaped("Polygon", [[[0, 0, 0], [100, 0, 0], [100, 100, 0], [0, 100, 0]]]),
        shaped("Polygon", [[[0, 0], [200, 100], [200, 0], [0, 100], [0, 0]]]),
        feature("Tumor", box(0, 0, 125, 100).difference(box(10, 10, 60, 60))),
        [feature("Tumor", box(0, 0, 125, 100)), feature("Ignore*", box(10, 10, 60, 60))],
        [TUMOR, feature("Region*", box(50, 50, 500, 500))],
    ],
)
def test_geojson_in_each_of_its_shapes(tmp_path, content, name):
    assert described(tmp_path, content, name)["classes"] == {"Tumor": 10_000}


def test_what_is_not_a_classified_area_is_listed(tmp_path):
    facts = described(
        tmp_path,
        [
            classed({"names": ["Tumor", "Positive"]}),
            SQUARE.__geo_interface__,
            feature(None, SQUARE, name="Tumor"),
            feature("Tumor", SQUARE, objectType="cell"),
            {**TUMOR, "id": "PathDetectionObject"},
            feature("Tumor", shapely.Point(1, 1)),
            feature("Tumor", shapely.LineString([(0, 0), (5, 5)])),
            shaped("Polygon", [[[0, 0], [5, 5], [0, 0]]]),
        ],
    )
    assert facts["classes"] == {"Tumor: Positive": 10_000}
    assert facts["unused"] == {
        "unclassified shapes": 2,
        "detections": 2,
        "points": 1,
        "lines": 1,
        "shapes with no area": 1,
    }


def asap(*shapes):
    drawn = (
        f'<Annotation Type="{kind}" PartOfGroup="{group}"><Coordinates>'
        + "".join(f'<Coordinate Order="{n}" X="{x}" Y="{y}"/>' for n, x, y in points)
        + "</Coordinates></Annotation>"
        for kind, group, points in shapes
    )
    return f"<ASAP_Annotations><Annotations>{''.join(drawn)}</Annotations></ASAP_Annotations>"


@pytest.mark.parametrize("exclusion", ["Exclusion", "_2"])
def test_asap_with_exclusions_decimal_commas_and_points_out_of_order(tmp_path, exclusion):
    content = asap(
        ("Polygon", "A &amp; B", [(0, 0, 0), (2, "100,5", 100), (1, "100,5", 0), (3, 0, 100)]),
        ("Rectangle", exclusion, [(0, 10, 10), (1, 60, 60)]),
        ("Rectangle", "A &amp; B", [(0, 20, 20), (1, 30, 30)]),
        ("Measurement", "A &amp; B", [(0, 0, 0), (1, 9, 9)]),
    )
    facts = described(tmp_path, content, "a.xml")
    assert facts["classes"] == {"A & B": 10_050 - 2500 + 100}
    assert facts["unused"] == {"lines": 1, f"shapes of {exclusion}*": 1}


def test_aperio_with_ellipses_negative_regions_and_rulers(tmp_path):
    def region(kind, *points, more=""):
        vertices = "".join(f'<Vertex X="{x}" Y="{y}"/>' for x, y in points)
        return f'<Region Type="{kind}" {more}><Vertices>{vertices}</Vertices></Region>'

    content = f"""<Annotations>
        <Annotation Id="1" Name="Tumor"><Regions>{region(1, (0, 0), (100, 100))}
            {region(1, (10, 10), (60, 60), more='NegativeROA="1"')}{region(4, (0, 0), (5, 5))}
        </Regions></Annotation>
        <Annotation Id="2" Name=""><Regions>{region(2, (0, 0), (200, 100), more='Text="Fat"')}
            {region(0, (0, 0), (10, 0), (0, 10))}</Regions></Annotation></Annotations>"""
    facts = described(tmp_path, content, "a.xml")
    expected = {"Tumor": 7500, "Fat": math.pi * 100 * 50, "Layer 2": 50}
    assert facts["classes"] == pytest.approx(expected, rel=1e-3)
    assert facts["unused"] == {"lines": 1}


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.geojson", '{"type": "Feat', "Unterminated"),
        ("a.json", '{"epochs": 3}', "not a GeoJSON shape"),
        ("a.json", "[1, 2]", "not laid out"),
        ("a.geojson", shaped("Polygon", [[[0, 0], [1, math.inf], [1, 0]]]), "pixel coordinates"),
        ("a.geojson", shaped("Polygon", [[0, 0], [1, 1], [1, 0]]), "pixel coordinates"),
        ("a.geojson", "[" * 60 + "]" * 60, "nested over 50"),
        ("a.geojson", "[" * 100_000, "nested too deeply"),
        ("a.xml", "<Annotations>" + "<a>" * 100_000, "nested over 50"),
        ("a.xml", '<!DOCTYPE a [<!ENTITY b SYSTEM "b.txt">]><Annotations/>', "entities"),
        ("a.xml", "<Settings/>", "neither ASAP's nor Aperio's"),
        ("a.xml", "<Annotations><Annotation>", "no element found"),
        ("project.qpproj", "{}", "exportObjectsToGeoJson"),
        ("data.qpdata", "", "exportObjectsToGeoJson"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_is_refused_by_name_and_cause(tmp_path, name, content, cause):
    with pytest.raises(TissuefitError, match=f"{name}.*{cause}"):
        described(tmp_path, content, name)


def test_a_file_that_unpacks_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_BYTES", 1000)
    with pytest.raises(TissuefitError, match="holds over"):
        described(tmp_path, [TUMOR] * 50, "a.geojson.gz")


def test_the_innermost_wins_and_a_partial_conflict_goes_to_neither():
    shapes = [
        Shape(box(20, 20, 30, 30), "a"),
        Shape(SQUARE, "a"),
        Shape(shapely.MultiPolygon([box(10, 10, 50, 50), box(500, 0, 600, 100)]), "b"),
        Shape(box(80, 0, 180, 100), "c"),
        Shape(box(60, 60, 70, 70), "d*"),
    ]
    for order in (shapes, shapes[::-1]):
        layers = resolve_overlaps(order)
        areas = {name: area.area for name, area in layers.classes.items()}
        assert areas == {"a": 8000 - 1600 + 100 - 100, "b": 1500 + 10_000, "c": 8000}
        assert layers.conflicts == {("a", "c"): 2000}


BOXES = st.builds(
    lambda x, y, width, height, label: Shape(box(x, y, x + width, y + height), label),
    *[st.integers(0, 12)] * 2,
    *[st.integers(1, 12)] * 2,
    st.sampled_from("abc"),
)


@given(st.lists(BOXES, min_size=1, max_size=8))
def test_no_point_has_two_classes_and_an_undisputed_point_keeps_its_own(shapes):
    classes = resolve_overlaps(shapes).classes
    assert shapely.union_all(list(classes.values())).area == sum(a.area for a in classes.values())
    for label, area in classes.items():
        own, others = (
            shapely.union_all([s.area for s in shapes if (s.label == label) == same])
            for same in (True, False)
        )
        assert own.difference(others).difference(area).area == area.difference(own).area == 0


@given(st.integers(0, 10**6))
def test_a_pixel_is_inside_if_its_centre_is(seed):
    points = np.random.default_rng(seed).uniform(-30, 130, (9, 2))
    area = shapely.make_valid(shapely.Polygon(points), method="structure")
    found = np.zeros((30, 40), bool)
    window, found_there = rasterise(area, (2.5, 3.3), found.shape)
    found[window] = found_there
    y, x = np.indices(found.shape) + 0.5
    assert np.array_equal(found, shapely.contains_xy(area, x * 2.5, y * 3.3))


@pytest.mark.parametrize(
    ("file", "slide"),
    [
        ("in/A.geojson", "in/a.svs"),
        ("in/a.png.geojson", "in/a.png"),
        ("drawn/b.xml", "in/b.ome.tif"),
        ("drawn/b.ome.tif - Series 0.geojson", "in/b.ome.tif"),
        ("drawn/p2/he_annotations.geojson", "in/p2/he.svs"),
        ("in/a2.geojson", None),
        ("in/a - Copy.geojson", None),
        ("in/p1/a.geojson", None),
    ],
)
def test_files_pair_with_slides_by_name(file, slide):
    slides = map(Path, ["in/a.svs", "in/a.png", "in/b.ome.tif", "in/p1/he.svs", "in/p2/he.svs"])
    expected = {Path(slide): [Path(file)]} if slide else {}
    assert pair(slides, {Path(file): Path(file).stem}) == expected


def test_a_common_name_does_not_lead_to_another_patients_slide():
    files = {Path(f"drawn/{patient}/he.xml"): "he" for patient in ("p1", "p2")}
    assert pair([Path("in/p1/he.svs")], files) == {Path("in/p1/he.svs"): [Path("drawn/p1/he.xml")]}


def test_a_file_that_fits_two_slides_is_refused():
    with pytest.raises(TissuefitError, match=r"he\.xml: could belong to"):
        pair([Path("p1/he.svs"), Path("p2/he.svs")], {Path("he.xml"): "he"})


@needs_data
@pytest.mark.parametrize(
    ("name", "shapes", "unused"),
    [
        ("asap/wsidicom-asap-dot.xml", {}, {"points": 1}),
        ("asap/wsidicom-asap-pointset.xml", {}, {"points": 1}),
        ("asap/wsidicom-asap-polygon.xml", {}, {"unclassified shapes": 1}),
        ("asap/wsiprocess-CMU-1_classification.xml", {"benign": 2, "malignant": 2}, {"points": 1}),
        ("asap/wsiprocess-CMU-1_detection.xml", {"benign": 1, "malignant": 22}, {"points": 1}),
        ("asap/wsiprocess-CMU-1_segmentation.xml", {"benign": 2, "malignant": 2}, {}),
        ("qupath/dlup-qupath05.geojson", {}, {"unclassified shapes": 3}),
        ("qupath/histoqc-holed.geojson", {}, {"unclassified shapes": 1}),
        ("qupath/luna-cell_detections.geojson", {}, {"detections": 2}),
        ("qupath/luna-region_annotation_results.geojson", {}, {"detections": 1}),
        ("qupath/wsidicom-multipoint.json", {}, {"points": 1}),
        ("qupath/wsidicom-polyline.json", {}, {"lines": 1}),
        ("qupath/wsidicom-polygon-cell-classified.json", {"Cell": 2, "Nucleus": 2}, {}),
        *(
            (f"qupath/wsidicom-{tool}.json", {}, {"unclassified shapes": 1})
            for tool in ("brush", "ellipse", "rectangle", "wand")
        ),
    ],
)
def test_real_exports(name, shapes, unused):
    facts = tissuefit.info(DATA / "annotations" / name)
    assert (facts["shapes"], facts["unused"]) == (shapes, unused)


@needs_data
def test_real_areas_agree_with_imagescopes_own_and_with_shapelys():
    path = DATA / "annotations" / "aperio" / "histoqc-TCGA-EJ-5518-01Z-00-DX1.xml"
    stated = [float(region.get("Area")) for region in ElementTree.parse(path).iter("Region")]
    expected = {"CaP": stated[0] + stated[1], "Layer 3": stated[2], "Layer 4": stated[3]}
    assert tissuefit.info(path)["classes"] == pytest.approx(expected, rel=2e-3)

    path = DATA / "annotations" / "qupath" / "histoqc-geojson_example.json"
    expected = {
        drawn["properties"]["classification"]["name"]: shapely.geometry.shape(
            drawn["geometry"]
        ).area
        for drawn in json.loads(path.read_text())
    }
    assert tissuefit.info(path)["classes"] == pytest.approx(expected)


def test_a_file_with_nothing_in_it_is_no_error(tmp_path):
    assert tissuefit.info(write_geojson(tmp_path / "a.geojson"))["classes"] == {}
