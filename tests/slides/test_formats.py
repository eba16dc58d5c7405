import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openslide
import pytest
import tifffile

import tissuefit
from benchmarks.datasets import DATA
from benchmarks.mosaic import write_slide
from tests.helpers import damage_tile, needs_data, tissue, write_with_bounds
from tissuefit import TissuefitError
from tissuefit.data.example import Scan, SlidePatch
from tissuefit.data.patches import ImageRequest, read_patches
from tissuefit.slides.readers import open_slide
from tissuefit.slides.view import View

NANOMETRES = {"PhysicalSizeX": 250, "PhysicalSizeY": 260}
NANOMETRES |= {"PhysicalSizeXUnit": "nm", "PhysicalSizeYUnit": "nm"}


def write_ome(path, picture, **options):
    """With a pyramid in sub-images, and a label."""
    options = {"tile": (256, 256), "compression": "zlib", "photometric": "rgb"} | options
    axes = (2, 0, 1) if options.get("planarconfig") == "separate" else (0, 1, 2)
    with tifffile.TiffWriter(path, ome=True) as file:
        file.write(picture.transpose(axes), subifds=1, metadata=dict(NANOMETRES), **options)
        file.write(picture[::4, ::4].transpose(axes), subfiletype=1, metadata=None, **options)
        file.write(tissue("purple", 90, 200), metadata={"Name": "label"})
    return path


def whole(slide):
    return slide.read((0, 0, *slide.size), slide.size)


@pytest.mark.parametrize(
    "options",
    [{}, {"planarconfig": "separate"}, {"tile": None, "rowsperstrip": 70}, {"compression": "lzw"}],
    ids=str,
)
def test_ome_tiff_gives_its_pixels_scale_and_pyramid(tmp_path, picture, options):
    with open_slide(write_ome(tmp_path / "a.OME.TIF", picture, **options)) as slide:
        assert slide.mpp == pytest.approx((0.25, 0.26))
        assert np.array_equal(whole(slide), picture)
        assert np.array_equal(
            slide.read((401, 333, 901, 777), (500, 444)), picture[333:777, 401:901]
        )
        assert np.array_equal(slide.read((0, 0, 1300, 1100), (325, 275)), picture[::4, ::4])


@pytest.mark.parametrize("compression", ["jpeg", "jpeg2000"])
def test_lossy_ome_tiff_keeps_its_colours(tmp_path, picture, compression):
    with open_slide(write_ome(tmp_path / "a.ome.tif", picture, compression=compression)) as slide:
        assert np.abs(whole(slide).astype(int) - picture).mean() < 3


@needs_data
def test_a_real_ome_tiff_reads_as_tifffile_reads_it():
    path = DATA / "slides" / "OS-1-detail.ome.tif"
    with open_slide(path) as slide:
        assert np.array_equal(whole(slide), tifffile.imread(path))


@pytest.mark.parametrize("ome", [True, False])
@pytest.mark.parametrize("channels", [3, 5])
def test_grey_level_channels_are_not_brightfield(tmp_path, ome, channels):
    stack = np.full((channels, 300, 300), 200, np.uint8)
    tifffile.imwrite(tmp_path / "a.tif", stack, photometric="minisblack", tile=(256, 256), ome=ome)
    with pytest.raises(TissuefitError, match=rf"a\.tif: holds {channels} grey.*brightfield"):
        open_slide(tmp_path / "a.tif")


@pytest.mark.parametrize(
    ("name", "scale", "size"),
    [
        ("a.ome.tif", NANOMETRES, (550, 650)),
        ("a.ome.tif", {}, (700, 500)),
        ("a.tif", {}, (700, 500)),
    ],
)
def test_one_of_two_scans_is_never_taken_for_the_slide(tmp_path, picture, name, scale, size):
    with tifffile.TiffWriter(tmp_path / name) as file:
        for scan in (picture, picture[: size[0], : size[1]]):
            file.write(scan, tile=(256, 256), metadata=dict(scale))
    with pytest.raises(TissuefitError, match="holds 2 scans"):
        open_slide(tmp_path / name)


def test_a_macro_image_is_not_the_scan_even_if_it_is_larger(tmp_path, picture):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as file:
        file.write(picture, tile=(256, 256), metadata={"Name": "macro image"})
        file.write(tissue("pink", 300, 400), tile=(256, 256), metadata=dict(NANOMETRES))
    assert tissuefit.info(tmp_path / "a.ome.tif")["width"] == 400


