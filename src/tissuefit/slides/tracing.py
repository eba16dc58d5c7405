"""Tracing a mask as valid polygons, whose vertices are the corners of its pixels."""

from typing import Any

import cv2
import numpy as np
import shapely

from tissuefit.common.types import Bools, Ints


def polygons(region: Bools) -> Any:
    """An array with a polygon for each set of pixels that are connected by their sides.

    OpenCV's contours touch themselves wherever two pixels meet only at a corner, and repairing
    those takes far longer than tracing. So each outline is followed here, from corner to corner,
    with its own pixels on the right.
    """
    if not region.any():
        return np.empty(0, object)
    left, top, width, height = cv2.boundingRect(region.view(np.uint8))
    corners, around = _corners(np.pad(region[top : top + height, left : left + width], 1))
    # An edge leaves a corner if it has a pixel of the region on its right, and none on its left.
    is_edge = (around > 0) & (np.roll(around, 1, 1) == 0)
    starts, directions = np.nonzero(is_edge)
    components = around[starts, directions]
    ends = _next_corners(corners)[starts, directions]
    # An outline turns left if that keeps it beside its component, and otherwise right.
    turns = np.where(around[ends, directions - 1] == components, -1, 1)
    edge_indices = is_edge.cumsum().reshape(is_edge.shape) - 1
    edges, ring_indices = _cycles(edge_indices[ends, (directions + turns) % 4].tolist())
    rings = shapely.linearrings(corners[starts[edges]] + (left, top), indices=ring_indices)
    # A component's first ring starts at its top row, so it is the shell, and the others are holes.
    owners = components[edges[np.diff(ring_indices, prepend=-1) > 0]]
    order = np.argsort(owners, stable=True)
    return shapely.polygons(rings[order], indices=owners[order] - 1)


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


def _corners(padded: Bools) -> tuple[Ints, Ints]:
    """The x and y of each point at which an outline turns, row by row, and the pixels around it.

    Each of those four pixels is given as the number of its component, or 0. They are in the order
    in which they lie to the right of someone who leaves the point going east, south, west or north.
    """
    across, down = padded[:, 1:] ^ padded[:, :-1], padded[1:] ^ padded[:-1]
    is_corner = (across[1:] | across[:-1]) & (down[:, 1:] | down[:, :-1])
    y, x = np.unravel_index(np.flatnonzero(is_corner), is_corner.shape)
    components = np.asarray(cv2.connectedComponents(padded.view(np.uint8), connectivity=4)[1])
    around = components[y[:, None] + (1, 1, 0, 0), x[:, None] + (1, 0, 0, 1)]
    return np.column_stack([x, y]), around.astype(int)


def _next_corners(corners: Ints) -> Ints:
    """For each corner, the index of the nearest one to the east, south, west and north."""
    by_row, by_column = np.arange(len(corners)), np.argsort(corners[:, 0], stable=True)
    south, north = np.empty_like(by_row), np.empty_like(by_row)
    south[by_column], north[by_column] = np.roll(by_column, -1), np.roll(by_column, 1)
    return np.column_stack([by_row + 1, south, by_row - 1, north])


def _cycles(successors: list[int]) -> tuple[Ints, Ints]:
    """The items of a permutation in the order of its cycles, and the index of each one's cycle."""
    is_visited = [False] * len(successors)
    items, firsts = [], []
    for first in range(len(successors)):
        item = first
        while not is_visited[item]:
            is_visited[item] = True
            items.append(item)
            firsts.append(first)
            item = successors[item]
    return np.array(items), np.cumsum(np.diff(firsts, prepend=0) > 0)
