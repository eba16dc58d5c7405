"""Choosing patches on annotated slides: inside the regions, and spread over all of them."""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, count, islice, product
from typing import Any, NamedTuple

import numpy as np
import shapely

from tissuefit.common.arguments import argument
from tissuefit.common.errors import TissuefitError
from tissuefit.common.types import Ints, Size
from tissuefit.data.annotated import AnnotatedSlide
from tissuefit.data.example import Example, SlidePatch
from tissuefit.data.label_raster import UNLABELLED, LabelRaster
from tissuefit.slides.annotations.shapes import Area

#: The side of the smallest box, as a share of a patch's. Regions that are too thin to hold one are
#: used only as a last resort.
_SMALLEST_BOX = 1 / 8
#: A class with fewer patches than this gets more, by letting them overlap by half.
ENOUGH_PATCHES = 100
#: A region with this many times the area of its largest box is long and thin, like a stroke.
_STROKE_AREA = 6
_MAX_CANDIDATES = 250_000
_TESTED_AT_ONCE = 256


class PatchBox(NamedTuple):
    """A box on one of the slides, in the model's pixels. A patch is centred on it."""

    slide: int
    left: int
    top: int
    size: Size


def sample_boxes(areas: Sequence[Area], patch: Size, limit: int, seed: int = 0) -> list[PatchBox]:
    """Up to ``limit`` boxes for one class, given its area on each slide in the model's pixels."""
    boxes = list(islice(_round_robin(areas, patch, 1, seed), limit))
    if len(boxes) < (wanted := min(limit, ENOUGH_PATCHES)):
        boxes = max(boxes, list(islice(_round_robin(areas, patch, 0.5, seed), wanted)), key=len)
    return boxes or _points_in(areas, patch, wanted, seed)


def _points_in(areas: Sequence[Area], patch: Size, count: int, seed: int) -> list[PatchBox]:
    """Boxes of one pixel along very thin regions, about half a patch apart."""
    boxes = {}
    for slide, area in enumerate(areas):
        outline = shapely.segmentize(area, min(patch) / 4)
        for left, top in shapely.get_coordinates(outline).astype(int).tolist():
            boxes[slide, 2 * left // patch[0], 2 * top // patch[1]] = PatchBox(
                slide, left, top, (1, 1)
            )
    found = list(boxes.values())
    return [found[row] for row in np.random.default_rng(seed).permutation(len(found))[:count]]


def _round_robin(areas: Sequence[Area], patch: Size, apart: float, seed: int) -> Iterator[PatchBox]:
    """Boxes from each slide in turn, until all have run out.

    ``apart`` is the least distance between two boxes, as a share of their side.
    """
    rng = np.random.default_rng(seed)
    waiting = [_on_slide(int(i), areas[i], patch, apart, seed) for i in rng.permutation(len(areas))]
    while waiting:
        waiting, current = [], waiting
        for slide_boxes in current:
            if box := next(slide_boxes, None):
                waiting.append(slide_boxes)
                yield box


def _on_slide(slide: int, area: Area, patch: Size, apart: float, seed: int) -> Iterator[PatchBox]:
    """Boxes from the regions of one slide.

    Every second box comes from a region that has had none. The rest go to regions in proportion to
    the square root of their area, so that one large region does not take them all.
    """
    regions = shapely.get_parts(area)
    widths = np.sqrt(shapely.area(regions))
    unstarted = [i for i in np.argsort(widths).tolist() if widths[i] >= _SMALLEST_BOX * min(patch)]
    started: list[tuple[float, int, Iterator[tuple[int, int, Size]]]] = []
    for turn in count():
        if unstarted and not (started and turn % 2):
            due, index = 0.0, unstarted.pop()
            boxes = _in_region(regions[index], patch, apart, seed)
        elif started:
            due, index, boxes = heapq.heappop(started)
        else:
            return
        if box := next(boxes, None):
            yield PatchBox(slide, *box)
            heapq.heappush(started, (due + 1 / widths[index], index, boxes))


