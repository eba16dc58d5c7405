import shutil

import cv2
import numpy as np
import pytest

import tissuefit
from benchmarks.datasets import DATA
from benchmarks.mosaic import write_slide
from tests.helpers import everything_under, needs_data, read_csv, save, tissue
from tissuefit import TissuefitError
from tissuefit.slides import survey


def areas_table(folder):
    return read_csv(folder / "areas.csv")


def test_a_scan_at_another_scale_gives_the_same_areas(model, slide, picture, tmp_path):
    finer = write_slide(
        tmp_path / "40x.tif", cv2.resize(picture, None, fx=2.17, fy=2.17), 0.5 / 2.17
    )
    expected = model.map(slide).areas
    for name, areas in model.map(finer).areas.items():
        assert areas["area_mm2"] == pytest.approx(expected[name]["area_mm2"], abs=0.003)


def test_glass_is_not_run_through_the_encoder(model, slide):
    assert 15 * 11 <= model.map(slide).summary()["windows_run"] <= 16 * 12


def test_a_slide_too_large_for_the_full_mask_gets_a_coarser_one(model, slide, monkeypatch):
    monkeypatch.setattr(survey, "_MAX_MASK_PIXELS", 20_000)
    result = model.map(slide)
    assert result.mask.size <= 20_000
    assert result.areas["blue"]["share"] == pytest.approx(5 / 8, abs=0.04)


def test_with_no_scale_anywhere_areas_are_in_pixels(tiny_resnet, train, tmp_path):
    model = tissuefit.fit(train, encoder=tiny_resnet, levels=[56])
    model.map_all(save(tmp_path / "small.png", tissue("pink", 30, 90)), tmp_path / "maps")
    pink = areas_table(tmp_path / "maps")[1]
    assert (pink["class"], pink["area_px"], pink["area_mm2"]) == ("pink", "2700", "NA")


def test_a_slide_with_no_tissue_says_so_and_has_no_shares(model, tmp_path):
    blank = write_slide(tmp_path / "blank.tif", np.full((600, 600, 3), 240, np.uint8), 0.5)
    with pytest.warns(UserWarning, match=r"blank\.tif: no tissue"):
        model.map_all(blank, tmp_path / "maps")
    assert {(row["area_mm2"], row["share"]) for row in areas_table(tmp_path / "maps")} == {
        ("0.0", "NA")
    }


def test_slides_with_one_stem_get_distinct_folders(model, slide, tmp_path):
    for name in ("a/case.tif", "b/CASE.tif", "c/other.tif"):
        (tmp_path / "in" / name).parent.mkdir(parents=True)
        shutil.copy(slide, tmp_path / "in" / name)
    assert list(model.map_all(tmp_path / "in", tmp_path / "maps")) == [
        "a_case_tif",
        "b_CASE_tif",
        "other",
    ]
    assert len(areas_table(tmp_path / "maps")) == 9


def test_a_later_run_adds_to_the_table_and_does_not_map_earlier_results(model, slide, tmp_path):
    model.map_all(slide, tmp_path / "maps")
    shutil.copy(slide, tmp_path / "later.tif")
    model.map_all(tmp_path, tmp_path / "maps")
    assert {row["slide"] for row in areas_table(tmp_path / "maps")} == {"two", "later"}


@pytest.mark.parametrize(
    ("name", "vote", "cause"), [("two", 28, "already exists"), ("new", 28, "mix")]
)
def test_earlier_maps_are_neither_replaced_nor_mixed(model, slide, tmp_path, name, vote, cause):
    model.map_all(slide, tmp_path / "maps")
    again = shutil.copy(slide, tmp_path / f"{name}.tif")
    before = everything_under(tmp_path)
    with pytest.raises(TissuefitError, match=cause):
        model.map_all(again, tmp_path / "maps", vote=vote)
    assert everything_under(tmp_path) == before


def test_an_unsupported_file_in_a_folder_is_named(model, slide, tmp_path):
    shutil.copy(slide, tmp_path)
    for name in ("scan.xyz", "notes.txt"):
        (tmp_path / name).touch()
    with pytest.warns(UserWarning, match=r"left out scan\.xyz,"):
        assert list(model.map_all(tmp_path, tmp_path / "maps")) == ["two"]


def test_numpy_numbers_are_numbers(tiny_resnet, train, picture, tmp_path):
    model = tissuefit.fit(train, encoder=tiny_resnet, levels=np.array([56]), mpp=np.float32(0.5))
    model.save(tmp_path / "m.tfit")
    image = save(tmp_path / "a.png", picture)
    summary = model.map_all(image, tmp_path / "maps", mpp=np.float32(0.5), vote=np.int64(56))["a"]
    assert (summary["mpp_x"], summary["vote_stride"]) == (0.5, 56)


def test_a_slide_keeps_its_folder_and_takes_no_others(model, picture, tmp_path):
    first, second = save(tmp_path / "a/s.png", picture), save(tmp_path / "b/s.png", picture[:600])
    for slides in ([first], [second], [second, first]):
        model.map_all(slides, tmp_path / "maps", mpp=0.5, overwrite=True)
    blue = [row for row in areas_table(tmp_path / "maps") if row["class"] == "blue"]
    expected = {"s": 500 * 600, "b_s_png": 500 * 330}
    assert {row["slide"]: int(row["area_px"]) for row in blue} == pytest.approx(expected, rel=0.1)


def test_an_edited_table_is_not_rewritten(model, slide, tmp_path):
    model.map_all(slide, tmp_path / "maps")
    with (tmp_path / "maps" / "areas.csv").open("a") as file:
        file.write("measured by eye,blue,1\n")
    with pytest.raises(TissuefitError, match=r"areas\.csv: already exists"):
        model.map_all(shutil.copy(slide, tmp_path / "later.tif"), tmp_path / "maps")


@needs_data
def test_the_files_of_one_dicom_series_are_one_slide(model, tmp_path):
    for name in ("level-0.dcm", "level-1.dcm"):
        shutil.copyfile(DATA / "slides" / "camelyon-jpeg.dcm", tmp_path / name)
    assert len(model.map_all(tmp_path, tmp_path / "maps", mpp=0.5, force_mpp=True)) == 1
