"""A stroke, and what it does to the areas that are drawn on a slide."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import shapely

from tissuefit.common.errors import TissuefitError
from tissuefit.common.types import Size
from tissuefit.slides.annotations import shapes
from tissuefit.slides.annotations.shapes import Area

#: One slide's areas, by class number. They never overlap, and a drawing is never changed in place.
type Drawing = dict[int, Area]
MAX_POINTS = 50_000
#: A stroke that changes less than this, in square pixels, changes nothing.
_ROUNDING = 1e-3


class Stroke(NamedTuple):
    """A brush's path or, with no radius, a polygon's corners.

    ``number`` is the class to draw. If it is None, the stroke erases.
    """

    points: Sequence[tuple[float, float]]
    radius: float | None
    number: int | None

    def area(self, size: Size) -> Area:
        """What the stroke covers of a slide of this size."""
        points = np.array(self.points, float).reshape(-1, 2)
        numbers = np.append(points, self.radius or 0)
        if not 0 < len(points) <= MAX_POINTS or not np.abs(numbers).max() < 1e8:
            raise TissuefitError(f"A stroke takes 1 to {MAX_POINTS:,} points on the slide.")
        if self.radius is None:
            area = shapes.repair(shapes.polygon(points))
        else:
            path = shapely.linestrings([*points, points[-1]]).simplify(abs(self.radius) / 10)
            area = path.buffer(self.radius, quad_segs=4)
        return _polygonal(area.intersection(shapely.box(0, 0, *size)))


def painted(drawing: Drawing, area: Area, number: int | None) -> Drawing:
    """The drawing with an area given to one class, or erased if ``number`` is None.

    If that changes nothing, the result is ``drawing`` itself.
    """
    if number is None:
        changed = sum(old.intersection(area).area for old in drawing.values())
    else:
        changed = (area.difference(drawing[number]) if number in drawing else area).area
    if changed < _ROUNDING:
        return drawing
    after = {
        other: _polygonal(old.difference(area)) if old.intersects(area) else old
        for other, old in drawing.items()
        if other != number
    }
    if number is not None:
        after[number] = _polygonal(area.union(drawing.get(number, area)))
    return {n: kept for n, kept in sorted(after.items()) if not kept.is_empty}


def relabelled(drawing: Drawing, old: int, new: int | None) -> Drawing:
    """The drawing with one class's areas given to another, or erased if ``new`` is None."""
    rest = {number: area for number, area in drawing.items() if number != old}
    return rest if new is None else painted(rest, drawing[old], new)


def reverted(now: Drawing, before: Drawing, after: Drawing) -> Drawing:
    """Take back the change from ``before`` to ``after``, but keep whatever was drawn since."""
    if now == after:
        return before
    nothing, result = shapely.Polygon(), before
    for number in after:
        erased = after[number].difference(now.get(number, nothing))
        result = painted(result, _polygonal(erased), None)
    for number in now:
        added = now[number].difference(after.get(number, nothing))
        result = painted(result, _polygonal(added), number)
    return result


def _polygonal(area: Area) -> Area:
    return shapes.polygonal(np.array([area]))[0]
