"""A share or ratio is NA whenever tissue that was not measured could change it."""

import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.mosaic import write_slide
from tests.helpers import damage_tile, read_csv, tissue
from tissuefit.mapping.ratios import Ratio
from tissuefit.mapping.summary import ClassAreas, TissueAreas
from tissuefit.mapping.withholding import evaluate_ratios

RATIO = "R=pink/(pink+blue)"
AREAS = st.integers(1, 1000)


@given(AREAS, AREAS, st.integers(0, 300), st.integers(0, 300))
def test_a_figure_is_kept_only_if_the_guesses_would_barely_move_it(a, b, guessed_a, guessed_b):
    classes = {
        name: ClassAreas(area_px=area, weighted_area_px=area, unfamiliar_area_px=guessed)
        for name, area, guessed in [("a", a, guessed_a), ("b", b, guessed_b)]
    }
    ratio = Ratio("r", ("a",), ("a", "b"))
    values, status = evaluate_ratios([TissueAreas(classes=classes)], [ratio], None, False)
    move = abs((a + guessed_a) / (a + b + guessed_a + guessed_b) - a / (a + b))
    assert values["", ratio].partial == pytest.approx(a / (a + b), abs=1e-6)
    if abs(move - 0.05) > 1e-5:
        assert (values["", ratio].reported is None) == (status != "ok") == (move > 0.05)


def section(unfamiliar_width=0, seed=0):
    """Blue beside pink. Part of the blue has stripes, which the model has never seen."""
    pixels = np.hstack([tissue(name, 1008, 504, seed) for name in ("blue", "pink")])
    pixels[np.arange(1008) % 8 < 4, :unfamiliar_width] //= 4
    return pixels


def row_of(model, tmp_path, **options):
    model.map_all(tmp_path / "a.tif", tmp_path / "maps", ratios=RATIO, overwrite=True, **options)
    return read_csv(tmp_path / "maps/slides.csv")[0]


@pytest.mark.filterwarnings("ignore:.*mostly unfamiliar")
@pytest.mark.parametrize(
    ("width", "status"), [(0, "ok"), (336, "unfamiliar tissue"), (700, "mostly unfamiliar")]
)
def test_unfamiliar_tissue_withholds_a_figure_everywhere(model, tmp_path, width, status):
    write_slide(tmp_path / "a.tif", section(width), 0.5, 1, "zlib")
    row = row_of(model, tmp_path, keep_ink=True)
    pink = next(r for r in read_csv(tmp_path / "maps/areas.csv") if r["class"] == "pink")
    assert row["status"] == pink["status"] == status
    assert float(row["partial_share_pink"]) == float(pink["partial_share"])
    assert float(pink["partial_share"]) == pytest.approx(min(504 / (1008 - width), 1), abs=0.06)
    for figure in (row["share_pink"], row["weighted_share_pink"], pink["share"]):
        assert (figure == "NA") == (status != "ok")
    assert ("NA: " in (tmp_path / "maps/cohort.html").read_text()) == (status != "ok")
    assert row_of(model, tmp_path, keep_ink=True, keep_unfamiliar=True)["status"] == "ok"


@pytest.mark.filterwarnings("ignore:.*damaged tile")
def test_over_a_twentieth_of_damage_withholds_every_figure(model, tmp_path):
    path = write_slide(tmp_path / "a.tif", np.tile(section(), (2, 1, 1)), 0.5, 1, "zlib")
    damage_tile(path, 0, 1, 0)
    assert row_of(model, tmp_path)["status"] == "ok"
    damage_tile(path, 0, 2, 0)
    row = row_of(model, tmp_path)
    assert (row["status"], row["R"], row["share_pink"]) == ("damaged", "NA", "NA")
    assert float(row["damaged_area_mm2"]) == pytest.approx(2 * 0.128**2, rel=0.05)
    assert float(row["partial_R"]) == pytest.approx(0.535, abs=0.02)


@pytest.mark.filterwarnings("ignore:.*is mostly unfamiliar")
def test_a_patient_is_withheld_for_a_bad_slide_and_counts_a_scan_once(model, tmp_path):
    for seed, (name, width) in enumerate({"a": 0, "b": 700, "c": 0}.items()):
        write_slide(tmp_path / f"{name}.tif", section(width, seed), 0.5, 1, "zlib")
    shutil.copy(tmp_path / "c.tif", tmp_path / "d.tif")
    (tmp_path / "t.csv").write_text("slide,patient\na,one\nb,one\nc,two\nd,two")
    with pytest.warns(UserWarning, match="one scan under two names: c and d"):
        model.map_all(tmp_path / "t.csv", tmp_path / "maps", ratios=RATIO, keep_ink=True)
    one, two = read_csv(tmp_path / "maps/patients.csv")
    assert (one["status"], one["R"]) == ("slide b: mostly unfamiliar", "NA")
    assert (two["status"], two["slides_measured"], two["slides_duplicated"]) == ("ok", "1", "1")
    assert float(two["tissue_area_mm2"]) == pytest.approx(0.504**2, rel=0.01)
    assert read_csv(tmp_path / "maps/slides.csv")[3]["duplicate_of"] == "c"


def test_a_bed_that_is_all_unfamiliar_is_not_reported_as_absent(model):
    stripes = np.tile(section(56)[:56, :56], (8, 8, 1))
    [guess] = model.predict(stripes[:56, :56]).labels
    with pytest.warns(UserWarning, match="unfamiliar") as warned:
        model.map(stripes, mpp=0.5, within=guess, keep_ink=True)
    assert "tissue is unfamiliar, so its areas are NA" in str(warned[-1].message)


def test_unfamiliar_tissue_outside_a_bed_counts_if_it_could_be_in_it(model, tmp_path):
    stripes = np.tile(section(56)[:56, :56], (8, 16, 1))
    [guess] = model.predict(stripes[:56, :56]).labels
    other = next(name for name in model.classes if name != guess)
    pixels = np.hstack([tissue(guess, 448, 224), tissue(other, 448, 896), stripes])
    path = write_slide(tmp_path / "a.tif", pixels, 0.5, 1, "zlib")
    summary = model.map(path, within=guess, margin=112, keep_ink=True).summary()
    assert summary["unfamiliar_area_px"] == 0
    assert summary["status"] == "unfamiliar tissue"
    assert summary["beyond_bed"][guess]["area_px"] > 448 * 672
