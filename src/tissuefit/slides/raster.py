"""Converting between masks and polygons. A pixel is inside a polygon if its centre is."""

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
    """Rasterise an area onto a mask of this shape.

    Returns the window of the mask that the area's bounds span, and which pixels of that window are
    inside the area.
    """
    return fill(edges_of(area) / pixel_size, shape)


def edges_of(area: Area) -> Floats:
    """The straight edges of an area's outlines and holes, as (edges, 2 ends, x and y)."""
    points, rings = shapely.get_coordinates(
        shapely.get_rings(shapely.get_parts(area)), return_index=True
    )
    return np.asarray(np.stack([points[:-1], points[1:]], 1)[np.diff(rings) == 0])


def fill(edges: Floats, shape: tuple[int, ...]) -> tuple[Window, Bools]:
    """Like ``rasterise``, but from edges that are given in the mask's pixels.

    Edges that cross no row of the mask may be left out.
    """
    if not len(edges):
        return (slice(0, 0), slice(0, 0)), np.zeros((0, 0), bool)
    edges = edges - 0.5
    end_pixels = np.ceil(edges).astype(int).clip(0, shape[1::-1])
    (left, right), (top, bottom) = ((axis.min(), axis.max()) for axis in end_pixels.T)
    # Each edge flips every pixel to its right, on each row whose centre it crosses.
    counts = np.abs(end_pixels[:, 1, 1] - end_pixels[:, 0, 1])
    edge_indices = np.repeat(np.arange(len(counts)), counts)
    rows = np.minimum(*end_pixels[:, :, 1].T)[edge_indices] + np.arange(len(edge_indices))
    rows -= (counts.cumsum() - counts)[edge_indices]
    (x, y), (dx, dy) = edges[edge_indices, 0].T, (edges[:, 1] - edges[:, 0])[edge_indices].T
    columns = np.ceil(x + (rows - y) * dx / dy).astype(int).clip(left, right)
    flips = np.zeros((bottom - top, right - left + 1), np.uint8)
    np.bitwise_xor.at(flips, (rows - top, columns - left), 1)
    inside = np.bitwise_xor.accumulate(flips, 1)[:, :-1].astype(bool)
    return (slice(top, bottom), slice(left, right)), inside


def polygons(region: Bools) -> Any:
    """An array of valid polygons along the outer edges of a region's pixels."""
    traced = _trace(region)
    # Pixels that meet only at a corner make a ring touch itself.
    self_touching = ~shapely.is_valid(traced)
    traced[self_touching] = repair(traced[self_touching])
    return shapely.get_parts(traced)


def subsampled(region: Bools, max_corners: int) -> tuple[Bools, int]:
    """Subsample a region with the smallest step that leaves at most ``max_corners`` corners.

    Returns the subsampled region and the step. Unlike smoothing, subsampling favours neither a
    class nor its surroundings, and so keeps the class's area.
    """
    step = 1
    while True:
        coarse = region[step // 2 :: step, step // 2 :: step]
        row_changes = coarse[1:] ^ coarse[:-1]
        if np.count_nonzero(row_changes[:, 1:] ^ row_changes[:, :-1]) <= max_corners:
            return np.ascontiguousarray(coarse), step
        step += 1


def without_corner_contacts(region: Bools) -> Bools:
    """A copy in which no two pixels meet only at a corner, so that it traces many times faster.

    The top left pixel of each such square of four is flipped, which adds as much as it removes.
    """
    region = region.copy()
    first, right, below, last = region[:-1, :-1], region[:-1, 1:], region[1:, :-1], region[1:, 1:]
    while (is_contact := (first == last) & (right == below) & (first != right)).any():
        first ^= is_contact
    return region


def _trace(region: Bools) -> Any:
    if not region.any():
        return np.empty(0, object)
    left, top, width, height = cv2.boundingRect(region.view(np.uint8))
    # OpenCV traces pixel centres. At twice the size, each of those stands for one pixel corner.
    part = region[top : top + height, left : left + width].view(np.uint8)
    doubled = cv2.resize(part, None, fx=2, fy=2, interpolation=cv2.INTER_NEAREST)
    contours, hierarchy = cv2.findContours(doubled, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    corners = (np.concatenate(contours)[:, 0] + 1) // 2 + (left, top)
    ring_indices = np.repeat(np.arange(len(contours)), [len(contour) for contour in contours])
    rings = shapely.remove_repeated_points(shapely.linearrings(corners, indices=ring_indices))
    parents = hierarchy[0, :, 3]
    shells = np.where(parents < 0, np.arange(len(parents)), parents)
    order = np.lexsort((parents >= 0, shells))
    return shapely.polygons(rings[order], indices=np.unique(shells[order], return_inverse=True)[1])
