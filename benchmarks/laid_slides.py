"""Large slides that are laid from squares of the lung's test images.

They are as finely mixed as real tissue, so they make far more outlines than a mosaic does.
"""

from functools import cache
from itertools import product

import cv2
import imagecodecs
import numpy as np
import tifffile

from benchmarks.masked_sets import lung

#: A square's side in microns, and a stored tile's in pixels.
SQUARE, TILE = 512, 256
_GLASS = 242
_ENCODERS = {
    "jpeg": lambda tile: imagecodecs.jpeg8_encode(tile, level=85),
    "jpeg2000": lambda tile: imagecodecs.jpeg2k_encode(tile, level=40, codecformat="j2k"),
}


@cache
def lung_squares():
    """A square of each test image at 1 µm a pixel, and last a square of glass."""
    padded = (
        np.pad(section.pixels(), ((0, SQUARE), (0, SQUARE), (0, 0)), "reflect")
        for section in lung().test
    )
    return [*(p[:SQUARE, :SQUARE] for p in padded), np.full((SQUARE, SQUARE, 3), _GLASS, np.uint8)]


def write_laid_slide(path, side, mpp=0.5, *, tissue=1.0, levels=3, compression="jpeg"):
    """A tiled TIFF with a level at each factor of 4. This share of it, in the middle, is tissue."""
    squares = lung_squares()
    across = int(np.ceil(side * mpp / SQUARE))
    laid = round(across * np.sqrt(tissue))
    start = (across - laid) // 2
    # The tiles of the coarsest level reach far past the slide's edge.
    picks = np.full((across + TILE, across + TILE), len(squares) - 1)
    picks[start : start + laid, start : start + laid] = np.random.default_rng(0).integers(
        len(squares) - 1, size=(laid, laid)
    )
    with tifffile.TiffWriter(path, bigtiff=True) as file:
        for factor in (4**level for level in range(levels)):
            file.write(
                _tiles(picks, side // factor, round(SQUARE / mpp / factor), _ENCODERS[compression]),
                shape=(side // factor, side // factor, 3),
                dtype=np.uint8,
                tile=(TILE, TILE),
                compression=compression,
                resolution=(1e4 / mpp / factor,) * 2,
                resolutionunit="centimeter",
                subfiletype=int(factor > 1),
                metadata=None,
            )
    return path


def _tiles(picks, side, square_side, encode):
    """The encoded tiles of one level, row by row."""
    method = cv2.INTER_CUBIC if square_side > SQUARE else cv2.INTER_AREA
    squares = [cv2.resize(s, (square_side,) * 2, interpolation=method) for s in lung_squares()]
    count = max(TILE // square_side, 1)

    @cache
    def encoded(rows, top, left):
        picture = np.vstack([np.hstack([squares[pick] for pick in row]) for row in rows])
        return encode(np.ascontiguousarray(picture[top : top + TILE, left : left + TILE]))

    for y, x in product(range(0, side, TILE), repeat=2):
        (row, top), (column, left) = divmod(y, square_side), divmod(x, square_side)
        rows = picks[row : row + count, column : column + count].tolist()
        yield encoded(tuple(map(tuple, rows)), top, left)
