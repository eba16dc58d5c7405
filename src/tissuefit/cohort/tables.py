"""A cohort's tables. A figure that was not measured is missing, and is written as NA."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import TYPE_CHECKING

from tissuefit.cohort.slides import (
    CohortEntry,
    CohortSlide,
    repeated_scans,
    summed_class_areas,
    without_repeats,
)
from tissuefit.common.arguments import argument
from tissuefit.common.errors import TissuefitError
from tissuefit.common.frames import ResultRow, frame_from_rows
from tissuefit.data.groups import group_key
from tissuefit.mapping.ratios import Ratio
from tissuefit.mapping.summary import (
    AREA_KINDS,
    AreaUnit,
    SlideFacts,
    class_rows,
)
from tissuefit.mapping.withholding import RatioValue, class_share, evaluate_ratios

if TYPE_CHECKING:
    import pandas as pd

#: Each is written as a CSV file of its name. The last two exist only if they would have rows.
TABLE_NAMES = ("slides", "areas", "patients", "region_areas")


@dataclass(frozen=True)
class CohortTables:
    """Builds the tables of these slides. With ``cores``, patients are summed over those."""

    slides: Sequence[CohortSlide]
    classes: Sequence[str]
    unit: AreaUnit
    ratios: Sequence[Ratio]
    cores: Sequence[CohortSlide] = ()

    @cached_property
    def has_patients(self) -> bool:
        return any(slide.entry.patient for slide in self.cores or self.slides)

    @property
    def names(self) -> list[str]:
        """The tables that this cohort has."""
        has_table = {
            "patients": self.has_patients,
            "region_areas": not self.cores
            and any(s.summary and s.summary.map.regions is not None for s in self.slides),
        }
        return [name for name in TABLE_NAMES if has_table.get(name, True)]

    def frame(self, name: str) -> pd.DataFrame:
        """One of the tables. Columns from the user's table keep their values as text."""
        rows = {
            "slides": self._slide_rows,
            "areas": self._area_rows,
            "patients": self.patient_rows,
            "region_areas": self._region_rows,
        }
        return frame_from_rows(rows[name]())

    def frames(self) -> dict[str, pd.DataFrame]:
        return {name: self.frame(name) for name in self.names}

    def class_rows(self, slide: CohortSlide, **place: object) -> Iterator[ResultRow]:
        """A row of areas for each class. ``place`` says which part of the slide was measured."""
        status, figures = self.figures([slide], slide.fault)
        areas = slide.summary.areas if slide.summary else None
        for row in class_rows(areas, self.classes):
            yield self.in_context(slide, place | {**row, "status": status}, figures)

    def in_context(
        self, slide: CohortSlide, row: ResultRow, figures: Mapping[str, object]
    ) -> ResultRow:
        """A row with its slide and patient, the ratios in ``figures``, and the user's columns."""
        ratios = {column: figures[column] for r in self.ratios for column in _ratio_columns(r)}
        names = {"slide": slide.name} | ({"core": slide.core} if slide.core else {})
        patient = {"patient": slide.entry.patient} if self.has_patients else {}
        return with_users_columns({**names, **row, **patient, **ratios}, [slide])

    def _area_rows(self) -> Iterator[ResultRow]:
        for slide in self.slides:
            yield from self.class_rows(slide)

    def _region_rows(self) -> Iterator[ResultRow]:
        for slide in self.slides:
            regions = slide.summary.map.regions if slide.summary else None
            if not regions:
                yield from self.class_rows(slide, region=None)
            for name, areas in (regions or {}).items():
                yield from self.class_rows(slide.with_areas(areas), region=name)

    def _slide_rows(self) -> Iterator[ResultRow]:
        originals = repeated_scans(self.slides)
        for slide in self.slides:
            status, figures = self.figures([slide], slide.fault)
            row = {
                "slide": slide.name,
                "file": slide.entry.file,
                "patient": slide.entry.patient,
                "status": status,
                "error": slide.entry.error,
                "duplicate_of": originals.get(slide.name),
                "scanner": slide.scanner,
                **self._facts_of_map(slide),
            }
            yield with_users_columns(row | figures, [slide])

    def _facts_of_map(self, slide: CohortSlide) -> dict[str, object]:
        facts = slide.summary.slide if slide.summary else SlideFacts()
        row: dict[str, object] = {
            "mpp": facts.mpp_x,
            "trained_on": int(slide.is_trained_on),
            "mostly_unfamiliar": slide.summary and int(slide.summary.areas.mostly_unfamiliar),
            "damaged_tiles": facts.damaged_tiles,
            f"ink_area_{self.unit}": facts.ink_area_mm2
            if self.unit == "mm2"
            else facts.ink_area_px,
        }
        return row if slide.summary else dict.fromkeys(row)

    def patient_rows(self, **place: object) -> Iterator[ResultRow]:
        """A row for each patient. ``place`` says which part of each slide was measured."""
        kind = "cores" if self.cores else "slides"
        for slides in self.by_patient():
            counted = without_repeats(slides)
            faults = [f"{slide.title}: {slide.fault}" for slide in slides if slide.fault]
            status, figures = self.figures(counted, "; ".join(faults) or None)
            row = {
                "patient": slides[0].entry.patient,
                **place,
                "status": status,
                f"{kind}_expected": len(slides),
                f"{kind}_measured": sum(bool(slide.measured_areas) for slide in counted),
                f"{kind}_failed": sum(not slide.summary for slide in slides),
                f"{kind}_without_region": sum(
                    bool(s.summary and not s.measured_areas) for s in slides
                ),
                f"{kind}_duplicated": len(slides) - len(counted),
                f"{kind}_trained_on": sum(slide.is_trained_on for slide in counted),
            }
            # Only the model knows whether it learnt from a patient whom a layout names.
            if not self.cores:
                row["patient_trained_on"] = int(any(slide.is_trained_on for slide in slides))
            row["scanner"] = _joined(slide.scanner for slide in slides)
            yield with_users_columns(row | figures, slides)

    def by_patient(self) -> list[list[CohortSlide]]:
        """Each patient's slides or cores, in the order of the patients' names."""
        by_patient = defaultdict(list)
        for slide in self.cores or self.slides:
            if slide.entry.patient:
                by_patient[group_key(slide.entry.patient)].append(slide)
        return sorted(by_patient.values(), key=lambda own: own[0].entry.patient or "")

    def figures(
        self, slides: Sequence[CohortSlide], fault: str | None
    ) -> tuple[str, dict[str, object]]:
        """The status and figures of one row. Areas are summed before they are divided."""
        unit, shares = self.unit, [class_share(name, self.classes) for name in self.classes]
        summaries = [slide.summary for slide in slides if slide.summary and slide.measured_areas]
        measured, all_ratios = [summary.areas for summary in summaries], [*self.ratios, *shares]
        values = dict.fromkeys(product(AREA_KINDS, all_ratios), RatioValue())
        status = fault or slides[0].status
        if measured:
            keeps_unfamiliar = summaries[0].settings.keep_unfamiliar
            values, status = evaluate_ratios(measured, all_ratios, fault, keeps_unfamiliar)

        row: dict[str, object] = {}
        for part in ("tissue", "unfamiliar", "empty", "damaged"):
            row[f"{part}_area_{unit}"] = _total([areas.area(part, unit) for areas in measured])
        for kind, ratio in product(AREA_KINDS, self.ratios):
            row[kind + ratio.name] = values[kind, ratio].reported
        for kind in AREA_KINDS:
            totals = summed_class_areas(slides, kind, unit)
            for name, share in zip(self.classes, shares, strict=True):
                row[f"{kind}area_{unit}_{name}"] = _total([totals.get(name)])
                row[kind + share.name] = values[kind, share].reported
        for kind, ratio in product(AREA_KINDS, all_ratios):
            row[f"partial_{kind}{ratio.name}"] = values[kind, ratio].partial
        return status, row