def _in_region(
    region: Area, patch: Size, apart: float, seed: int
) -> Iterator[tuple[int, int, Size]]:
    """Boxes of a patch's size inside a region, or of the largest size that fits."""
    shapely.prepare(region)
    grid_corners = _inside(region, _grid_corners(region, patch, 1, seed), patch)
    if first := next(grid_corners, None):
        size, corners = patch, chain([first], grid_corners)
    else:
        centre = shapely.maximum_inscribed_circle(region, min(patch) / 64).coords[0]
        sizes = (np.linspace(1, _SMALLEST_BOX, 29)[:, None] * patch).round().astype(int)
        starts = (centre - sizes / 2).round().astype(int)
        fitting = np.flatnonzero(_covered(region, starts, sizes))
        if not len(fitting):
            return
        best = fitting[0]
        # In a long, thin region the largest box fits only at the widest point, so use a smaller.
        if region.area > _STROKE_AREA * np.prod(sizes[best]):
            best = fitting[sizes[fitting, 0] >= 0.7 * sizes[best, 0]][-1]
        size, corners = tuple(sizes[best].tolist()), chain([starts[best].tolist()])

    def finer() -> Iterator[list[int]]:
        yield from _inside(region, _grid_corners(region, size, 4, seed), size)

    gap_x, gap_y = size[0] * apart, size[1] * apart
    taken: dict[tuple[float, ...], list[tuple[int, int]]] = defaultdict(list)
    for x, y in chain(corners, finer()):
        buckets = product(*((at - 1, at, at + 1) for at in (x // gap_x, y // gap_y)))
        near = (corner for bucket in buckets for corner in taken.get(bucket, ()))
        if not any(abs(x - left) < gap_x and abs(y - top) < gap_y for left, top in near):
            taken[x // gap_x, y // gap_y].append((x, y))
            yield x, y, size


def _grid_corners(region: Area, size: Size, parts: int, seed: int) -> Ints:
    """Candidate corners of boxes, in random order, on a grid centred in the region's bounds.

    The grid has ``parts`` steps along a box's side, or fewer if that would give too many corners.
    """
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
        batch = corners[start : start + _TESTED_AT_ONCE]
        batch = batch[shapely.contains_xy(region, *(batch + np.divide(size, 2)).T)]
        yield from batch[_covered(region, batch, size)].tolist()


def _covered(region: Area, corners: Ints, sizes: Any) -> Any:
    return shapely.covers(region, shapely.box(*corners.T, *(corners + sizes).T))


#: The side of the small image in which a patch's classes are counted.
_COUNTED_SIDE = 32


def cut_patches(
    slides: Sequence[AnnotatedSlide], patch: Size, limit: int, seed: int
) -> list[Example]:
    """Up to ``limit`` patches of each class, in slide order.

    A patch around a small region also shows its surroundings. If those are mostly of another
    class, the patch is used only where its own class is short of patches.
    """
    classes = sorted({name for slide in slides for name in slide.areas})
    rasters = [LabelRaster(slide.areas, classes) for slide in slides]

    def purity(spot: PatchBox, label: int) -> float:
        if spot.size == patch:
            return 1
        slide = slides[spot.slide]
        left, top = SlidePatch(slide.scan, *spot[1:]).corner_of_patch(patch, slide.size)
        box = left, top, left + patch[0], top + patch[1]
        labels = rasters[spot.slide].draw(box, (_COUNTED_SIDE, _COUNTED_SIDE))
        return float(np.sum(labels == label) / max(np.sum(labels != UNLABELLED), 1))

    chosen = []
    for label, name in enumerate(classes):
        areas = [slide.areas.get(name, shapely.Polygon()) for slide in slides]
        spots = sample_boxes(areas, patch, limit, seed)
        if not spots:
            path = next(slide.scan.source for slide in slides if name in slide.areas)
            raise TissuefitError(
                f"{path}: no region of {name!r} is left once overlaps are taken out. Draw it apart "
                f"from the other classes, or pass {argument('ignore', name)}."
            )
        purities = np.array([purity(spot, label) for spot in spots])
        count = max(np.count_nonzero(purities > 0.5), ENOUGH_PATCHES)
        chosen += [(spots[row], name) for row in np.argsort(-purities, kind="stable")[:count]]
    chosen.sort(key=lambda item: (item[0].slide, item[0].top, item[0].left))
    return [slides[spot.slide].example(name, *spot[1:]) for spot, name in chosen]
