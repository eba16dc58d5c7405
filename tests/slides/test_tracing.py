import numpy as np
import scipy.ndimage
import shapely
from hypothesis import given
from hypothesis import strategies as st

from tissuefit.slides.tracing import polygons


@given(st.integers(0, 999), st.integers(1, 30), st.integers(1, 30), st.floats(0, 1))
def test_traced_polygons_are_valid_and_are_exactly_the_pixels(seed, height, width, share):
    region = np.random.default_rng(seed).random((height, width)) < share
    traced = polygons(region)
    assert shapely.is_valid(traced).all()
    assert shapely.multipolygons(traced).is_valid if len(traced) else not region.any()
    assert len(traced) == scipy.ndimage.label(region)[1]
    y, x = np.nonzero(region)
    pixels = shapely.union_all(shapely.box(x, y, x + 1, y + 1))
    assert shapely.symmetric_difference(shapely.union_all(traced), pixels).is_empty


def test_a_straight_side_has_no_vertex_but_its_ends():
    [traced] = polygons(np.pad(np.ones((40, 70), bool), 3))
    assert shapely.get_coordinates(traced).tolist() == [[3, 3], [73, 3], [73, 43], [3, 43], [3, 3]]
