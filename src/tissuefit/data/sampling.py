"""Boxes on which to centre patches: wholly inside annotated regions, and spread over them all."""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, count, islice, product
from typing import Any, NamedTuple

import numpy as np
import shapely

from tissuefit.common.types import Ints, Size
from tissuefit.slides.annotations.shapes import Area

#: A region that holds no box of this much of a patch's side is used only if its class has no other.
SMALLEST = 1 / 8
#: A class with fewer patches than this gets more, by letting them overlap by half.
ENOUGH = 100
#: A region with the area of this many of its largest boxes is a stroke.
_LONG = 6
_MAX_CANDIDATES = 250_000
_TESTED_AT_ONCE = 256


class Spot(NamedTuple):
    slide: int
    left: int
    top: int
    size: Size


def sample(areas: Sequence[Area], patch: Size, limit: int, seed: int = 0) -> list[Spot]:
    """Up to ``limit`` boxes for one class, given its area on each slide in the model's pixels."""
    spots = list(islice(_by_turns(areas, patch, 1, seed), limit))
    if len(spots) < (wanted := min(limit, ENOUGH)):
        spots = max(spots, list(islice(_by_turns(areas, patch, 0.5, seed), wanted)), key=len)
    return spots or _points_in(areas, patch, wanted, seed)


def _points_in(areas: Sequence[Area], patch: Size, count: int, seed: int) -> list[Spot]:
    """Boxes of one pixel along very thin regions, about half a patch apart."""
    spots = {}
    for slide, area in enumerate(areas):
        outline = shapely.segmentize(area, min(patch) / 4)
        for left, top in shapely.get_coordinates(outline).astype(int).tolist():
            spots[slide, 2 * left // patch[0], 2 * top // patch[1]] = Spot(slide, left, top, (1, 1))
    found = list(spots.values())
    return [found[row] for row in np.random.default_rng(seed).permutation(len(found))[:count]]


def _by_turns(areas: Sequence[Area], patch: Size, apart: float, seed: int) -> Iterator[Spot]:
    """Slides take turns, so each gives as many as any other until it runs out."""
    rng = np.random.default_rng(seed)
    waiting = [_on_slide(int(i), areas[i], patch, apart, seed) for i in rng.permutation(len(areas))]
    while waiting:
        waiting, current = [], waiting
        for spots in current:
            if spot := next(spots, None):
                waiting.append(spots)
                yield spot


def _on_slide(slide: int, area: Area, patch: Size, apart: float, seed: int) -> Iterator[Spot]:
    """Every other turn goes to a region that has had none. The rest go by width, not area."""
    regions = shapely.get_parts(area)
    widths = np.sqrt(shapely.area(regions))
    fresh = [i for i in np.argsort(widths).tolist() if widths[i] >= SMALLEST * min(patch)]
    started: list[tuple[float, int, Iterator[tuple[int, int, Size]]]] = []
    for turn in count():
        if fresh and not (started and turn % 2):
            due, index = 0.0, fresh.pop()
            boxes = _in_region(regions[index], patch, apart, seed)
        elif started:
            due, index, boxes = heapq.heappop(started)
        else:
            return
        if box := next(boxes, None):
            yield Spot(slide, *box)
            heapq.heappush(started, (due + 1 / widths[index], index, boxes))


def _in_region(
    region: Area, patch: Size, apart: float, seed: int
) -> Iterator[tuple[int, int, Size]]:
    """Boxes of a patch's size, or if none fits, of the largest size that does."""
    shapely.prepare(region)
    lattice = _inside(region, _lattice(region, patch, 1, seed), patch)
    if first := next(lattice, None):
        size, corners = patch, chain([first], lattice)
    else:
        centre = shapely.maximum_inscribed_circle(region, min(patch) / 64).coords[0]
        sizes = (np.linspace(1, SMALLEST, 29)[:, None] * patch).round().astype(int)
        starts = (centre - sizes / 2).round().astype(int)
        fitting = np.flatnonzero(_covered(region, starts, sizes))
        if not len(fitting):
            return
        best = fitting[0]
        if region.area > _LONG * np.prod(sizes[best]):  # Only its widest point holds the largest.
            best = fitting[sizes[fitting, 0] >= 0.7 * sizes[best, 0]][-1]
        size, corners = tuple(sizes[best].tolist()), chain([starts[best].tolist()])

    def finer() -> Iterator[list[int]]:
        yield from _inside(region, _lattice(region, size, 4, seed), size)

    gap_x, gap_y = size[0] * apart, size[1] * apart
    taken: dict[tuple[float, ...], list[tuple[int, int]]] = defaultdict(list)
    for x, y in chain(corners, finer()):
        cells = product(*((at - 1, at, at + 1) for at in (x // gap_x, y // gap_y)))
        near = (corner for cell in cells for corner in taken.get(cell, ()))
        if not any(abs(x - left) < gap_x and abs(y - top) < gap_y for left, top in near):
            taken[x // gap_x, y // gap_y].append((x, y))
            yield x, y, size


def _lattice(region: Area, size: Size, parts: int, seed: int) -> Ints:
    """Corners at ``parts`` steps to a box, centred in the region's bounds, in random order."""
    low, high = np.ceil(region.bounds[:2]), np.floor(region.bounds[2:])
    room = high - low - size
    steps = np.divide(size, parts)
    steps *= max(math.sqrt(np.prod(room.clip(0) / steps) / _MAX_CANDIDATES), 1)
    axes: Iterator[Any] = (
        np.arange(start + spare % step / 2, start + spare + 0.5, step) if spare >= 0 else []
        for start, spare, step in zip(low, room, steps, strict=True)
    )
    corners = np.dstack(np.meshgrid(*axes)).reshape(-1, 2).astype(int)
    return corners[np.random.default_rng(seed).permutation(len(corners))]


def _inside(region: Area, corners: Ints, size: Size) -> Iterator[list[int]]:
    for start in range(0, len(corners), _TESTED_AT_ONCE):
        some = corners[start : start + _TESTED_AT_ONCE]
        some = some[shapely.contains_xy(region, *(some + np.divide(size, 2)).T)]
        yield from some[_covered(region, some, size)].tolist()


def _covered(region: Area, corners: Ints, sizes: Any) -> Any:
    return shapely.covers(region, shapely.box(*corners.T, *(corners + sizes).T))
