"""The common form of all annotation files: labelled areas, and counts of the other objects."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely

from tissuefit.common.colours import Colour
from tissuefit.common.errors import TissuefitError
from tissuefit.common.types import Floats
from tissuefit.slides.annotations.scenes import scene_corner
from tissuefit.slides.slide import Slide, SlideFrame

#: A shapely polygon or multipolygon.
type Area = Any

MAX_NESTING = 50
POINTS, LINES, DETECTIONS, FLAT = "points", "lines", "detections", "shapes with no area"
#: QuPath's class for an outline that only says where to look.
OUTLINE = "Region*"
_MAX_COORDINATE = 1e9


class Shape(NamedTuple):
    area: Area
    #: Its class, or None. As in QuPath, a class that ends in ``*`` is one to ignore.
    label: str | None
    #: The name of this one shape, if it was given one.
    name: str | None = None
    #: The colour of its class, if the file gives one.
    colour: Colour | None = None
    #: Whether it is a core of a tissue microarray that was marked as missing.
    is_missing: bool = False

    @property
    def is_exclusion(self) -> bool:
        return self.label not in {None, OUTLINE} and is_ignored(self.label or "")


@dataclass(frozen=True)
class Annotations:
    """The content of one file.

    Attributes:
        unused: How many objects are not areas, by kind.
        cropped: Whether coordinates start at the scanned area's corner, and not the file's.
        mpp: The scale of the slide that they were drawn on, if the file says.
    """

    path: Path
    format: str
    shapes: list[Shape]
    unused: Counter[str] = field(default_factory=Counter)
    cropped: bool = True
    mpp: float | None = None

    def on(self, slide: Slide | SlideFrame) -> list[Shape]:
        """The shapes in a slide's coordinates, clipped to it. Refuses those of another slide."""
        remedy = "Check that they belong together, and export the shapes at full resolution."
        if self.mpp and slide.mpp and not np.isclose(self.mpp, slide.mpp[0], rtol=0.1):
            raise TissuefitError(
                f"{self.path}: was drawn at {self.mpp:.4g} microns per pixel, but "
                f"{slide.source.name} is at {slide.mpp[0]:.4g}. {remedy}"
            )
        areas, frame = areas_of(self.shapes), shapely.box(0, 0, *slide.size)
        if not self.cropped and any(slide.origin):
            areas = shapely.transform(areas, lambda points: points - slide.origin)
        if self.cropped and any(corner := scene_corner(self.path, slide)):
            areas = shapely.transform(areas, lambda points: points + corner)
        shapely.prepare(frame)
        if 2 * np.count_nonzero(~shapely.intersects(frame, areas)) > len(areas):
            raise TissuefitError(
                f"{self.path}: most of its shapes lie outside the {slide.size[0]} x "
                f"{slide.size[1]} pixels of {slide.source.name}. {remedy}"
            )
        crossing = ~shapely.contains(frame, areas)
        areas[crossing] = polygonal(shapely.intersection(areas[crossing], frame))
        return [shape._replace(area=area) for shape, area in zip(self.shapes, areas, strict=True)]

    def repaired(self) -> Annotations:
        """A copy with self-intersecting outlines made valid, and without shapes of no area."""
        areas = areas_of(self.shapes)
        broken = ~shapely.is_valid(areas)
        areas[broken] = repair(areas[broken])
        shapes = [
            shape._replace(area=area)
            for shape, area, size in zip(self.shapes, areas, shapely.area(areas), strict=True)
            if size > 0
        ]
        return replace(
            self, shapes=shapes, unused=self.unused + Counter({FLAT: len(areas) - len(shapes)})
        )


def check_one_plane(path: Path, planes: Collection[object]) -> None:
    if len(planes) > 1:
        raise TissuefitError(
            f"{path}: has shapes on {len(planes)} focal planes or time points, and a slide has "
            "one. Export those of one plane."
        )


def is_ignored(label: str) -> bool:
    return any(part.strip().endswith("*") for part in label.split(":"))


def areas_of(shapes: Sequence[Shape]) -> Any:
    """The shapes' geometries as an array, which shapely can process in one call."""
    return np.fromiter((shape.area for shape in shapes), object, len(shapes))


def polygon(shell: Any, holes: Sequence[Any] = ()) -> Area:
    """A polygon from lists of points. Rings may be open. One of under three points is empty."""
    outer, *inner = (_points(ring) for ring in (shell, *holes))
    if len(outer) < 3:
        return shapely.Polygon()
    return shapely.polygons(outer, [shapely.linearrings(r) for r in inner if len(r) > 2] or None)


def repair(areas: Any) -> Any:
    return shapely.make_valid(areas, method="structure", keep_collapsed=False)


def polygonal(results: Any) -> Any:
    """Drop the lines and points that are left where two areas only touch."""
    mixed = shapely.get_type_id(results) == shapely.GeometryType.GEOMETRYCOLLECTION
    results[mixed] = shapely.buffer(results[mixed], 0)
    results[shapely.area(results) == 0] = shapely.Polygon()
    return results


def merged(areas: Any) -> Area:
    """The union of these areas. It is fast for areas that touch no other."""
    return shapely.disjoint_subset_union_all(areas) if len(areas) else shapely.Polygon()


def _points(ring: Any) -> Floats:
    points = np.array(ring, float)
    if not points.size:
        return points
    if points.ndim != 2 or points.shape[1] < 2 or not np.abs(points).max() < _MAX_COORDINATE:
        raise ValueError("an outline is not a list of pixel coordinates")
    return points[:, :2]
