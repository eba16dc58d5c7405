"""A whole study in the page: many slides, where to label next, maps, tables and their review."""

import re
import shutil

import numpy as np
import pytest
import skimage.data
from PIL import Image

import tissuefit
from benchmarks.browser import add_class, brush, let_go, studio, wait_for
from benchmarks.masked_sets import glands, map_of
from benchmarks.mosaic import write_slide
from benchmarks.scripted import stroke_over
from tests.helpers import DRAWN, everything_under, needs_data, read_csv, tissue, write_geojson
from tests.studio_helpers import brush_two, drawn_areas, expect, open_page, painted
from tissuefit.common.colours import class_colours


@pytest.fixture
def slides(slide, picture, tmp_path):
    """A slide of the two known tissues, and one of a striped tissue that is unlike them."""
    (folder := tmp_path / "slides").mkdir()
    shutil.copy(slide, folder / "a.tif")
    strange = picture.copy()
    strange[270:870, 250:1050] = (
        tissue("purple", 600, 800) // np.uint8(1 + np.arange(800) // 6 % 2)[:, None]
    )
    write_slide(folder / "b.tif", strange, 0.5, 2, "zlib")
    return folder


def test_every_bad_file_is_named_and_the_rest_go_on(screen, launch, slides):
    for name in ("c.svs", "d.tif"):
        (slides / name).write_bytes(b"not a slide")
    write_geojson(slides / "nobody.geojson", *DRAWN)
    annotations = write_geojson(slides / "a.geojson", *DRAWN)
    (slides / "b.geojson").write_bytes(annotations.read_bytes()[:200])
    with launch(slides) as (address, _):
        page = open_page(screen, address, "Settled")
        expect(page.locator("#slides .name")).to_have_text(["a", "b", "c.svs", "d.tif"])
        expect(page.locator("#slides .state")).to_contain_text(["Labelled", "", "Failed", "Failed"])
        assert page.locator("#slides img").first.evaluate("image => image.naturalWidth") > 100
        notices = page.locator("#notices li")
        expect(notices).to_contain_text(["nobody.geojson: no slide", "b.geojson: cannot be read"])
        write_geojson(annotations, DRAWN[0])
        expect(notices.last).to_contain_text("a.geojson has changed")


def test_labelling_follows_the_advice_and_ends_in_tables(screen, launch, slides, tmp_path):
    (slides / "broken.tif").write_bytes(b"not a slide")
    (tmp_path / "t.csv").write_text(
        "slide,patient\nslides/a.tif,P1\nslides/b.tif,P2\nslides/broken.tif,P3"
    )
    with launch(tmp_path / "t.csv") as (address, _):
        page = open_page(screen, address)
        brush_two(page)
        for key, x in {"1": 300, "2": 1000}.items():
            page.keyboard.press(key)
            brush(page, (x, 350), (x, 800))
            let_go(page)
        wait_for(page, "Settled")
        expect(page.locator("#slides .state").nth(1)).to_have_text(re.compile(r"\d+% unfamiliar"))
        page.keyboard.press("n")
        expect(page.locator("#advice")).to_contain_text("unlike any")
        expect(page.locator("#slides [aria-current=true] .name")).to_have_text("b")
        expect(page.locator("#unfamiliar output")).to_have_text(re.compile(r"mm² · \d+%"))
        for _ in range(20):
            with page.expect_response("**/places?*"):
                page.keyboard.press("n")
            page.wait_for_timeout(300)
            if "No other place is in doubt" in page.inner_text("#advice"):
                break
        else:
            pytest.fail("The places never ran out.")

        page.click("#map-all")
        expect(page.locator("#results-folder")).to_contain_text("3 of 3 slides")
        expect(page.locator("#job")).to_be_hidden()
        page.fill("#ratio", "R=pink/(pink+nothing)")
        page.press("#ratio", "Enter")
        expect(page.locator("#results-error")).to_contain_text("classes are blue, pink")
        page.fill("#ratio", "R=pink/(pink+blue)")
        page.press("#ratio", "Enter")
        expect(page.locator("#results-table th").nth(3)).to_have_text("R")
        cells = [
            row.locator("td").all_inner_texts() for row in page.locator("#results-table tr").all()
        ]
        with page.expect_download() as download:
            page.click("#downloads >> text=patients.csv")
        first, second, third = read_csv(download.value.path())
        assert (first["patient"], float(first["R"])) == ("P1", pytest.approx(3 / 8, abs=0.08))
        assert cells[1][3] == f"{float(first['R']):.3f}"
        assert (second["R"], cells[2][3], cells[2][2]) == ("NA", "NA", "mostly unfamiliar")
        assert (third["R"], cells[3][2]) == ("NA", "failed")

        with page.expect_response("**/0/overlay/result?*"):
            page.click("#results-table button >> text=a")
        page.wait_for_timeout(1000)
        assert painted(page, (680, 450)) == class_colours(1)[0]


