import mahotas
import numpy as np
import pytest
import skimage.data
import skimage.measure
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image

import tissuefit
from tissuefit.features.handcrafted import handcrafted_features, haralick

SECTION = np.ascontiguousarray(skimage.data.immunohistochemistry()[100:324, 200:424])


def reference(grey):
    """mahotas sizes its matrix by the brightest pixel, and ours always has 256 levels."""
    assert grey.max() == 255
    return mahotas.features.haralick(grey).mean(0)


def test_all_532_agree_with_scikit_image_numpy_and_mahotas():
    patch = SECTION.copy()
    patch[0, 0] = 255
    grey = np.array(Image.fromarray(patch).convert("L"))
    [found] = tissuefit.PyramidFeatures("handcrafted").fit_transform(patch)
    moments = skimage.measure.moments_central(grey.T.astype(float))
    hu = skimage.measure.moments_hu(skimage.measure.moments_normalized(moments))
    histogram = np.histogramdd(patch.reshape(-1, 3), 8, [(0, 256)] * 3)[0].ravel() / grey.size
    np.testing.assert_allclose(found, [*hu, *histogram, *reference(grey)], rtol=5e-3)


@given(
    arrays(
        np.uint8, array_shapes(min_dims=2, max_dims=2, min_side=4, max_side=20), fill=st.nothing()
    )
)
def test_haralick_is_mahotas(grey):
    grey[1, 1], grey[2, 2] = 255, 0
    np.testing.assert_allclose(haralick(grey), reference(grey), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("level", [0, 255])
def test_a_blank_patch_has_finite_features(level):
    assert np.isfinite(handcrafted_features(np.full((150, 150, 3), level, np.uint8))).all()