def check_ratio_names(
    ratios: Sequence[Ratio], classes: Sequence[str], unit: AreaUnit, reserved: Iterable[str] = ()
) -> None:
    """Refuse a ratio whose columns would replace other columns of the tables."""
    placeholder = CohortSlide("slide", CohortEntry("file", patient="patient"), None)
    tables = CohortTables([placeholder], classes, unit, ())
    rows = tables._slide_rows(), tables.patient_rows(), tables._region_rows()
    taken = {*reserved, *(column for table in rows for column in next(table))}
    for ratio in dict.fromkeys(ratios):
        columns = set(_ratio_columns(ratio))
        if clashes := columns & taken:
            raise TissuefitError(
                f"{argument('ratios')}: the tables already have a column "
                f"{min(clashes, key=len)!r}. Give the ratio {ratio.name!r} another name."
            )
        taken |= columns


def without_weighted(frame: pd.DataFrame) -> pd.DataFrame:
    """A table without the weighted twin of any of its columns."""
    twins = [re.sub("^(partial_)?", r"\1weighted_", column) for column in frame.columns]
    return frame.drop(columns=twins, errors="ignore")


def _ratio_columns(ratio: Ratio) -> list[str]:
    return [f"{part}{kind}{ratio.name}" for part in ("", "partial_") for kind in AREA_KINDS]


def _total(areas: Sequence[float | None]) -> float | None:
    """The sum, or None if any area is unknown or there are none."""
    known = [area for area in areas if area is not None]
    return round(sum(known), 6) if known and len(known) == len(areas) else None


def with_users_columns(row: Mapping[str, object], slides: Sequence[CohortSlide]) -> ResultRow:
    """Add the columns of the user's table. A name that clashes with one of ours gets a prefix."""
    row = dict(row)
    for title in dict.fromkeys(title for slide in slides for title in slide.entry.columns):
        if title.lower() != "scanner":
            name = users_column_name(title, row)
            row[name] = _joined(slide.entry.columns.get(title) for slide in slides)
    return row


def users_column_name(title: str, ours: Iterable[str]) -> str:
    taken = set(map(str.lower, ours))
    while title.lower() in taken:
        title = f"table_{title}"
    return title


def _joined(values: Iterable[str | None]) -> str | None:
    """One value where a patient's slides agree, and otherwise all of them."""
    distinct = dict.fromkeys(filter(None, values))
    return "; ".join([value for value in distinct if value != "NA"] or distinct) or None
