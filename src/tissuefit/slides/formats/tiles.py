"""Putting a box of pixels together from the tiles that it touches."""

from collections.abc import Callable
from itertools import product

import numpy as np

from tissuefit.common.types import Pixels, Size


def assemble(
    tile_at: Callable[[int, int], Pixels | None], tile: Size, whole: Size, corner: Size, size: Size
) -> Pixels:
    """The pixels of the box that has this ``corner`` and ``size``.

    ``tile_at`` takes a row and a column. Missing tiles, and anything past the image's edge, are
    white.
    """
    (left, top), (width, height) = corner, tile
    right, bottom = min(left + size[0], whole[0]), min(top + size[1], whole[1])
    pixels = np.full((size[1], size[0], 3), 255, np.uint8)
    for y, x in product(
        range(top - top % height, bottom, height), range(left - left % width, right, width)
    ):
        if (found := tile_at(y // height, x // width)) is not None:
            x0, y0, x1, y1 = (
                max(x, left),
                max(y, top),
                min(x + width, right),
                min(y + height, bottom),
            )
            pixels[y0 - top : y1 - top, x0 - left : x1 - left] = found[
                y0 - y : y1 - y, x0 - x : x1 - x
            ]
    return pixels
