"""Wherever a person reads a map's shares, they are those of the map as it is drawn."""

import re

import numpy as np
import pytest
from PIL import Image, ImageDraw

from tests.cohort.test_cohort import Page
from tests.helpers import read_csv
from tissuefit.cli import printing
from tissuefit.cohort.report import render_cohort_page
from tissuefit.cohort.slides import CohortEntry, CohortSlide
from tissuefit.cohort.tables import CohortTables
from tissuefit.mapping import overlay
from tissuefit.mapping.summary import ClassAreas, MapSummary

PLAIN = ["70.0%", "20.0%", "10.0%"]


@pytest.fixture(scope="module")
def mapped(model, slide, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shown")
    return folder, model.map_all(slide, folder, ratios="R=pink/blue")


@pytest.fixture
def summary(mapped):
    """A map whose weighted figures are far from its plain ones."""
    summary = MapSummary.from_json(mapped[1]["two"])
    summary.areas.unfamiliar_share = None
    summary.areas.classes = {
        name: ClassAreas(share, share, weighted, weighted, partial_share=share)
        for name, share, weighted in [
            ("blue", 0.7, 0.22),
            ("pink", 0.2, 0.45),
            ("purple", 0.1, 0.33),
        ]
    }
    return summary


def page_of(model, summary):
    slides = [CohortSlide("two", CohortEntry("two.tif"), summary)]
    tables = CohortTables(slides, model.classes, "mm2", ())
    return render_cohort_page(tables, model._classifier.describe())


def percentages(text):
    return re.findall(r"[\d.]+%", text)


def bars(page):
    return re.findall(r'title="\w+: ([\d.]+%)"', page)


@pytest.fixture
def legend_text(monkeypatch):
    def legend_text(summary):
        written = []
        monkeypatch.setattr(
            ImageDraw.ImageDraw, "text", lambda _, __, text, *rest, **named: written.append(text)
        )
        overlay._panel(summary, dict.fromkeys(summary.areas.classes, (0, 0, 0)), 1)
        return " ".join(written)

    return legend_text


def test_the_bars_legend_and_command_give_the_plain_shares(
    model, summary, legend_text, tmp_path, capsys
):
    printing.mapped(tmp_path, {"two": summary.to_json()})
    assert percentages(capsys.readouterr().out) == PLAIN
    assert percentages(legend_text(summary)) == PLAIN
    assert bars(page_of(model, summary)) == PLAIN


def test_withholding_only_a_weighted_share_hides_no_plain_one(model, summary, legend_text):
    summary.areas.status = "unfamiliar tissue"
    summary.areas.classes["blue"].weighted_share = None
    assert bars(page_of(model, summary)) == PLAIN
    assert "NA" not in legend_text(summary)
    summary.areas.classes["blue"].share = None
    assert bars(page_of(model, summary)) == []
    assert "NA: unfamiliar" in legend_text(summary)


def test_jupyter_shows_no_weighted_figure_but_the_tables_keep_them(model, slide, mapped):
    folder, maps = mapped
    for result in (maps, model.map(slide)):
        table = result._repr_html_().partition("<table")[2]
        assert "share" in table
        assert "weighted" not in table
    for columns in (maps.to_frame().columns, read_csv(folder / "slides.csv")[0]):
        assert {"weighted_R", "partial_weighted_R", "weighted_share_blue"} <= set(columns)


def test_the_page_leaves_out_what_no_slide_has(model, summary):
    page = page_of(model, summary)
    assert "Tissue, mm²" in page
    assert not re.search("Unfamiliar|By scanner|>NA<", page)
    assert not re.search("Tissue, mm²|<h2>Maps|>NA<", page_of(model, None))


def test_a_slides_remarks_are_set_apart(model, summary, tmp_path):
    summary.slide.trained_on, summary.slide.damaged_tiles = True, 2
    (tmp_path / "page.html").write_text(page_of(model, summary), encoding="utf-8")
    assert "two trained on damaged tiles: 2" in Page(tmp_path / "page.html").text


def test_the_legends_zero_has_no_slash_to_make_it_an_eight():
    picture = Image.new("L", (40, 40))
    ImageDraw.Draw(picture).text((5, 0), "0", 255, overlay.legend_font())
    zero = np.asarray(picture.crop(picture.getbbox()))
    assert zero[len(zero) // 2, zero.shape[1] // 2] == 0
