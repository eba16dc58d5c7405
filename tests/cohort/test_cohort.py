import json
from html.parser import HTMLParser
from urllib.parse import unquote

import numpy as np
import pytest
import tifffile

import tissuefit
from benchmarks.mosaic import write_slide
from tests.helpers import damage_tile, everything_under, read_csv, tissue, write_classes
from tissuefit import SlidesFailedError, TissuefitError
from tissuefit.mapping.ratios import parse_ratio

TABLE = """Slide,Patient,Months,Change,Block,Scanner
large.tif,P1,14.5,-2,A,GT450
small.tif,P1,14.5,-2,B,S360
torn.svs,P1,14.5,-2,,
absent.svs,P2,=1+1,,,
"""


@pytest.fixture(scope="module")
def cohort(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cohort")
    write_slide(folder / "large.tif", tissue("blue", 600, 600), 0.5)
    write_slide(folder / "small.tif", tissue("pink", 200, 200), 0.5)
    (folder / "torn.svs").write_text("not a slide")
    (folder / "cohort.csv").write_text(TABLE)
    with pytest.raises(SlidesFailedError) as failed, pytest.warns(UserWarning, match="2 of 4"):
        model.map_all(folder / "cohort.csv", folder / "maps", ratios="PSR = pink/(blue + pink)")
    assert list(failed.value.finished) == ["large", "small"]
    return folder


def test_a_patients_areas_are_summed_before_they_are_divided(cohort):
    patient = read_csv(cohort / "maps" / "patients.csv")[0]
    assert float(patient["partial_PSR"]) == pytest.approx(0.1)
    assert float(patient["partial_weighted_PSR"]) == pytest.approx(0.1, abs=0.01)
    assert {
        "patient": "P1",
        "status": "slide torn: failed",
        "PSR": "NA",
        "share_pink": "NA",
        "slides_expected": "3",
        "slides_measured": "2",
        "slides_failed": "1",
        "slides_trained_on": "0",
        "tissue_area_mm2": "0.1",
        "area_mm2_pink": "0.01",
        "scanner": "GT450; S360",
        "Months": "14.5",
        "Change": "-2",
        "Block": "A; B",
    }.items() <= patient.items()


def test_a_failure_is_na_and_never_zero(cohort):
    patient = read_csv(cohort / "maps" / "patients.csv")[1]
    assert {patient[key] for key in patient if "area" in key or "share" in key or "PSR" in key} == {
        "NA"
    }
    assert (patient["slides_failed"], patient["Months"]) == ("1", "'=1+1")
    torn = [row for row in read_csv(cohort / "maps" / "areas.csv") if row["slide"] == "torn"]
    given = [[row.pop(column) for column in ("patient", "Months", "Change")] for row in torn]
    assert given == [["P1", "14.5", "-2"]] * 3
    assert [set(list(row.values())[2:]) for row in torn] == [{"NA", "failed"}] * 3
    statuses = {row["slide"]: row["status"] for row in read_csv(cohort / "maps" / "slides.csv")}
    assert statuses == {"absent": "failed", "large": "ok", "small": "ok", "torn": "failed"}


def test_a_repaired_slide_replaces_its_failure_and_keeps_its_patient(model, tmp_path):
    write_slide(tmp_path / "a.tif", tissue("blue", 200, 200), 0.5)
    (tmp_path / "cohort.csv").write_text("path,patient\na.tif,P1\nb.tif,P1\n")
    with pytest.raises(SlidesFailedError), pytest.warns(UserWarning, match=r"b\.tif"):
        model.map_all(tmp_path / "cohort.csv", tmp_path / "maps", ratios=["R=pink/blue"])
    model.map_all(write_slide(tmp_path / "b.tif", tissue("pink", 200, 400), 0.5), tmp_path / "maps")
    [patient] = read_csv(tmp_path / "maps" / "patients.csv")
    assert (patient["slides_expected"], patient["slides_failed"], patient["R"]) == ("2", "0", "2.0")


@pytest.mark.parametrize(
    ("name", "rows", "cause"),
    [
        ("patients.csv", "a.tif,P1", "is also an output"),
        ("cohort.csv", "a.tif,P1\na,P2", "line 3.*already given to the patient P1"),
        ("cohort.csv", "a.tif,P1\nb.tif,p1", "letter case"),
        ("cohort.csv", "a.tif,007\nb.tif,7", "zeros"),
    ],
)
def test_an_ambiguous_or_endangered_table_is_refused(model, tmp_path, name, rows, cause):
    write_slide(tmp_path / "a.tif", tissue("blue", 200, 200), 0.5)
    (tmp_path / name).write_text(f"path,patient\n{rows}\n")
    before = everything_under(tmp_path)
    with pytest.raises(TissuefitError, match=f"{name}.*{cause}"):
        model.map_all(tmp_path / name, tmp_path, overwrite=True)
    assert everything_under(tmp_path) == before


def test_a_corrected_table_or_a_new_scan_replaces_the_old_rows(model, tmp_path):
    table, maps = tmp_path / "cohort.csv", tmp_path / "maps"
    for name in "abc":
        write_slide(tmp_path / f"{name}.tif", tissue("blue", 200, 200, ord(name)), 0.5)
    table.write_text("Slide,PatientID,group,R\na,P1,treated,4\nbb,P2,control,5\nc,P1,treated,4\n")
    with pytest.raises(SlidesFailedError), pytest.warns(UserWarning, match="bb"):
        model.map_all(table, maps)
    table.write_text("Slide,PatientID,group,R\na,P1,treated,9\nb,P2,control,5\n")
    write_slide(tmp_path / "a.tif", tissue("pink", 200, 200), 0.5)
    with pytest.warns(UserWarning, match="no patient: c"):
        model.map_all(table, maps, ratios="R=pink/(pink+blue)", overwrite=True)
    keys = ("patient", "slides_expected", "group", "R", "table_R")
    assert [[row[key] for key in keys] for row in read_csv(maps / "patients.csv")] == [
        ["P1", "1", "treated", "1.0", "9"],
        ["P2", "1", "control", "0.0", "5"],
    ]
    assert [row["slide"] for row in read_csv(maps / "slides.csv")] == ["a", "b", "c"]


def test_a_treatment_group_is_not_taken_for_the_patient(model, slide, tmp_path):
    (tmp_path / "cohort.csv").write_text(f"path,Subject no,group\n{slide},1,treated\n")
    with pytest.raises(TissuefitError, match="'group' or 'Subject no'"):
        model.map_all(tmp_path / "cohort.csv", tmp_path / "maps")


@pytest.mark.parametrize("names", ["status", "patient", "share_blue", "R R", "R weighted_R"])
def test_a_ratio_never_replaces_another_column(names, model, slide, tmp_path):
    ratios = [
        f"{name}=blue/{below}"
        for name, below in zip(names.split(), ["pink", "purple"], strict=False)
    ]
    with pytest.raises(TissuefitError, match=f"already have a column '{names.split()[-1]}'"):
        model.map_all(slide, tmp_path / "maps", ratios=ratios)
    assert not (tmp_path / "maps").exists()


def test_class_names_may_hold_the_signs_of_a_formula():
    ratio = parse_ratio("CD8+ (a/b)/(CD8+ (a/b)+CD8)", ["CD8", "CD8+ (a/b)"])
    assert ratio.of({"CD8": 3, "CD8+ (a/b)": 1}) == 0.25
    assert ratio.of({"CD8": 0, "CD8+ (a/b)": 0}) is None


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_the_page_shows_scanners_failures_and_overlays(cohort):
    page = Page(cohort / "maps" / "cohort.html")
    assert all(words in page.text for words in ("GT450", "S360", "torn failed", "100%"))
    sources = [attributes["src"] for tag, attributes in page.tags if tag == "img"]
    assert sources == ["large/overlay.png", "small/overlay.png"]


def test_names_stay_text_everywhere(tiny_resnet, picture, tmp_path):
    name, stem = '=<script>"é&', "@x #1%20'<b>"
    data = write_classes(tmp_path / "data", names=["blue", "pink"])
    model = tissuefit.fit(data, encoder=tiny_resnet, levels=[56], mpp=0.5, merge={name: "blue"})
    maps = tmp_path / "maps"
    model.map_all(write_slide(tmp_path / f"{stem}.tif", picture, 0.5), maps, probabilities=True)
    page = Page(maps / "cohort.html")
    [image] = [attributes["src"] for tag, attributes in page.tags if tag == "img"]
    assert (maps / unquote(image)).is_file()
    assert name in page.text
    assert "script" not in dict(page.tags)
    assert list(read_csv(maps / "areas.csv")[0].values())[:2] == [f"'{stem}", f"'{name}"]
    assert name in tissuefit.info(maps / stem / "regions.geojson")["classes"]
    with tifffile.TiffFile(maps / stem / "probabilities.ome.tif") as file:
        channels = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]["Pixels"]["Channel"]
    assert [channel["Name"] for channel in channels] == [name, "pink"]


