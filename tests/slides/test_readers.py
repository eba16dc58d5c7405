import numpy as np
import openslide
import pytest
import tifffile
from PIL import Image

import tissuefit
from benchmarks.datasets import DATA
from benchmarks.mosaic import write_slide
from tests.helpers import needs_data, save, tissue
from tissuefit import TissuefitError
from tissuefit.slides.formats.jpeg_tiles import JpegTiles
from tissuefit.slides.pixels import to_rgb
from tissuefit.slides.readers import open_slide
from tissuefit.slides.view import View, overview


def test_a_box_is_read_exactly(slide, picture, tmp_path):
    for path in (slide, save(tmp_path / "plain.PNG", picture)):
        with open_slide(path) as opened:
            assert np.array_equal(
                opened.read((700, 300, 900, 400), (200, 100)), picture[300:400, 700:900]
            )


def test_a_view_continues_past_the_edge_as_a_reflection(tmp_path):
    pixels = tissue("pink", 130, 170)
    mirrored = np.pad(pixels, ((0, 100), (0, 100), (0, 0)), "symmetric")
    with open_slide(save(tmp_path / "small.png", pixels)) as opened:
        assert np.array_equal(
            View(opened, None, None).read(165, 112, (56, 56)), mirrored[112:168, 165:221]
        )


def test_each_axis_is_resampled_by_its_own_scale(slide, picture):
    with open_slide(slide) as opened:
        view = View(opened, (0.25, 0.125), 0.5)
        assert view.size == (650, 275)
        expected = picture.reshape(275, 4, 650, 2, 3).mean((1, 3))
        assert np.abs(view.read(0, 0, view.size) - expected).max() <= 1


def test_an_overview_read_in_blocks_has_no_seams(tmp_path):
    pixels = tissue("blue", 2400, 4400)
    with open_slide(write_slide(tmp_path / "flat.tif", pixels, 0.5, 1, "zlib")) as opened:
        expected = pixels.reshape(300, 8, 550, 8, 3).mean((1, 3))
        assert np.abs(overview(opened, (550, 300)) - expected).max() <= 1


@pytest.mark.parametrize("mode", ["RGBA", "CMYK", "P", "I;16", "LA"])
def test_other_pixel_types_give_the_same_rgb(mode):
    grey = np.arange(0, 256, 4, np.uint8).reshape(8, 8)
    image = (
        Image.fromarray(grey * np.uint16(257))
        if mode == "I;16"
        else Image.fromarray(grey).convert(mode)
    )
    assert np.array_equal(to_rgb(image), np.dstack([grey] * 3))


def test_unscanned_areas_are_white():
    assert to_rgb(Image.new("RGBA", (4, 4), (0, 0, 0, 0))).min() == 255


def test_a_containers_preview_is_never_mapped(tmp_path):
    with tifffile.TiffWriter(tmp_path / "container.tif") as file:
        file.write(tissue("pink", 64, 64))
        file.write(tissue("blue", 512, 512))
    with open_slide(tmp_path / "container.tif") as opened:
        assert np.array_equal(opened.read((0, 0, 512, 512), (512, 512)), tissue("blue", 512, 512))
        assert opened.downsamples == (1,)


def test_a_container_without_its_data_is_not_read_as_its_preview(tmp_path):
    Image.fromarray(tissue("pink")).save(tmp_path / "case.mrxs", "JPEG")
    with pytest.raises(TissuefitError, match=r"case\.mrxs.*folder that belongs to it"):
        open_slide(tmp_path / "case.mrxs")


@needs_data
@pytest.mark.parametrize(
    ("name", "width", "height", "mpp"),
    [
        ("CMU-1-Small-Region.svs", 2220, 2967, 0.499),
        ("luna-1065626.svs", 11952, 10249, 0.5026),
        ("OS-1-detail.ome.tif", 1101, 1101, 0.2271),
        ("highdicom-sm_image.dcm", 50, 50, 0.499),
        ("tcga-cr-7395-01a-01-ts1.svs", 4443, 3567, None),
        ("openslide-boxes.tiff", 300, 250, None),
    ],
)
def test_real_slides_are_described(name, width, height, mpp):
    facts = tissuefit.info(DATA / "slides" / name)
    assert (facts["width"], facts["height"], facts["mpp"]) == (width, height, pytest.approx(mpp))