@pytest.mark.parametrize("ome", [True, False])
def test_tiles_that_were_not_scanned_are_white(tmp_path, ome):
    tiles = iter([tissue("pink", 256, 256), None, None, tissue("pink", 256, 256)])
    layout = {"shape": (512, 512, 3), "dtype": np.uint8, "tile": (256, 256), "compression": "zlib"}
    tifffile.imwrite(tmp_path / "a.tif", tiles, ome=ome, **layout)
    with open_slide(tmp_path / "a.tif") as slide:
        assert whole(slide)[:256, 256:].min() == 255
        assert not slide.damaged


def test_an_absurd_size_is_refused_from_the_header(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", tissue("pink", 256, 256), tile=(256, 256))
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as file:
        file.pages[0].tags["ImageWidth"].overwrite(2_000_000, dtype="I")
    with pytest.raises(TissuefitError, match=r"a\.tif.*1,000,000"):
        open_slide(tmp_path / "a.tif")


def test_a_slide_with_bounds_starts_at_its_scanned_area(tmp_path, picture):
    with open_slide(write_with_bounds(tmp_path / "a.scn", picture, 3000, 2000)) as slide:
        assert (slide.origin, slide.scanner) == ((3000, 2000), "Leica SCN400")
        assert np.array_equal(whole(slide), picture)


@pytest.mark.parametrize("kind", ["openslide", "ome"])
def test_a_damaged_tile_is_noted_and_costs_no_other(tmp_path, picture, kind):
    path = tmp_path / "a.tif"
    write_ome(path, picture) if kind == "ome" else write_slide(path, picture, 0.5, 2, "zlib")
    damage_tile(path, 0, 1, 2)
    expected = picture.copy()
    expected[256:512, 512:768] = 255
    with open_slide(path) as slide, ThreadPoolExecutor(8) as pool:
        bands = pool.map(lambda y: slide.read((0, y, 1300, y + 20), (1300, 20)), range(0, 1100, 20))
        assert np.array_equal(np.vstack(list(bands)), expected)
        assert slide.damaged == {(512, 256, 768, 512)}


def test_a_damaged_tile_of_the_pyramid_is_made_again(tmp_path, picture):
    path = write_slide(tmp_path / "a.tif", picture, 0.5, 2, "zlib")
    with open_slide(path) as slide:
        expected = slide.read((0, 0, 1300, 1100), (325, 275))
    damage_tile(path, 1, 0, 1)
    with open_slide(path) as slide:
        assert np.array_equal(slide.read((0, 0, 1300, 1100), (325, 275)), expected)
        assert not slide.damaged


@needs_data
def test_a_level_of_4_0002_serves_for_4_and_does_not_drift():
    path = DATA / "slides" / "luna-1065626.svs"
    with open_slide(path) as slide:
        view, reference = View(slide, slide.mpp, 4 * slide.mpp[0]), openslide.OpenSlide(path)
        level = np.asarray(reference.read_region((0, 0), 1, view.size).convert("RGB"))
        for left, top in [(1950, 1560), (view.size[0] - 100, view.size[1] - 100)]:
            found = view.read(left, top, (100, 100)).astype(int)
            assert np.abs(found - level[top : top + 100, left : left + 100]).mean() < 1.5


@needs_data
def test_fitting_and_mapping_see_the_same_colours_and_ignore_the_profile(model):
    path = DATA / "slides" / "luna-1065626.svs"
    stored = openslide.OpenSlide(path).read_region((7800, 6270), 0, (224, 224))
    patch = SlidePatch(Scan(path, (0.5, 0.5), 0.5, ""), 7800, 6270, (224, 224))
    [cut] = read_patches([ImageRequest(pickle.loads(pickle.dumps(patch)))], (224, 224))
    assert stored.info["icc_profile"]
    assert np.array_equal(cut.patches[0], stored.convert("RGB"))
    assert model.info()["icc_profiles"] == "ignored"


@needs_data
@pytest.mark.parametrize(
    ("name", "refusal"),
    [
        ("tcga-cr-7395-01a-01-ts1.svs", "no usable scale.*`mpp`"),
        ("openslide-boxes.tiff", "352.8 microns per pixel, which is not.*`mpp`"),
        ("camelyon-jpeg.dcm", r"28\.97 microns.*coarser than the model's 0\.5"),
        ("fluor-test3-DAPI.ndpi", "not a brightfield scan"),
    ],
)
def test_real_slides_get_their_right_refusal(model, name, refusal):
    with pytest.raises(TissuefitError, match=f"{name}.*{refusal}"):
        model.map(DATA / "slides" / name)


@needs_data
def test_the_scanner_is_recorded():
    facts = tissuefit.info(DATA / "slides" / "CMU-1-Small-Region.svs")
    assert facts["scanner"] == "Aperio CPAPERIOCS"