def test_probability_maps_agree_with_the_mask_and_never_outlive_it(model, slide, tmp_path):
    result = model.map(slide, probabilities=True, keep_unfamiliar=True)
    result.save(tmp_path)
    planes, on_tissue = tifffile.imread(tmp_path / "probabilities.ome.tif"), result.mask > 0
    assert np.array_equal(planes[1], result.probability("pink"))
    assert np.abs(planes.sum(0, int) - 255 * on_tissue).max() <= 2
    assert np.mean(planes.argmax(0)[on_tissue] + 1 == result.mask[on_tissue]) > 0.999
    model.map(slide).save(tmp_path, overwrite=True)
    assert not (tmp_path / "probabilities.ome.tif").exists()


@pytest.mark.parametrize("levels", [1, 2])
def test_a_damaged_tile_is_marked_counted_and_left_out(model, picture, tmp_path, levels):
    path = write_slide(tmp_path / "torn.tif", np.tile(picture, (2, 1, 1)), 0.5, levels)
    whole = model.map(path).summary()
    damage_tile(path, 0, 2, 1)
    with pytest.warns(UserWarning, match=r"torn\.tif: 1 damaged tile"):
        summary = model.map_all(path, tmp_path / "maps")["torn"]
    assert summary["damaged_tiles"] == 1
    assert whole["tissue_area_px"] - summary["tissue_area_px"] == pytest.approx(256**2, rel=0.05)
    marked = json.loads((tmp_path / "maps/torn/regions.geojson").read_text())["features"][-1]
    assert marked["properties"]["classification"]["name"] == "Damaged*"
    assert [512, 512] in marked["geometry"]["coordinates"][0]


