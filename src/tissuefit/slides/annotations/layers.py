"""Resolving overlaps between shapes, so that each point has at most one class."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import shapely

from tissuefit.common.types import Bools, Floats, Ints
from tissuefit.slides.annotations.shapes import OUTLINE, Area, Shape, areas_of, merged

#: A shape is inside another if this share of it is, as hand-drawn shapes often stray over the edge.
_NESTED = 0.9
#: In pixels. Outlines that were meant to meet overlap by less than this. Such slivers are harmless
#: and slow to cut out, so they are left.
_SLIVER_WIDTH = 0.5


class Layers(NamedTuple):
    #: What is left to each class that is not ignored.
    classes: dict[str, Area]
    #: The area dropped for each pair of classes that claim it, with neither inside the other.
    conflicts: dict[tuple[str, str], float]


def resolve_overlaps(shapes: Sequence[Shape]) -> Layers:
    """The innermost shape wins, and a partial overlap of two classes goes to neither."""
    shapes, _ = _in_parts([shape for shape in shapes if shape.label not in {None, OUTLINE}])
    areas, labels = areas_of(shapes), np.array([shape.label for shape in shapes], object)
    first, second, shared = _overlaps(areas, labels)
    inside = _is_inside(areas, first, second, shared)
    around = _is_inside(areas, second, first, shared)
    conflicts: dict[tuple[str, str], float] = defaultdict(float)
    for a, b, size in zip(
        *(part[~inside & ~around] for part in (first, second, shared)), strict=True
    ):
        if labels[a] < labels[b] and not (shapes[a].is_exclusion or shapes[b].is_exclusion):
            conflicts[labels[a], labels[b]] += float(size)
    return Layers(_grouped(shapes, list(labels), first[~inside], second[~inside]), dict(conflicts))


def as_drawn(shapes: Sequence[Shape], keys: Sequence[str | None]) -> dict[str, Area]:
    """The area under each key, which may overlap another's. Only exclusions are taken out."""
    shapes, owners = _in_parts(shapes)
    keys = [keys[owner] for owner in owners]
    areas = areas_of(shapes)
    first, second, shared = _overlaps(areas, np.array([shape.is_exclusion for shape in shapes]))
    cut = ~_is_inside(areas, first, second, shared)
    return _grouped(shapes, keys, first[cut], second[cut])


def _in_parts(shapes: Sequence[Shape]) -> tuple[list[Shape], Ints]:
    """Split shapes into single polygons, and give the index of the shape that each came from.

    One part of a brushed shape can lie inside another class while the next part does not.
    """
    parts, owners = shapely.get_parts(areas_of(shapes), return_index=True)
    return [Shape(part, shapes[i].label) for part, i in zip(parts, owners, strict=True)], owners


def _overlaps(areas: Any, kinds: Any) -> tuple[Ints, Ints, Floats]:
    """The pairs of overlapping shapes of different kinds, in both orders, and the shared area."""
    first, second = shapely.STRtree(areas).query(areas)
    differ = kinds[first] != kinds[second]
    first, second = first[differ], second[differ]
    # Prepare the shape with more points, and test the other against it. A slide's outline may
    # contain thousands of shapes.
    points = shapely.get_num_coordinates(areas)
    larger = (points[first] > points[second]) | (
        (points[first] == points[second]) & (first < second)
    )
    first, second = first[larger], second[larger]
    shapely.prepare(areas[first])
    meet = shapely.intersects(areas[first], areas[second])
    first, second = first[meet], second[meet]
    shared = shapely.area(areas[second])
    crossing = ~shapely.covers(areas[first], areas[second])
    overlaps = shapely.intersection(areas[first[crossing]], areas[second[crossing]])
    is_sliver = shapely.area(overlaps) < _SLIVER_WIDTH * shapely.length(overlaps) / 2
    shared[crossing] = np.where(is_sliver, 0, shapely.area(overlaps))
    first, second, shared = (part[shared > 0] for part in (first, second, shared))
    return np.append(first, second), np.append(second, first), np.tile(shared, 2)


def _is_inside(areas: Any, first: Ints, second: Ints, shared: Floats) -> Bools:
    """Whether each first shape is inside its second. If they nearly coincide, neither is."""
    sizes = shapely.area(areas)
    return np.asarray((shared >= _NESTED * sizes[first]) & (shared < _NESTED * sizes[second]))


def _grouped(
    shapes: Sequence[Shape], keys: Sequence[str | None], losers: Ints, winners: Ints
) -> dict[str, Area]:
    """The union of the shapes under each key, after each winner is subtracted from its loser."""
    areas, cuts = areas_of(shapes), defaultdict(list)
    for loser, winner in zip(losers.tolist(), winners.tolist(), strict=True):
        cuts[loser].append(winner)
    grouped = defaultdict(list)
    for index, (shape, key) in enumerate(zip(shapes, keys, strict=True)):
        if key and not shape.is_exclusion:
            cut = index in cuts
            grouped[key].append(
                shape.area.difference(merged(areas[cuts[index]])) if cut else shape.area
            )
    return {key: merged(grouped[key]) for key in sorted(grouped)}
