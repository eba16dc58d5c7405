"""The tables of a run of ``measure``, which grow by one slide at a time."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import pandas as pd

from tissuefit.cohort.slides import CohortSlide
from tissuefit.cohort.tables import CohortTables, with_users_columns, without_weighted
from tissuefit.common.frames import ResultRow, frame_from_rows
from tissuefit.mapping.summary import TissueAreas
from tissuefit.measures.plan import MeasurePlan
from tissuefit.measures.shapes import ClassShapes, shape_rows
from tissuefit.measures.tma.cores import Core


class MeasuredSample(NamedTuple):
    """The figures of a slide or a core. One that failed or has no tissue has only ``slide``.

    Attributes:
        bands: The areas in each band of the plan, in order.
    """

    slide: CohortSlide
    core: Core | None = None
    shapes: ClassShapes | None = None
    bands: tuple[TissueAreas, ...] = ()

    def in_band(self, index: int) -> CohortSlide:
        return self.slide.with_areas(self.bands[index]) if self.bands else self.slide


def build_frames(
    tables: CohortTables, samples: list[MeasuredSample], plan: MeasurePlan
) -> dict[str, pd.DataFrame]:
    """The tables that ``map`` writes, followed by those of shapes, bands and cores."""
    rows: dict[str, Iterator[ResultRow]] = {
        "shapes": (
            row for s in samples for row in shape_rows(tables, s.slide, s.shapes, plan.min_area)
        )
    }
    if places := _band_columns(plan, tables):
        rows["bands"] = (
            row
            for sample in samples
            for index, place in enumerate(places)
            for row in tables.class_rows(sample.in_band(index), **place)
        )
        if tables.has_patients:
            rows["patient_bands"] = _patient_band_rows(tables, samples, places)
    if tables.cores:
        rows["cores"] = (_core_row(tables, s.slide, s.core) for s in samples if s.core)
    frames = tables.frames() | {name: frame_from_rows(own) for name, own in rows.items()}
    return {
        name: without_weighted(f) if name.endswith("bands") else f for name, f in frames.items()
    }


def _band_columns(plan: MeasurePlan, tables: CohortTables) -> list[ResultRow]:
    unit = "um" if tables.unit == "mm2" else "px"
    return [
        {f"from_{unit}": _plain(start), f"to_{unit}": _plain(end), "border_of": bands.border_of}
        for bands in plan.bands
        for start, end in bands.ranges
    ]


def _plain(number: float) -> float:
    return int(number) if number.is_integer() else number


def _patient_band_rows(
    tables: CohortTables, samples: list[MeasuredSample], places: list[ResultRow]
) -> Iterator[ResultRow]:
    by_band = []
    for index, place in enumerate(places):
        parts = [s.in_band(index) for s in samples if s.core or not tables.cores]
        in_band = replace(tables, cores=parts) if tables.cores else replace(tables, slides=parts)
        by_band.append(in_band.patient_rows(**place))
    return (row for of_patient in zip(*by_band, strict=True) for row in of_patient)


def _core_row(tables: CohortTables, slide: CohortSlide, core: Core) -> ResultRow:
    status, figures = tables.figures([slide], slide.fault)
    x, y = map(round, core.centre) if core.centre else (None, None)
    row = {
        "slide": slide.name,
        "core": core.name,
        "row": core.row + 1,
        "column": core.column + 1,
        "patient": slide.entry.patient,
        "status": "missing" if slide.summary and core.outline.is_empty else status,
        "x": x,
        "y": y,
    }
    return with_users_columns(row | figures, [slide])