@pytest.mark.parametrize("factor", [1, 16, 257])
def test_16_bit_colour_is_read_only_if_it_uses_its_range(tmp_path, factor):
    tifffile.imwrite(tmp_path / "deep.tif", tissue("pink") * np.uint16(factor))
    with Image.open(tmp_path / "deep.tif") as image:
        if factor == 257:
            assert np.array_equal(to_rgb(image), tissue("pink"))
        else:
            with pytest.raises(TissuefitError, match=r"deep\.tif.*range"):
                to_rgb(image)


def test_slides_that_differ_only_in_the_middle_are_told_apart(tmp_path):
    prints = set()
    for name in ("blue", "pink"):
        pixels = np.full((1400, 1400, 3), 255, np.uint8)
        pixels[500:900, 500:900] = tissue(name, 400, 400)
        with open_slide(save(tmp_path / "a.tif", pixels)) as slide:
            prints.add(slide.fingerprint())
    assert len(prints) == 2


@needs_data
def test_jpeg_tiles_are_openslides_pixels(picture, tmp_path):
    for path in (
        DATA / "slides/CMU-1-Small-Region.svs",
        write_slide(tmp_path / "s.tif", picture, 1),
    ):
        reference = openslide.OpenSlide(path)
        width, height = reference.dimensions
        expected = reference.read_region((37, 301), 0, size := (width - 37, height - 301))
        tiles = JpegTiles(path, (width, height))
        assert np.array_equal(tiles.read(37, 301, size), np.asarray(expected)[..., :3])


def test_a_tiff_with_a_compression_that_openslide_lacks_is_read(picture, tmp_path):
    with open_slide(write_slide(tmp_path / "s.tif", picture, 0.5, 2, "jpeg2000")) as slide:
        assert np.abs(slide.read((0, 0, 1300, 1100), (1300, 1100)) - picture.astype(int)).max() <= 1


@pytest.mark.parametrize("reduction", [1, 2, 4, 8])
def test_reduced_decoding_gives_the_averages_of_openslides_pixels(tmp_path, reduction):
    noise = np.random.default_rng(0).integers(256, size=(50, 60, 1), dtype=np.uint8).repeat(3, 2)
    picture = Image.fromarray(noise).resize((1200, 1000), Image.Resampling.BICUBIC)
    path = write_slide(tmp_path / "s.tif", np.asarray(picture), 0.5, 1)
    expected = openslide.OpenSlide(path).read_region((200, 104), 0, (1000, 896))
    expected = np.asarray(expected.convert("RGB").reduce(reduction), int)
    size = expected.shape[1::-1]
    tiles = JpegTiles(path, picture.size).read(200 // reduction, 104 // reduction, size, reduction)
    assert np.abs(tiles - expected).mean() < 0.6
    with open_slide(path) as slide:
        assert np.array_equal(slide.read((200, 104, 1200, 1000), size, reduced=True), tiles)


def test_patches_keep_their_exact_pixels_when_the_scan_is_finer_than_the_model(picture, tmp_path):
    path = write_slide(tmp_path / "s.tif", picture, 0.25, 1)
    whole = openslide.OpenSlide(path).read_region((400, 400), 0, (448, 448)).convert("RGB")
    with open_slide(path) as slide:
        patch = View(slide, slide.mpp, 0.5).read(200, 200, (224, 224))
    assert np.array_equal(patch, np.asarray(whole.reduce(2)))


@pytest.mark.parametrize("reduction", [2, 4, 8])
def test_reduced_decoding_shows_none_of_the_last_tiles_padding(tmp_path, reduction):
    path = write_slide(tmp_path / "s.tif", np.full((1503, 1503, 3), 240, np.uint8), 0.5, 1)
    with open_slide(path) as slide:
        assert overview(slide, (1503 // reduction,) * 2).min() > 230
