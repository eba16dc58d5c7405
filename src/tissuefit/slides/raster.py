"""Turning polygons into masks. A pixel is inside a polygon if its centre is."""

import numpy as np
import shapely

from tissuefit.common.types import Bools, Floats
from tissuefit.slides.annotations.shapes import Area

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
