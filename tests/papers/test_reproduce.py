"""Every protocol, on synthetic data with a tiny network in the place of each paper's."""

import pytest

import tissuefit
from tests.cohort.test_cohort import Page
from tests.helpers import COLOURS, read_csv, save, tissue, write_classes
from tissuefit import TissuefitError
from tissuefit.common.errors import WeightsError
from tissuefit.features import weights
from tissuefit.papers import pdbl
from tissuefit.papers.study import published_cells

pytestmark = pytest.mark.usefixtures("few_synthetic_patches")

SUBTYPES = ["B_A", "B_F", "B_PT", "B_TA", "M_DC", "M_LC", "M_MC", "M_PC"]


def ran(result, **where):
    return [
        row for row in result.results if row["status"] == "run" and where.items() <= row.items()
    ]


def reasons(result):
    return {row["status"] for row in result.results} - {"run"}


@pytest.fixture
def reproduce(tiny_resnet, tmp_path):
    def reproduce(paper, tables, network="resnet50", **options):
        options = {"encoders": {network: tiny_resnet}, "device": "torch-cpu"} | options
        return tissuefit.reproduce(paper, tables, data=tmp_path, **options)

    return reproduce


def test_the_published_figures_are_the_papers():
    figures = {
        cell[:-1]: cell.published
        for paper in ("pdbl", "breakhis")
        for cell in published_cells(paper)
    }
    assert figures["III", "resnet50", "Baseline+PDBL", "LC25000", "1%"]["accuracy"] == 0.9463
    assert figures["8", "vgg16", "svm:C=1", "40X", "balanced, augmented"]["accuracy"] == 0.9397
    assert sum(found["images"] for key, found in figures.items() if key[0] == "1") == 7909


def test_pdbl_tables_ii_to_v(reproduce, tmp_path, monkeypatch):
    monkeypatch.setitem(pdbl._SIZES, "LC25000", (1200, 600))
    write_classes(tmp_path / "LC25000", 10)
    result = reproduce("pdbl", ["II", "3", "table iv", "V"], folds=2, epochs=1)
    assert {(row["table"], row["setting"]) for row in ran(result)} == {
        (t, "1%") for t in ("II", "III", "IV", "V")
    }
    [row] = ran(result, table="III", variant="Baseline*+PDBL", metric="accuracy")
    assert (row["published"], row["ours"], row["our_weights"], row["our_epochs"]) == (
        0.96489,
        1,
        "resnet",
        1,
    )
    assert row["our_data"] == "LC25000 subset of 30: 12 train and 18 test, by image, 2 draws"
    assert reasons(result) >= {
        "not run: NCT-CRC-HE-100K is not in the data folder",
        "not run: it needs 30 training images, and this subset has 18",
        "not run: not among the encoders that were chosen",
    }
    assert "not run: it trains a network: pass `epochs`" in reasons(reproduce("pdbl", "III"))


def test_pdbl_adaptation_timing_and_figure(reproduce, train, unseen, slide, tmp_path):
    options = {"source": train, "target": unseen, "slide": slide, "mpp": 0.5}
    result = reproduce("pdbl", "VI", epochs=1, **options)
    assert len(ran(result, model="resnet50")) == 11 * 2
    assert {row["ours"] for row in ran(result, variant="Baseline*+PDBL†")} == {1}
    timed = ran(reproduce("pdbl", "VII", "resnet34", epochs=1, **options))
    assert [row["ours"] > 0 for row in timed] == [True] * 4
    reproduce("pdbl", "figure", **options).save(tmp_path / "out")
    assert (tmp_path / "out" / "figure-5.png").stat().st_size > 10_000


def test_breakhis_is_run_by_image_and_by_patient(reproduce, tmp_path):
    for index, subtype in enumerate(SUBTYPES):
        for n in range(10):
            name = f"SOB_{subtype}-14-{index}{n // 5}-100-{n}.png"
            save(
                tmp_path / "breakhis" / name,
                tissue(list(COLOURS)[(index + n // 5) % 3], seed=10 * index + n)
                // (1 + index // 3),
            )
    result = reproduce("breakhis", ["1", "9", "3", "10"], "vgg16", folds=1, epochs=1)
    result.save(tmp_path / "out")
    assert [row["ours"] for row in ran(result, table="1")] == [10] * 8
    [forest] = ran(result, table="9", variant="rf:trees=4000")
    assert forest["ours"] > forest["ours_by_patient"] + 0.2
    assert [row["our_weights"] for row in ran(result, table="3")] == ["random"] * 2
    assert len(ran(result, table="10", metric="weighted_f1")) == 2
    assert len(read_csv(tmp_path / "out" / "results.csv")) == len(result.results)
    assert "no image at magnification='40X'" in Page(tmp_path / "out" / "report.html").text
    assert "Published" in Page(tmp_path / "out" / "report.html").text
    result = reproduce("breakhis", "10", "vgg16", folds=1, balance=False)
    result.save(tmp_path / "unbalanced")
    assert "Published" not in Page(tmp_path / "unbalanced" / "report.html").text
    unbalanced = ran(result)
    assert {(row["published"], row["setting"][:12]) for row in unbalanced} == {
        (None, "not balanced")
    }


def test_weights_that_cannot_be_fetched_leave_their_cells_not_run(tmp_path, monkeypatch):
    def offline(encoder):
        raise WeightsError("offline")

    monkeypatch.setattr(weights, "download", offline)
    monkeypatch.setitem(pdbl._SIZES, "LC25000", (600, 600))
    write_classes(tmp_path / "lc25000", 3, size=(57, 57))
    result = tissuefit.reproduce("pdbl", "IV", data=tmp_path, encoders="shufflenet_v2")
    assert any("could not be downloaded" in reason for reason in reasons(result))
    with pytest.raises(TissuefitError, match="ix: is not a table"):
        tissuefit.reproduce("pdbl", "IX", data=tmp_path)
