"""Slides as scanners and converters really write them, against the same section written plainly."""

import io
import itertools
import shutil

import imagecodecs
import numpy as np
import pydicom
import pytest
import tifffile
from PIL import Image
from pydicom.encaps import encapsulate
from pydicom.uid import JPEGBaseline8Bit, generate_uid

import tissuefit
from benchmarks.datasets import DATA
from benchmarks.mosaic import write_slide
from tests.helpers import needs_data, read_csv, tissue, write_with_bounds
from tissuefit import SlidesFailedError, TissuefitError
from tissuefit.slides.readers import open_slide
from tissuefit.slides.survey import survey_slide
from tissuefit.slides.view import View

GLASS = 240
#: Left, top, right and bottom of the tissue on ``canvas``.
BOX = 2700, 1300, 3500, 1900


def scale(mpp):
    return {"resolution": (1e4 / mpp,) * 2, "resolutionunit": "centimeter", "metadata": None}


def canvas(background=GLASS):
    pixels = np.full((2304, 3840, 3), background, np.uint8)
    pixels[1200:2000, 2600:3600] = GLASS
    pixels[BOX[1] : BOX[3], BOX[0] : BOX[2]] = tissue("pink", 600, 800)
    return pixels


def padded(pixels, factor, tile=512):
    small = np.asarray(Image.fromarray(pixels).reduce(factor))
    padding = [(0, -side % tile) for side in small.shape[:2]] + [(0, 0)]
    return np.pad(small, padding, constant_values=GLASS)


def assert_tissue_is_in_its_box(path):
    with open_slide(path) as slide:
        assert slide.mpp == pytest.approx((0.5, 0.5))
        found = survey_slide(View(slide, slide.mpp, 0.5), (224, 224), ()).tissue
        steps = np.divide(slide.size, found.shape[::-1])
        corner = slide.read((BOX[0] - 40, BOX[1] - 40, BOX[0] + 40, BOX[1] + 40), (80, 80))
    rows, columns = np.nonzero(found)
    box = np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
    assert box * np.tile(steps, 2) == pytest.approx(BOX, abs=24)
    assert found.sum() * steps.prod() == pytest.approx(800 * 600, rel=0.07)
    assert corner[:30, :30, 1].mean() > 230 > 170 > corner[50:, 50:, 1].mean()


@pytest.mark.parametrize("compression", ["jpeg", "zstd"])
def test_levels_that_are_padded_to_whole_tiles_do_not_displace_the_tissue(tmp_path, compression):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        for factor in (1, 2, 4, 8, 16):
            options = {"compression": compression, "subfiletype": int(factor > 1)}
            file.write(padded(canvas(), factor), tile=(512, 512), **options, **scale(factor / 2))
    assert_tissue_is_in_its_box(tmp_path / "a.tif")


def test_a_tiff_with_missing_tiles_keeps_qupaths_coordinates(tmp_path):
    pixels = canvas()
    tiles = (
        imagecodecs.jpeg8_encode(pixels[y : y + 256, x : x + 256].copy(), subsampling="444")
        if min(x, y) >= 512
        else b""
        for y, x in itertools.product(range(0, 2304, 256), range(0, 3840, 256))
    )
    layout = {"shape": pixels.shape, "dtype": "u1", "tile": (256, 256), "subsampling": (1, 1)}
    codec = {"compression": "jpeg", "photometric": "ycbcr"}
    tifffile.imwrite(tmp_path / "a.tif", tiles, **layout, **codec, **scale(0.5))
    assert_tissue_is_in_its_box(tmp_path / "a.tif")


@pytest.mark.parametrize("absorbed", [(0.01, 0.03, 0.12), (0.2, 0.2, 0.2)])
def test_yellowed_or_shaded_glass_is_not_tissue(tmp_path, absorbed):
    towards_the_left = np.clip(1 - np.arange(3840) / 1500, 0, 1)[:, None]
    pixels = (canvas() * (1 - towards_the_left * absorbed)).astype(np.uint8)
    assert_tissue_is_in_its_box(write_slide(tmp_path / "a.tif", pixels, 0.5))


def test_the_rim_of_a_bubble_is_not_tissue(tmp_path):
    pixels = canvas()
    pixels[abs(np.hypot(*np.ogrid[-900:1404, -1000:2840]) - 600) < 12] = 120
    assert_tissue_is_in_its_box(write_slide(tmp_path / "a.tif", pixels, 0.5))


def test_black_between_the_scanned_areas_is_neither_fluorescence_nor_tissue(tmp_path):
    assert_tissue_is_in_its_box(write_slide(tmp_path / "a.tif", canvas(0), 0.5))


