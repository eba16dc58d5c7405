"""Measuring the maps that a model really made, and the files that come with the tables."""

import json
import shutil

import numpy as np
import pytest
import shapely
import tifffile

import tissuefit
from benchmarks.browser import CHROMIUM, laptop
from benchmarks.mosaic import write_slide
from tests.helpers import damage_tile, everything_under, python, read_csv, tissue, write_geojson
from tissuefit import SlidesFailedError, TissuefitError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

RATIO = "PSR=pink/(blue+pink)"
TABLE = "slide,patient,Months\na.tif,P1,14\nb.tif,P1,14\nc.tif,P2,3\nlost.tif,P3,=1"


def map_cohort(model, study, name, **options):
    with pytest.raises(SlidesFailedError):
        model.map_all(study / "cohort.csv", study / name, **options)
    return study / name


@pytest.fixture(scope="module")
def study(model, picture, tmp_path_factory):
    """Slide a has unfamiliar tissue and a damaged tile, and b is mostly pink."""
    folder = tmp_path_factory.mktemp("study")
    strange, pink = picture.copy(), picture.copy()
    strange[700:870, 250:450] //= 3
    pink[270:870, 450:750] = tissue("pink", 600, 300)
    for name, pixels in zip("abc", (strange, pink, picture), strict=True):
        write_slide(folder / f"{name}.tif", pixels, 0.5, 1, "zlib")
        regions = ("left", shapely.box(200, 200, 600, 900)), ("top", shapely.box(0, 0, 1300, 500))
        write_geojson(folder / f"{name}.geojson", *regions)
    damage_tile(folder / "a.tif", 0, 3, 4)
    (folder / "cohort.csv").write_text(TABLE)
    map_cohort(model, folder, "maps")
    return folder


def tables(folder):
    return {file.name: file.read_text() for file in folder.glob("*.csv") if file.stem != "shapes"}


@pytest.mark.parametrize("options", [{}, {"within": "blue", "margin": 20, "ratios": RATIO}])
def test_the_tables_are_those_that_map_writes(options, model, study, tmp_path):
    direct = map_cohort(model, study, tmp_path / "direct", **options)
    before = everything_under(study / "maps")
    tissuefit.measure(study / "maps", tmp_path / "asked", **options)
    tissuefit.measure(direct, tmp_path / "inherited", within=options.get("within"))
    assert tables(tmp_path / "asked") == tables(direct) == tables(tmp_path / "inherited")
    assert everything_under(study / "maps") == before
    first = read_csv(direct / "slides.csv")[0]
    assert float(first["unfamiliar_area_mm2"]) > 0 < int(first["damaged_tiles"])
    tissuefit.measure(direct, tmp_path / "plain", within="", ratios="blue/pink")
    assert not (tmp_path / "plain" / "region_areas.csv").exists()


def test_new_regions_are_measured_unless_they_were_not_mapped(model, study, tmp_path):
    direct = map_cohort(model, study, tmp_path / "direct", regions=study)
    found = tissuefit.measure(study / "maps", regions=study).to_frame("region_areas")
    expected = tissuefit.measure(direct).to_frame("region_areas")
    assert found["region"].tolist()[:6] == ["left"] * 3 + ["top"] * 3
    assert found["area_mm2"].tolist() == pytest.approx(expected["area_mm2"], abs=5e-4, nan_ok=True)
    wider = write_geojson(tmp_path / "c.geojson", ("all", shapely.box(0, 0, 1300, 1100)))
    with pytest.raises(TissuefitError, match="'all' reaches outside them"):
        tissuefit.measure(direct, regions=wider)


def test_every_table_has_the_patient_the_users_columns_and_the_ratios(study, tmp_path):
    (points := tmp_path / "p.csv").write_text("slide,x,y\nc,800,400\nlost,1,1")
    options = {"regions": study, "bands": "blue:-50,0,50", "points": points, "ratios": RATIO}
    measured = tissuefit.measure(study / "maps", tmp_path / "out", **options)
    assert len(measured.tables) == 8
    for name in measured.tables:
        rows = read_csv(tmp_path / "out" / f"{name}.csv")
        assert {"patient", "Months", "PSR", "partial_PSR", "status"} <= rows[0].keys()
        assert [rows[-1][key] for key in ("patient", "Months", "PSR")] == ["P3", "'=1", "NA"]
    by_slide = measured.to_frame("bands").query("patient == 'P1' and `class` == 'pink'")
    by_patient = measured.to_frame("patient_bands").query("patient == 'P1'")
    summed = by_slide.groupby("from_um")["area_mm2"].sum()
    assert by_patient["area_mm2_pink"].tolist() == pytest.approx(summed.tolist())


