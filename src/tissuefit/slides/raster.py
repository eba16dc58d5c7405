"""Between masks and polygons, exactly: a pixel is inside if its centre is."""

from typing import Any

import cv2
import numpy as np
import shapely

from tissuefit.common.types import Bools
from tissuefit.slides.annotations.shapes import Area, repair

Window = tuple[slice, slice]


def rasterise(
    area: Area, pixel_size: tuple[float, float], shape: tuple[int, ...]
) -> tuple[Window, Bools]:
    """The part of a mask of this shape that an area's bounds span, and which of it is inside."""
    points, rings = shapely.get_coordinates(
        shapely.get_rings(shapely.get_parts(area)), return_index=True
    )
    if not len(points):
        return (slice(0, 0), slice(0, 0)), np.zeros((0, 0), bool)
    points = points / pixel_size - 0.5
    cells = np.ceil(points).astype(int).clip(0, shape[1::-1])
    (left, top), (right, bottom) = cells.min(0), cells.max(0)
    # Each edge flips every pixel to its right, on each row whose centre it crosses.
    counts = np.abs(np.diff(cells[:, 1])) * (np.diff(rings) == 0)
    edges = np.repeat(np.arange(len(counts)), counts)
    rows = np.minimum(cells[:-1, 1], cells[1:, 1])[edges] + np.arange(len(edges))
    rows -= (counts.cumsum() - counts)[edges]
    (x, y), (dx, dy) = points[edges].T, np.diff(points, axis=0)[edges].T
    columns = np.ceil(x + (rows - y) * dx / dy).astype(int).clip(left, right)
    flips = np.zeros((bottom - top, right - left + 1), np.uint8)
    np.bitwise_xor.at(flips, (rows - top, columns - left), 1)
    inside = np.bitwise_xor.accumulate(flips, 1)[:, :-1].astype(bool)
    return (slice(top, bottom), slice(left, right)), inside


def polygons(region: Bools) -> Any:
    """An array of valid polygons along the outer edges of a region's pixels."""
    drawn = _trace(region)
    # Pixels that meet only at a corner make a ring touch itself.
    touching = ~shapely.is_valid(drawn)
    drawn[touching] = repair(drawn[touching])
    return shapely.get_parts(drawn)


def _trace(region: Bools) -> Any:
    if not region.any():
        return np.empty(0, object)
    left, top, width, height = cv2.boundingRect(region.view(np.uint8))
    # OpenCV traces pixel centres. At twice the size, each of those stands for one pixel corner.
    part = region[top : top + height, left : left + width].view(np.uint8)
    doubled = cv2.resize(part, None, fx=2, fy=2, interpolation=cv2.INTER_NEAREST)
    contours, tree = cv2.findContours(doubled, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    corners = (np.concatenate(contours)[:, 0] + 1) // 2 + (left, top)
    owners = np.repeat(np.arange(len(contours)), [len(contour) for contour in contours])
    rings = shapely.remove_repeated_points(shapely.linearrings(corners, indices=owners))
    parents = tree[0, :, 3]
    shells = np.where(parents < 0, np.arange(len(parents)), parents)
    order = np.lexsort((parents >= 0, shells))
    return shapely.polygons(rings[order], indices=np.unique(shells[order], return_inverse=True)[1])
