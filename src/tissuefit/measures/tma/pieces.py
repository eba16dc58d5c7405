"""The separate pieces of tissue on a tissue microarray, on a coarse copy of its map."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from tissuefit.common.types import Bools, Floats, Ints

#: The most pixels along the side of the coarse copy.
_MAX_SIDE = 1500
#: A piece that is this many cores long is several cores that touch.
_TOUCHING_FROM = 1.6


class TissuePieces(NamedTuple):
    """Whole cores, parts of torn ones, and debris. Lengths are in the coarse copy's pixels.

    Attributes:
        labels: Each pixel's piece, numbered from 1.
        step: How many pixels of the map span one of these.
        centres: Each piece's x and y.
        sizes: Each piece's area, as a share of that of a whole core.
        diameter: That of a whole core.
    """

    labels: Ints
    step: int
    centres: Floats
    sizes: Floats
    diameter: float


def find_pieces(tissue: Bools) -> TissuePieces:
    """Find the pieces in a mask, which must have some tissue."""
    step = math.ceil(max(tissue.shape) / _MAX_SIDE)
    padded = np.pad(tissue.view(np.uint8), [(0, -side % step) for side in tissue.shape])
    coarse = cv2.dilate(padded, np.ones((step, step), np.uint8), anchor=(0, 0))[::step, ::step]
    outlines, _ = cv2.findContours(coarse, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    filled = cv2.drawContours(np.zeros(coarse.shape, np.uint8), outlines, -1, (1,), cv2.FILLED)
    depths = cv2.distanceTransform(np.pad(filled, 1), cv2.DIST_L2, 5)[1:-1, 1:-1]
    count, found, stats, _ = cv2.connectedComponentsWithStats(filled)
    labels = np.asarray(found, np.int32)

    # The widest disc in a piece gives a core's diameter, even where cores touch.
    radii = np.zeros(count, np.float32)
    np.maximum.at(radii, labels, depths)
    areas = stats[1:, cv2.CC_STAT_AREA]
    radius = float(np.quantile(radii[1:], 0.7, weights=areas, method="inverted_cdf"))
    lengths = stats[:, [cv2.CC_STAT_WIDTH, cv2.CC_STAT_HEIGHT]].max(1)
    is_several = (lengths > _TOUCHING_FROM * 2 * radius)[labels] & (labels > 0)
    if (middles := is_several & (depths > 0.6 * radius)).any():
        _, nearest = cv2.distanceTransformWithLabels((~middles).view(np.uint8), cv2.DIST_L2, 5)
        pairs = labels[is_several].astype(int) * (int(nearest.max()) + 1) + nearest[is_several]
        labels[is_several] = count + np.unique(pairs, return_inverse=True)[1]

    rows, columns = np.nonzero(labels)
    _, pieces, pixels = np.unique(labels[rows, columns], return_inverse=True, return_counts=True)
    labels[rows, columns] = pieces + 1
    centres = np.column_stack(
        [np.bincount(pieces, axis + 0.5) / pixels for axis in (columns, rows)]
    )
    return TissuePieces(labels, step, centres, pixels / (math.pi * radius**2), 2 * radius)
