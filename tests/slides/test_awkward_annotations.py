"""Annotations and region masks as other programs really save them."""

import json
import shutil

import cv2
import numpy as np
import pytest
import shapely
import tifffile
from PIL import Image

import tissuefit
from tests.helpers import DRAWN, feature, read_csv, write_geojson
from tissuefit import TissuefitError
from tissuefit.data.labelled import LabelSelection, read_labelled
from tissuefit.slides.annotations import files

SQUARE, BESIDE = shapely.box(0, 0, 100, 100), shapely.box(200, 0, 300, 50)
NDPA = (
    "<annotations><ndpviewstate id='1'><annotation type='freehand'/></ndpviewstate></annotations>"
)
HISTOMICS = json.dumps({"annotation": {"elements": [{"type": "polyline", "points": [[0, 0, 0]]}]}})


def classes_in(path, *shapes):
    return tissuefit.info(write_geojson(path / "a.geojson", *shapes))["classes"]


def test_a_derived_class_keeps_its_parent(tmp_path):
    shapes = [
        feature(None, area, classification={"name": "Positive", "parentClass": {"name": parent}})
        for parent, area in {"Tumor": SQUARE, "Stroma": BESIDE}.items()
    ]
    assert classes_in(tmp_path, *shapes) == {"Stroma: Positive": 5000, "Tumor: Positive": 10_000}


@pytest.mark.parametrize("geometry", [{"geometry": {}}, {"geometry": None}, {}])
def test_the_root_is_skipped_but_not_its_children(tmp_path, geometry):
    properties = {"objectType": "root", "childObjects": [feature("Stroma", BESIDE)]}
    root = {"type": "Feature", "properties": properties, **geometry}
    assert classes_in(tmp_path, ("Tumor", SQUARE), root) == {"Stroma": 5000, "Tumor": 10_000}


@pytest.mark.parametrize("as_text", [str, json.dumps])
def test_a_classification_that_was_saved_as_text_is_read(tmp_path, as_text):
    shapes = [
        feature(None, area, classification=as_text({"name": name, "color": [200, 0, 0]}))
        for name, area in {"Tumor": SQUARE, "Ignore*": BESIDE}.items()
    ]
    assert classes_in(tmp_path, *shapes) == {"Tumor": 10_000}


def test_camelyons_two_groups_are_one_class(slide, tmp_path):
    shapes = "".join(
        f'<Annotation Type="Polygon" PartOfGroup="_{number}"><Coordinates>'
        + "".join(f'<Coordinate X="{x}" Y="{y}"/>' for x, y in area.exterior.coords)
        + "</Coordinates></Annotation>"
        for number, (_, area) in enumerate(DRAWN)
    )
    (tmp_path / "a.xml").write_text(f"<ASAP_Annotations>{shapes}</ASAP_Annotations>")
    with pytest.raises(TissuefitError, match=r"only the class 'Tumor'\. Give at least two"):
        tissuefit.fit([slide, tmp_path / "a.xml"])


def test_a_halo_outline_whose_ends_do_not_meet_is_a_line(tmp_path):
    ring = [(0, 0), (100, 0), (100, 100), (0, 100), (0, 0)]
    regions = "".join(
        '<Region Type="Polygon"><Vertices>'
        + "".join(f'<V X="{x + 200 * count}" Y="{y}"/>' for x, y in ring[:count])
        + "</Vertices></Region>"
        for count in (3, 4, 5)
    )
    path = tmp_path / "a.annotations"
    path.write_text(f'<Annotations><Annotation Name="Margin">{regions}</Annotation></Annotations>')
    found = tissuefit.info(path)
    assert (found["classes"], found["unused"]) == ({"Margin": 10_000}, {"lines": 2})


def test_a_barcode_names_a_slide_only_if_no_other_has_it(slide, tmp_path):
    (slides := tmp_path / "gdc").mkdir()
    for name in ("0001-01Z-00-DX1.aaaa-1111", "0001-01Z-00-DX10.bbbb-2222"):
        shutil.copy(slide, slides / f"TCGA-AA-{name}.tif")
    file = write_geojson(tmp_path / "drawn/TCGA-AA-0001-01Z-00-DX1.geojson", *DRAWN)
    with pytest.warns(UserWarning, match="No annotation file.*DX10"):
        [paired] = read_labelled([slides, file.parent], LabelSelection()).slides
    assert "aaaa" in paired.scan.source.name
    file.rename(file.with_name("TCGA-AA-0001.geojson"))
    with pytest.raises(TissuefitError, match="could belong to"):
        read_labelled([slides, file.parent], LabelSelection())


