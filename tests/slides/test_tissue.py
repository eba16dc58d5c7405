import numpy as np
import pytest

from tissuefit.slides.tissue import find_tissue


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
    assert not find_tissue(overview, 8).any()


def test_pale_tissue_keeps_its_exact_outline():
    overview = glass((242, 242, 242))
    overview[40:100, 60:150] = 238, 222, 234
    expected = np.zeros((200, 200), bool)
    expected[40:100, 60:150] = True
    assert np.array_equal(find_tissue(overview, 8), expected)


def test_fat_is_kept_whole():
    overview = glass((242, 242, 242))
    overview[40:141:10, 40:141] = overview[40:141, 40:141:10] = 226
    found = find_tissue(overview, 8)
    assert found[40:141, 40:141].all()
    assert found.sum() == 101**2


def test_scattered_nuclei_in_unstained_stroma_are_not_dust():
    overview = glass((242, 242, 242))
    overview[40:140:3, 40:140:3] = 150, 150, 200
    assert find_tissue(overview, 8)[45:135, 45:135].all()
