import numpy as np
import pytest

from benchmarks.datasets import DATA
from tests.helpers import needs_data
from tissuefit.slides import tissue as tissue_module
from tissuefit.slides.readers import open_slide
from tissuefit.slides.survey import survey_slide
from tissuefit.slides.tissue import find_tissue
from tissuefit.slides.view import View


def glass(colour):
    noise = np.random.default_rng(0).normal(0, 1, (200, 200, 3))
    return (np.array(colour) + noise).clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize(
    "colour",
    [
        (255, 255, 255),
        (240, 240, 240),
        (222, 226, 212),
        (240, 232, 212),
        (220, 230, 245),
        (185, 185, 185),
    ],
)
def test_glass_of_any_tint_and_dust_are_not_tissue(colour):
    overview = glass(colour)
    overview[50, 50:52] = 20
    overview[:, 150:], overview[:, 149] = 0, 100  # Not scanned, and its blurred edge.
    assert not find_tissue(overview, 8)[0].any()


def test_pale_tissue_keeps_its_exact_outline():
    overview = glass((242, 242, 242))
    overview[40:100, 60:150] = 238, 222, 234
    expected = np.zeros((200, 200), bool)
    expected[40:100, 60:150] = True
    assert np.array_equal(find_tissue(overview, 8)[0], expected)


def test_glass_between_tissue_and_the_edge_is_not_a_gap():
    overview = glass((242, 242, 242))
    overview[5:195, 5:195] = 215, 140, 180
    assert find_tissue(overview, 8)[0].sum() == 190**2


def test_fat_is_kept_whole():
    overview = glass((242, 242, 242))
    overview[40:141:10, 40:141] = overview[40:141, 40:141:10] = 226
    found = find_tissue(overview, 8)[0]
    assert found[40:141, 40:141].all()
    assert found.sum() == 101**2


def test_scattered_nuclei_in_unstained_stroma_are_not_dust():
    overview = glass((242, 242, 242))
    overview[40:140:3, 40:140:3] = 150, 150, 200
    assert find_tissue(overview, 8)[0][45:135, 45:135].all()


def section():
    """Textured pink on glass."""
    overview = glass((242, 242, 242))
    texture = np.random.default_rng(1).normal(0, 14, (100, 200, 1))
    overview[100:] = (np.array([215, 140, 180]) + texture).clip(0, 255)
    return overview


@pytest.mark.parametrize(
    ("ink", "over_tissue"),
    [((40, 150, 90), True), ((35, 75, 170), True), ((35, 35, 38), True), ((215, 50, 65), False)],
    ids=["green", "blue", "black", "red"],
)
def test_a_pen_stroke_is_not_tissue(ink, over_tissue):
    overview = section()
    stroke = np.s_[20 : 180 if over_tissue else 70, 80:120]
    overview[stroke] = overview[stroke] * (np.array(ink) / 255)
    found, marked = find_tissue(overview, 8)
    assert not found[:100].any()
    assert marked[stroke].all()
    assert found[100:, :70].all()


def test_a_colour_that_the_model_knows_as_a_stain_is_kept():
    overview = section()
    overview[120:160, 80:120] = 60, 160, 120
    assert not find_tissue(overview, 8)[0][120:160, 80:120].any()
    assert find_tissue(overview, 8, ["green"])[0][100:].all()


def test_blocks_leave_no_seams(monkeypatch):
    overview = np.tile(section()[40:170, :], (3, 2, 1))
    overview[::10, 50:300] = 226
    overview[150:250, 90:130] = 30, 120, 80
    whole = find_tissue(overview, 8)
    monkeypatch.setattr(tissue_module, "_BLOCK", 100)
    assert np.array_equal(find_tissue(overview, 8), whole)


@needs_data
@pytest.mark.parametrize("mpp", [0.5, 1, 2])
@pytest.mark.parametrize(
    ("name", "pen", "clear"),
    [
        (
            "histolab-tcga-green-pen.png",
            [(410, 50), (320, 220), (220, 420), (240, 580)],
            (620, 400),
        ),
        ("histoprep-slide_with_ink.jpeg", [(3850, 810), (3880, 900)], (3700, 590)),
    ],
)
def test_real_pen_marks_are_not_tissue(name, pen, clear, mpp):
    with open_slide(DATA / "slides" / name) as slide:
        found = survey_slide(View(slide, (mpp, mpp), 0.5), (224, 224)).tissue
        x, y = (np.array([*pen, clear]) / slide.size * found.shape[::-1]).astype(int).T
    assert found[y, x].tolist() == [False] * len(pen) + [True]


@needs_data
@pytest.mark.parametrize(
    "name", ["luna-1065626.svs", "CMU-1-Small-Region.svs", "OS-1-detail.ome.tif"]
)
def test_haematoxylin_and_dab_are_not_ink(name):
    with open_slide(DATA / "slides" / name) as slide:
        found = survey_slide(View(slide, slide.mpp, 0.5), (224, 224))
    assert found.ink == 0
    assert found.tissue.sum() > 1000


def test_a_gap_that_the_images_edge_cuts_is_closed_like_any_other():
    overview = glass((240, 240, 240))
    overview[:, :150] = 200, 120, 170
    overview[:20, 60:66] = overview[100:120, 60:66] = 240
    found, _ = find_tissue(overview, 8)
    assert found[:, :150].all()
    assert not found[:, 152:].any()