def test_a_slide_that_is_mostly_damaged_fails(model, tmp_path):
    path = write_slide(tmp_path / "torn.tif", tissue("pink", 512, 512), 0.5, 1)
    for row, column in [(0, 1), (1, 0), (1, 1)]:
        damage_tile(path, 0, row, column)
    with pytest.raises(TissuefitError, match=r"torn\.tif: more of it is damaged"):
        model.map(path)


def test_pen_is_left_out_unless_asked_for(model, picture, tmp_path):
    marked = picture.copy()
    marked[50:200, 100:1200] = 30, 140, 80
    path = write_slide(tmp_path / "pen.tif", marked, 0.5)
    plain, kept = (model.map(path, keep_ink=keep).summary() for keep in (False, True))
    assert plain["tissue_area_px"] == pytest.approx(800 * 600, rel=0.03)
    assert plain["ink_area_px"] == pytest.approx(150 * 1100, rel=0.1)
    assert kept["tissue_area_px"] > 800 * 600 + 150 * 1100


@pytest.mark.parametrize("deleted", ["nothing", "file", "folder"])
def test_an_unlisted_slide_in_a_folder_of_its_own_fails_only_if_it_was_deleted(
    model, tmp_path, deleted
):
    table, maps = tmp_path / "cohort.csv", tmp_path / "maps"
    for name in "ab":
        (folder := tmp_path / name / "scans").mkdir(parents=True)
        write_slide(folder / f"{name}.tif", tissue("blue", 200, 200, ord(name)), 0.5)
    table.write_text("slide,patient\na/scans/a.tif,P1\nb/scans/b.tif,P2\n")
    model.map_all(table, maps)
    table.write_text("slide,patient\na/scans/a.tif,P1\n")
    if deleted != "nothing":
        (folder / "b.tif").unlink()
    if deleted == "folder":
        folder.rmdir()
    with pytest.warns(UserWarning, match="no longer"):
        model.map_all(table, maps)
    statuses = [row["status"] for row in read_csv(maps / "slides.csv")]
    assert statuses == ["ok", "ok" if deleted == "nothing" else "failed"]
