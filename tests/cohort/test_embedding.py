import h5py
import numpy as np
import openslide
import pytest

import tissuefit
from benchmarks.mosaic import write_slide
from tests.helpers import damage_tile, python, tissue, write_with_bounds
from tissuefit import SlidesFailedError, TissuefitError


@pytest.fixture
def embed(tiny_resnet, tmp_path):
    options = {"encoder": tiny_resnet, "levels": [56], "patch_size": 56}
    return lambda slides, **more: tissuefit.embed(slides, tmp_path / "out", **options, **more)


def test_coords_lead_openslide_to_the_patches_that_were_encoded(
    embed, picture, tiny_resnet, tmp_path
):
    path = write_with_bounds(tmp_path / "a.scn", picture, 3000, 2000)
    with h5py.File(embed(path)["a"]) as store:
        coords, features = store["coords"][:], store["features"][:]
    slide = openslide.OpenSlide(path)
    patches = [slide.read_region(tuple(corner), 0, (56, 56)) for corner in coords.tolist()]
    expected = tissuefit.PyramidFeatures(encoder=tiny_resnet, levels=[56]).fit_transform(patches)
    assert 15 * 11 <= len(coords) <= 16 * 12
    np.testing.assert_allclose(features, expected, atol=1e-5)


def test_a_40x_scan_has_tridents_attributes(embed, tmp_path):
    path = write_slide(tmp_path / "a.tif", tissue("pink", 224, 448), 0.25)
    with h5py.File(embed(path)["a"]) as store:
        assert store["coords"][:].tolist() == [[x, y] for y in (0, 112) for x in range(0, 448, 112)]
        assert dict(store["coords"].attrs) == {
            "patch_size": 56,
            "patch_size_level0": 112,
            "level0_magnification": 40,
            "target_magnification": 20,
            "overlap": 0,
            "name": "a",
            "level0_width": 448,
            "level0_height": 224,
        }
    with pytest.raises(TissuefitError, match=r"a\.h5: already exists"):
        embed(path, target_mpp=0.4)


def test_a_blank_slide_fails_alone_and_damaged_patches_are_left_out(embed, tmp_path):
    blank = write_slide(tmp_path / "blank.tif", np.full((300, 300, 3), 240, np.uint8), 0.5)
    torn = write_slide(tmp_path / "torn.tif", tissue("pink", 560, 560), 0.5, 1)
    damage_tile(torn, 0, 0, 1)
    with pytest.raises(SlidesFailedError, match=r"blank\.tif"), pytest.warns(match="damaged"):
        embed([blank, torn])
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["torn.h5"]
    with h5py.File(tmp_path / "out" / "torn.h5") as store:
        assert len(store["coords"]) == len(store["features"]) == 100 - 6 * 5


def test_clam_can_read_each_patch_from_its_level(embed, tiny_resnet, picture, tmp_path):
    path = write_slide(tmp_path / "a.tif", picture, 0.5, 2, "zlib")
    with h5py.File(embed(path, target_mpp=2)["a"]) as store:
        tags, coords, features = (
            dict(store["coords"].attrs),
            store["coords"][:],
            store["features"][:],
        )
    size = (tags["patch_size"],) * 2
    patches = [
        openslide.OpenSlide(path).read_region(tuple(c), tags["patch_level"], size) for c in coords
    ]
    expected = tissuefit.PyramidFeatures(encoder=tiny_resnet, levels=[56]).fit_transform(patches)
    np.testing.assert_allclose(features[:4], expected[:4], atol=1e-5)


def test_two_scales_are_not_mixed_in_one_folder(embed, slide, picture, tmp_path):
    embed(slide)
    with pytest.raises(TissuefitError, match=r"two\.h5.*mix"):
        embed(write_slide(tmp_path / "b.tif", picture[::-1], 0.5), target_mpp=1)


def test_a_full_disk_is_one_line(embed, tiny_resnet, slide, tmp_path):
    embed(slide)
    limited = (
        "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000));"
        "from tissuefit.cli.main import main; main()"
    )
    options = "--encoder", tiny_resnet, "--levels", 56, "--patch-size", 56
    result = python("-B", "-c", limited, "embed", slide, "-o", tmp_path / "full", *options)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1), result.stderr
    assert "cannot be written" in result.stderr
    assert not (tmp_path / "full").exists()