@pytest.mark.parametrize(
    ("name", "text", "program"),
    [("a.tif.ndpa", NDPA, "NDP.view"), ("a.json", HISTOMICS, "HistomicsUI")],
)
def test_a_format_that_is_not_read_is_named(model, slide, tmp_path, name, text, program):
    shutil.copy(slide, tmp_path / "a.tif")
    (tmp_path / name).write_text(text)
    for attempt in (
        lambda: tissuefit.fit(tmp_path),
        lambda: tissuefit.fit(tmp_path / "a.tif"),
        lambda: tissuefit.info(tmp_path / name),
        lambda: model.map(tmp_path / "a.tif", regions=tmp_path / name),
    ):
        with pytest.raises(TissuefitError, match=f"{name}: holds {program} annotations"):
            attempt()


def test_shapes_on_several_planes_are_refused(tmp_path):
    upper = feature("Stroma", BESIDE)
    upper["geometry"] = {**upper["geometry"], "plane": {"c": -1, "z": 2, "t": 0}}
    assert classes_in(tmp_path, upper) == {"Stroma": 5000}
    with pytest.raises(TissuefitError, match="2 focal planes"):
        classes_in(tmp_path, upper, ("Tumor", SQUARE))


def test_aperio_regions_on_several_planes_are_refused(tmp_path):
    regions = "".join(f'<Region><Vertex X="0" Y="0" Z="{z}"/></Region>' for z in (0, 3))
    (tmp_path / "a.xml").write_text(f"<Annotations>{regions}</Annotations>")
    with pytest.raises(TissuefitError, match="2 focal planes"):
        tissuefit.info(tmp_path / "a.xml")


def test_a_missing_core_is_na(model, slide, tmp_path):
    cores = [
        feature(None, area, objectType="tmaCore", name=name, isMissing=name == "pink")
        for name, area in DRAWN
    ]
    model.map_all(slide, tmp_path / "maps", regions=write_geojson(tmp_path / "a.geojson", *cores))
    rows = read_csv(tmp_path / "maps/region_areas.csv")
    areas = {row["region"]: row["area_px"] for row in rows if row["class"] == row["region"]}
    assert areas["pink"] == "NA"
    assert float(areas["blue"]) == pytest.approx(500 * 600, rel=0.05)


def test_too_many_shapes_are_refused_before_they_are_parsed(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_SHAPES", 2)
    monkeypatch.setattr(files, "read_geojson", lambda *_: pytest.fail("parsed"))
    with pytest.raises(TissuefitError, match="over 2 shapes"):
        classes_in(tmp_path, *[("Tumor", SQUARE)] * 3)


def write_jpeg_tiff(path, mask):
    tifffile.imwrite(path, mask, tile=(256, 256), compression="jpeg", metadata=None)


def write_smoothed(path, mask):
    Image.fromarray(cv2.resize(mask, (371, 314), interpolation=cv2.INTER_AREA)).save(path)


def write_red_jpeg(path, mask):
    Image.fromarray(mask[..., None] * np.uint8([1, 0, 0])).save(path, "JPEG")


@pytest.mark.parametrize("write", [write_jpeg_tiff, write_smoothed, write_red_jpeg])
def test_a_lossy_mask_is_one_region_or_is_refused(model, slide, tmp_path, write):
    mask = np.zeros((1100, 1300), np.uint8)
    mask[303:803, 301:701] = 255
    write(tmp_path / "mask.tif", mask)
    [region] = model.map(slide, regions=tmp_path / "mask.tif").summary()["regions"].values()
    assert region["tissue_area_px"] == pytest.approx(500 * 400, rel=0.03)
    mask[303:803, 801:1001] = 170
    write(tmp_path / "mask.tif", mask)
    with pytest.raises(TissuefitError, match=r"mask\.tif.*smoothed or compressed"):
        model.map(slide, regions=tmp_path / "mask.tif")