def test_a_slide_with_oblong_pixels_has_bands_in_microns(model, tmp_path):
    """Blue lies above pink, on a slide whose pixels are half as high as they are wide."""
    pixels = np.vstack([tissue(name, 500, 600).repeat(2, 0) for name in ("blue", "pink")])
    scale = {"resolution": (2e4, 4e4), "resolutionunit": "centimeter"}
    tifffile.imwrite(tmp_path / "s.tif", pixels, tile=(256, 256), metadata=None, **scale)
    model.map(tmp_path / "s.tif", keep_unfamiliar=True).save(tmp_path / "s")
    bands = tissuefit.measure(tmp_path / "s", bands="blue:-150,-50,0").to_frame("bands")
    assert bands.groupby("from_um")["area_mm2"].sum().tolist() == pytest.approx([0.03, 0.015], 0.02)


def test_exported_regions_carry_their_areas(study):
    features = json.loads((study / "maps/c/regions.geojson").read_text())["features"]
    blue = [
        f["properties"] for f in features if f["properties"]["classification"]["name"] == "blue"
    ]
    area = sum(properties["measurements"]["Mapped area µm^2"] for properties in blue)
    assert area == pytest.approx(250 * 300, rel=0.05)


def test_the_methods_come_from_the_maps_own_record(model, study):
    text = tissuefit.measure(study / "maps", ratios=RATIO, bands="blue:-50,0").methods
    for phrase in (
        f"blue, pink and purple with tissuefit {tissuefit.__version__}",
        f"(model {model.info()['id']})",
        "trained on 36 labelled patches",
        "0.5 µm per pixel",
        f"{model.expected.accuracy:.1%} of patches",
        "may share patients",
        "3 slides, and 1 more could not be mapped",
        "1 unreadable tile were excluded",
        "PSR was the area of pink, divided by that of blue and pink",
        "between -50 and 0 µm from the border of blue",
        "- He et al.",
    ):
        assert phrase in text
    assert (study / "maps/methods.txt").read_text("utf-8")[:300] == text[:300]


@pytest.mark.skipif(not CHROMIUM, reason="chromium is not on the PATH")
def test_the_page_shows_ratios_by_patient_and_sorts_slides_by_them(study, tmp_path):
    measured = tissuefit.measure(study / "maps", tmp_path / "out", ratios=RATIO)
    with laptop() as screen:
        page = screen.new_page()
        page.goto((tmp_path / "out/cohort.html").as_uri())

        def slides_from_the_top():
            rows = page.locator(".slides tbody th").all()
            return [
                row.inner_text().split()[0]
                for row in sorted(rows, key=lambda r: r.bounding_box()["y"])
            ]

        assert slides_from_the_top() == ["a", "b", "c", "lost"]
        page.get_by_label("PSR, highest first").check()
        by_ratio = measured.to_frame().sort_values("PSR", ascending=False, kind="stable")
        assert slides_from_the_top() == by_ratio["slide"].tolist()
        assert slides_from_the_top()[0] == "b"
        ratio = measured.to_frame("patients")["PSR"][1]
        assert f"{ratio:.3f}" in page.get_by_role("row", name="P2 1 of 1").inner_text()


def test_earlier_results_are_replaced_only_on_request_and_maps_never(study, tmp_path):
    out = tmp_path / "out"
    tissuefit.measure(study / "maps", out, bands="blue:0,50")
    (out / "notes.txt").write_text("mine")
    (out / "patient_bands.csv").write_text("edited")
    with pytest.raises(TissuefitError, match="already exists"):
        tissuefit.measure(study / "maps", out)
    tissuefit.measure(study / "maps", out, overwrite=True)
    assert [file.name for file in out.rglob("*bands*")] == ["patient_bands.csv"]
    assert (out / "notes.txt").read_text() == "mine"
    for folder in (study / "maps", study / "maps" / "a"):
        with pytest.raises(TissuefitError, match="holds maps"):
            tissuefit.measure(study / "maps", folder, overwrite=True)


def test_a_map_that_cannot_be_measured_says_what_to_do(study, tmp_path):
    copy = shutil.copytree(study / "maps" / "c", tmp_path / "c")
    (copy / "layers.npz").write_bytes((copy / "layers.npz").read_bytes()[:500])
    with pytest.raises(TissuefitError, match=r"layers\.npz: cannot be read.*Map the slide again"):
        tissuefit.measure(copy)
    (copy / "layers.npz").unlink()
    with pytest.raises(TissuefitError, match="Run map again"):
        tissuefit.measure(copy)
    with pytest.raises(TissuefitError, match="holds no finished map"):
        tissuefit.measure(study)


def test_the_command_needs_no_encoder_and_takes_tma_without_a_layout(study, tmp_path):
    command = "-X", "importtime", "-m", "tissuefit", "measure", study / "maps"
    result = python(*command, "-o", tmp_path / "out", "--bands", "blue:-50,0,50")
    assert result.returncode == 0
    assert "bands.csv" in result.stdout
    assert not any(name in result.stderr for name in ("torch", "openvino", "sklearn"))
    result = python(*command[2:], "--tma", "-o", tmp_path / "other")
    assert result.returncode == 1
    assert result.stderr.startswith("Error: a.tif: no grid of cores was found.")
