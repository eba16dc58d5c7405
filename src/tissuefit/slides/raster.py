"""Between masks and polygons, exactly: a pixel is inside if its centre is."""

from typing import Any

import cv2
import numpy as np
import shapely

from tissuefit.common.types import Bools, Floats
from tissuefit.slides.annotations.shapes import Area, repair

Window = tuple[slice, slice]


def rasterise(
    area: Area, pixel_size: tuple[float, float], shape: tuple[int, ...]
) -> tuple[Window, Bools]:
    """The part of a mask of this shape that an area's bounds span, and which of it is inside."""
    return fill(edges_of(area) / pixel_size, shape)


def edges_of(area: Area) -> Floats:
    """The straight edges of an area's outlines and holes, as (edges, 2 ends, x and y)."""
    points, rings = shapely.get_coordinates(
        shapely.get_rings(shapely.get_parts(area)), return_index=True
    )
    return np.asarray(np.stack([points[:-1], points[1:]], 1)[np.diff(rings) == 0])


def fill(edges: Floats, shape: tuple[int, ...]) -> tuple[Window, Bools]:
    """As ``rasterise``, from edges in the mask's pixels. Those that cross no row may be absent."""
    if not len(edges):
        return (slice(0, 0), slice(0, 0)), np.zeros((0, 0), bool)
    edges = edges - 0.5
    cells = np.ceil(edges).astype(int).clip(0, shape[1::-1])
    (left, right), (top, bottom) = ((axis.min(), axis.max()) for axis in cells.T)
    # Each edge flips every pixel to its right, on each row whose centre it crosses.
    counts = np.abs(cells[:, 1, 1] - cells[:, 0, 1])
    owners = np.repeat(np.arange(len(counts)), counts)
    rows = np.minimum(*cells[:, :, 1].T)[owners] + np.arange(len(owners))
    rows -= (counts.cumsum() - counts)[owners]
    (x, y), (dx, dy) = edges[owners, 0].T, (edges[:, 1] - edges[:, 0])[owners].T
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


def thinned(region: Bools, max_corners: int) -> tuple[Bools, int]:
    """Every ``step``-th pixel, with the least step whose outline has few enough corners.

    Unlike smoothing, this favours neither a class nor what is around it, and so keeps its area.
    """
    step = 1
    while True:
        coarse = region[step // 2 :: step, step // 2 :: step]
        rising = coarse[1:] ^ coarse[:-1]
        if np.count_nonzero(rising[:, 1:] ^ rising[:, :-1]) <= max_corners:
            return np.ascontiguousarray(coarse), step
        step += 1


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
