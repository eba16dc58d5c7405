"""The shape of each class: its connected regions, and its borders with the other classes."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, SupportsFloat

import numpy as np

from tissuefit.cohort.slides import CohortSlide
from tissuefit.cohort.tables import CohortTables
from tissuefit.common.frames import ResultRow
from tissuefit.common.types import Floats
from tissuefit.mapping.summary import OK, AreaUnit, ClassAreas
from tissuefit.mapping.withholding import MAX_MOVE, UNFAMILIAR_TISSUE
from tissuefit.measures.geometry import ConnectedRegions, border_lengths
from tissuefit.measures.sample import Sample

_SIZE_STATISTICS: dict[str, Callable[[Floats], SupportsFloat]] = {
    "mean": np.mean,
    "median": np.median,
    "largest": np.max,
}


class ClassShapes(NamedTuple):
    """Lengths are in microns, or in slide pixels with no scale, and areas in their squares.

    Attributes:
        region_areas: For each class, the area of each of its connected regions.
        borders: The length of border between each pair of classes.
    """

    region_areas: list[Floats]
    borders: Floats


def measure_shapes(sample: Sample, min_area: float) -> ClassShapes:
    """A region smaller than ``min_area`` is not counted, and has no border."""
    mask, pixel_area = sample.measured_classes().copy(), math.prod(sample.pixel_lengths)
    values = len(sample.map.classes) + 1
    region_areas: list[Floats] = []
    for value in range(1, values):
        if not (of_class := mask == value).any():
            region_areas.append(np.zeros(0))
            continue
        regions = ConnectedRegions.of(of_class)
        is_speck = regions.smaller_than(min_area / pixel_area)
        mask[regions.pixels_of(is_speck)] = 0
        region_areas.append(regions.sizes[~is_speck][1:] * pixel_area)
    return ClassShapes(region_areas, border_lengths(mask, values, sample.pixel_lengths)[1:, 1:])


def shape_rows(
    tables: CohortTables, slide: CohortSlide, shapes: ClassShapes | None, min_area: float
) -> Iterator[ResultRow]:
    """A row for each class. With no ``shapes``, every figure is missing."""
    status, slide_figures = tables.figures([slide], slide.fault)
    area_unit, length_unit = ("um2", "mm") if tables.unit == "mm2" else ("px", "px")
    uncertain = _uncertain_classes(slide, tables.classes, tables.unit)
    for index, name in enumerate(tables.classes):
        areas = shapes.region_areas[index] if shapes else np.zeros(0)
        partial: dict[str, object] = {"regions": len(areas) if shapes else None}
        for statistic, of in _SIZE_STATISTICS.items():
            value = round(float(of(areas)), 1) if len(areas) else None
            partial[f"{statistic}_region_{area_unit}"] = value
        withheld = set()
        for other, other_name in enumerate(tables.classes):
            column = f"border_{length_unit}_{other_name}"
            partial[column] = None
            if shapes and other != index:
                partial[column] = shapes.borders[index, other] / (
                    1000 if length_unit == "mm" else 1
                )
                withheld |= {column} if other_name in uncertain else set()
        if slide.fault or name in uncertain:
            withheld = set(partial)
        row = {
            "class": name,
            **{column: None if column in withheld else value for column, value in partial.items()},
            f"min_area_{area_unit}": min_area,
            **{f"partial_{column}": value for column, value in partial.items()},
            "status": UNFAMILIAR_TISSUE if withheld and status == OK else status,
        }
        yield tables.in_context(slide, row, slide_figures)


def _uncertain_classes(slide: CohortSlide, classes: Sequence[str], unit: AreaUnit) -> set[str]:
    """The classes whose areas would grow by over 5% if unfamiliar tissue counted."""
    if not slide.summary or slide.summary.settings.keep_unfamiliar:
        return set()
    figures = {name: slide.summary.areas.classes.get(name, ClassAreas()) for name in classes}
    return {
        name
        for name, own in figures.items()
        if (own.area("unfamiliar_", unit) or 0) > MAX_MOVE * (own.area("", unit) or 0)
    }