@needs_data
@pytest.mark.parametrize("patch", [28, 112])
def test_pale_fat_is_tissue_and_the_glass_beside_it_is_not(patch):
    """At 4 microns a pixel, with a patch classifier's patches and with a dense head's tiles."""
    with open_slide(DATA / "slides/tcga-a1-a0sb-pale-fat.png") as slide:
        found = survey_slide(View(slide, (4, 4), 4), (patch, patch)).tissue
    found = np.asarray(Image.fromarray(found).resize(slide.size))
    assert found[420:860, 250:730].mean() > 0.95
    assert found[:100].mean() < 0.01


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 2, 0)])
def test_planes_that_are_named_for_their_colours_are_joined(tmp_path, picture, order):
    names = [("Red", "Green", "Blue")[index] for index in order]
    tags = {"axes": "CYX", "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5, "Channel": {"Name": names}}
    planes = picture.transpose(2, 0, 1)[list(order)]
    path = tmp_path / "a.ome.tif"
    tifffile.imwrite(path, planes, photometric="minisblack", tile=(256, 256), metadata=tags)
    with open_slide(path) as slide:
        assert np.array_equal(slide.read((0, 0, *slide.size), slide.size), picture)


@pytest.mark.parametrize(("unit", "pixels_a_unit"), [("micron", 2), ("um", 2), ("mm", 2000)])
def test_imagejs_calibration_is_read(tmp_path, picture, unit, pixels_a_unit):
    options = {"resolution": (pixels_a_unit,) * 2, "metadata": {"unit": unit}}
    tifffile.imwrite(tmp_path / "a.tif", picture, imagej=True, **options)
    assert tissuefit.info(tmp_path / "a.tif")["mpp"] == pytest.approx(0.5)


def test_a_patch_that_records_another_scale_than_the_models_is_refused(model, tmp_path):
    options = {"resolution": (4, 4), "metadata": {"unit": "micron"}}
    tifffile.imwrite(tmp_path / "a.tif", tissue("pink", 112, 112), imagej=True, **options)
    with pytest.raises(TissuefitError, match=r"a\.tif: records 0\.25.*`mpp`"):
        model.predict(tmp_path / "a.tif")
    assert model.predict(tmp_path / "a.tif", mpp=0.25).labels == ["pink"]


def write_dicom(folder, colours="YBR_FULL_422", suffix=".dcm"):
    """A series whose lower levels are padded to whole tiles."""
    folder.mkdir()
    series = generate_uid()
    for factor in (1, 4, 16):
        level, frames = padded(canvas(), factor), []
        for y, x in itertools.product(*(range(0, side, 512) for side in level.shape[:2])):
            tile = Image.fromarray(level[y : y + 512, x : x + 512])
            tile.save(frame := io.BytesIO(), "JPEG", subsampling=1)
            frames.append(frame.getvalue())
        file = pydicom.dcmread(DATA / "slides/highdicom-sm_image.dcm")
        file.file_meta.TransferSyntaxUID, file.SeriesInstanceUID = JPEGBaseline8Bit, series
        file.SOPInstanceUID = file.file_meta.MediaStorageSOPInstanceUID = generate_uid()
        file.ImageType = ["DERIVED", "PRIMARY", "VOLUME", "RESAMPLED" if factor > 1 else "NONE"]
        file.Rows = file.Columns = 512
        file.TotalPixelMatrixRows, file.TotalPixelMatrixColumns = level.shape[:2]
        file.DimensionOrganizationType, file.PhotometricInterpretation = "TILED_FULL", colours
        measures = file.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0]
        measures.PixelSpacing = [f"{0.0005 * factor:g}"] * 2
        file.NumberOfFrames, file.PixelData = len(frames), encapsulate(frames)
        file["PixelData"].VR, file["PixelData"].is_undefined_length = "OB", True
        file.save_as(folder / f"level{factor}{suffix}", enforce_file_format=True)
    return folder


@needs_data
def test_padded_dicom_levels_do_not_displace_the_tissue(tmp_path):
    assert_tissue_is_in_its_box(write_dicom(tmp_path / "a") / "level4.dcm")


@needs_data
def test_dicom_with_mislabelled_colours_is_refused_for_that(model, tmp_path):
    with pytest.raises(TissuefitError, match="colours are false"):
        model.map(write_dicom(tmp_path / "a", "RGB") / "level1.dcm")


@needs_data
def test_a_dicom_series_is_one_slide_without_suffixes_and_when_damaged(model, tmp_path):
    (slides := tmp_path / "slides").mkdir()
    write_dicom(slides / "whole", suffix="")
    for file in write_dicom(slides / "torn").iterdir():
        file.write_bytes(file.read_bytes()[:600])
    with pytest.raises(SlidesFailedError), pytest.warns(UserWarning, match="1 of 2"):
        model.map_all(slides, tmp_path / "maps")
    assert [row["status"] for row in read_csv(tmp_path / "maps/slides.csv")] == ["failed", "ok"]


def test_an_unfinished_download_and_zarr_get_failed_rows(model, slide, tmp_path):
    for name in ("1/a.tif", "1/logs/a.tif.parcel", "2/b.svs.partial", "c.ome.zarr/0/0/0.png"):
        (path := tmp_path / "gdc" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(slide, path)
    with pytest.raises(SlidesFailedError), pytest.warns(UserWarning, match="2 of 3") as said:
        model.map_all(tmp_path / "gdc", tmp_path / "maps")
    assert len(said) == 1
    a, b, c = read_csv(tmp_path / "maps/slides.csv")
    assert (a["status"], b["status"], c["status"]) == ("ok", "failed", "failed")
    assert "unfinished download" in b["error"]
    assert "Convert it to OME-TIFF" in c["error"]


def test_a_whole_file_that_openslide_does_not_support_is_not_called_damaged(tmp_path, picture):
    path = write_with_bounds(tmp_path / "a.scn", picture, 100, 100)
    path.write_bytes(path.read_bytes().replace(b"brightfield", b"fluorescent"))
    with pytest.raises(TissuefitError, match=r"a\.scn.*unsupported by OpenSlide \(\w+"):
        open_slide(path)
