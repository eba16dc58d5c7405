import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import save, tissue
from tissuefit import TissuefitError
from tissuefit.data.patches import ImageRequest, list_images, read_patches
from tissuefit.model.synthetic import mix_patches


def cut(source, size, step):
    [result] = read_patches([ImageRequest(*list_images(source), step)], size)
    return result


@given(st.integers(20, 300), st.integers(20, 300), st.sampled_from([0.5, 1.0, 1.3]))
def test_any_image_gives_whole_patches_that_about_cover_it(width, height, step):
    patches = cut(tissue("pink", height, width), (56, 40), step).patches
    assert {patch.shape for patch in patches} == {(40, 56, 3)}
    across, down = max(width / step / 56, 1), max(height / step / 40, 1)
    assert (across - 0.52) * (down - 0.52) <= len(patches) <= (across + 0.52) * (down + 0.52)


def test_a_larger_image_is_tiled_and_not_shrunk():
    pixels = tissue("pink", 56, 112)
    assert np.array_equal(np.hstack(cut(pixels, (56, 56), 1).patches), pixels)


def test_a_finer_image_is_brought_to_the_models_scale():
    pixels = tissue("pink")
    assert np.array_equal(cut(pixels.repeat(2, 0).repeat(2, 1), (56, 56), 2).patches, [pixels])


def test_the_hash_follows_the_pixels_and_not_the_file(tmp_path):
    sources = [save(tmp_path / name, tissue("pink")) for name in ("a.png", "b.tif")]
    digests = [cut(source, (56, 56), 1).digest for source in (*sources, tissue("pink", seed=1))]
    assert digests[0] == digests[1] != digests[2]


def test_one_array_is_one_image_and_a_stack_is_many():
    assert len(list_images(tissue("pink"))) == 1
    assert len(list_images(np.stack([tissue("pink")] * 3))) == 3


@pytest.mark.parametrize(
    ("image", "cause"),
    [(tissue("pink", 8, 8), "too small"), (tissue("pink") / 255, "expected.*uint8")],
)
def test_unusable_images_are_refused(image, cause):
    with pytest.raises(TissuefitError, match=cause):
        cut(image, (56, 56), 1)


def test_a_mixtures_fractions_are_its_pixels():
    by_class = [[np.full((30, 50, 3), label, np.uint8)] for label in range(4)]
    for seed in range(50):
        patch, fractions = mix_patches(by_class, np.random.default_rng(seed))
        np.testing.assert_allclose(np.bincount(patch.ravel(), minlength=4) / patch.size, fractions)