def test_a_folder_that_map_wrote_is_reviewed_and_corrected(screen, slides, model_file, tmp_path):
    model = tissuefit.load(shutil.copy(model_file, tmp_path / "mine.tfit"))
    model.map_all(slides, tmp_path / "maps", ratios=["R=pink/(pink+blue)"])
    before = everything_under(tmp_path / "maps")
    with studio("maps", cwd=tmp_path) as (address, _):
        page = open_page(screen, address, "Settled")
        expect(page.locator("#results-table th").nth(2)).to_have_text("R")
        expect(page.locator("#results-outdated")).to_be_hidden()
        page.click("#close-results")
        assert painted(page, (500, 500)) == class_colours(1)[0]
        own_figure = page.inner_text("#accuracy")
        for x in (400, 600):
            brush(page, (x, 400), (x, 700))
            let_go(page)
        wait_for(page, "Settled")
        expect(page.locator("#expected")).to_contain_text("has not been tested since")
        assert page.inner_text("#accuracy") == own_figure != ""
        page.click("#show-results")
        expect(page.locator("#results-outdated")).to_be_visible()
        page.click("#map-all")
        expect(page.locator("#results-folder")).to_contain_text(re.compile("2 of 2.*labels.maps-"))
    assert everything_under(tmp_path / "maps") == before


@needs_data
def test_the_default_follows_real_glands_and_an_immunostain_stays_unfamiliar(screen, tmp_path):
    data = glands()
    sections = [data.train[0], next(s for s in data.train if s.patient != data.train[0].patient)]
    (slides := tmp_path / "slides").mkdir()
    for name, section in zip("ab", sections, strict=True):
        shutil.copy(section.image, slides / f"{name}.jpg")
    Image.fromarray(skimage.data.immunohistochemistry()).save(slides / "c.png")

    def draw(page, section, strokes):
        truth = section.truth()
        for number in (0, 1):
            page.keyboard.press(str(number + 1))
            left = truth == number
            for _ in range(strokes):
                start, end = stroke_over(left, truth == number, number, 8, 160).points
                brush(page, start, end)
                let_go(page, redrawn=False)
                x, y = np.mean([start, end], 0).astype(int)
                left[max(y - 90, 0) : y + 90, max(x - 90, 0) : x + 90] = False

    with studio(slides, "--mpp", data.mpp, cwd=tmp_path) as (address, _):
        page = open_page(screen, address)
        for name in data.classes:
            add_class(page, name)
        page.fill("#size", "6")
        draw(page, sections[0], 4)
        page.click("#slides button >> nth=1")
        expect(page.locator("#slides [aria-current=true] .name")).to_have_text("b")
        draw(page, sections[1], 1)
        page.click("#slides button >> nth=0")
        expect(page.locator("#slides [aria-current=true] .name")).to_have_text("a")
        wait_for(page, "Settled")
        share = int(re.search(r"(\d+)%", page.locator("#classes output").last.inner_text())[1])
        expect(page.locator("#slides .bad .name")).to_have_text(["c"])

        page.click("#map-all")
        page.click("#cancel")
        expect(page.locator("#job")).to_be_hidden()
        assert not list((tmp_path / "tissuefit-labels").glob("maps-*"))
        page.click("#save")
        expect(page.locator("#saved")).to_contain_text("Saved", timeout=600_000)
    model = tissuefit.load(tmp_path / "tissuefit-labels" / "model.tfit")
    in_table = model.map(slides / "a.jpg", mpp=data.mpp).areas["Gland"]["partial_share"]
    assert share == pytest.approx(100 * in_table, abs=1)
    found, truth = map_of(model, slides / "a.jpg", data) == 1, sections[0].truth() == 1
    assert np.sum(found & truth) / np.sum(found | truth) > 0.75
    assert model.map(slides / "c.png", mpp=data.mpp).summary()["mostly_unfamiliar"]


def test_a_stroke_stays_on_its_slide_when_undo_opens_another(screen, launch, slides, tmp_path):
    with launch(slides) as (address, _):
        page = open_page(screen, address)
        add_class(page, "blue")
        brush(page, (300, 300), (400, 400))
        let_go(page, redrawn=False)
        page.click("#slides button >> nth=1")
        expect(page.locator("#slides [aria-current=true] .name")).to_have_text("b")
        brush(page, (500, 500), (600, 600))
        with page.expect_response("**/1/strokes?*"):
            page.keyboard.press("Control+z")
        page.mouse.up()
    assert (drawn_areas(tmp_path, "a"), list(drawn_areas(tmp_path, "b"))) == ({}, ["blue"])
