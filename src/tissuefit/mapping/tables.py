"""A cohort's tables. A figure that was not measured is None, which is written as NA."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

from msgspec import Struct

from tissuefit.data.groups import group_key
from tissuefit.mapping import withholding
from tissuefit.mapping.measures import MEASURES, NO_REGION
from tissuefit.mapping.ratios import Ratio
from tissuefit.mapping.stamps import Stamp
from tissuefit.mapping.withholding import KINDS

AREAS, SLIDES, PATIENTS, REGION_AREAS = NAMES = (
    "areas.csv",
    "slides.csv",
    "patients.csv",
    "region_areas.csv",
)
UNFINISHED = "It is not mapped yet. Run the same command again."

Summary = dict[str, Any]
Cells = dict[str, object]
Table = tuple[list[str], list[list[object]]]


class Entry(Struct):
    """What is known of a slide besides its map."""

    file: str
    #: A hash of where it lay, so that a second attempt replaces the first.
    source: str | None = None
    patient: str | None = None
    columns: dict[str, str] = {}
    error: str | None = None
    patient_trained_on: bool = False
    #: A hash of where the table that listed it lay.
    table: str | None = None
    #: As in a ``SlideIdentity``.
    folders: tuple[str, ...] = ()
    #: While it is unfinished, the stamp that its map will have.
    awaited: Stamp | None = None


class Mapped(NamedTuple):
    name: str
    entry: Entry
    #: None if it failed.
    summary: Summary | None

    @property
    def is_measured(self) -> bool:
        return bool(self.summary) and self.fact("tissue_area_px") is not None

    @property
    def status(self) -> str:
        if self.summary:
            return str(self.summary["status"])
        return "unfinished" if self.entry.error == UNFINISHED else "failed"

    @property
    def fault(self) -> str | None:
        """Why neither it nor its patient can have any share or ratio, if so."""
        if self.summary and self.is_measured:
            return self.status if self.summary["fault"] else None
        return None if self.status == NO_REGION else self.status

    @property
    def content(self) -> str | None:
        """The same for two maps of the same part of one scan."""
        return (
            json.dumps([self.fact("slide_id"), self.fact("classes")]) if self.is_measured else None
        )

    @property
    def scanner(self) -> str | None:
        """The table's word for it, or else the file's."""
        stated = (text for title, text in self.entry.columns.items() if title.lower() == "scanner")
        return next(stated, None) or self.fact("scanner")

    @property
    def is_trained_on(self) -> bool:
        """Whether the model learnt from this scan, or from its stated patient."""
        return bool(self.fact("trained_on")) or self.entry.patient_trained_on

    def fact(self, key: str) -> Any:
        return (self.summary or {}).get(key)


def make(
    slides: Sequence[Mapped], model: Mapping[str, Any], ratios: Sequence[Ratio]
) -> dict[str, Table]:
    classes, unit = model["classes"], "mm2" if model["mpp"] else "px"
    originals, slide_rows = duplicates(slides), []
    for slide in slides:
        status, figures = _figures([slide], slide.fault, classes, unit, ratios)
        cells = _slide(slide, status, originals.get(slide.name), unit)
        slide_rows.append((cells | figures, slide.entry.columns))
    rows = [[s.name, *row, s.status] for s in slides for row in _long(s.summary, classes)]
    made = {AREAS: (["slide", "class", *MEASURES, "status"], rows), SLIDES: _wide(slide_rows)}
    if any(slide.fact("regions") is not None for slide in slides):
        rows = [
            [slide.name, name, *row, region["status"] if region else slide.status]
            for slide in slides
            for name, region in (slide.fact("regions") or {None: None}).items()
            for row in _long(region, classes)
        ]
        made[REGION_AREAS] = ["slide", "region", "class", *MEASURES, "status"], rows
    patient_rows = []
    for its in _by_patient(slides):
        fault = "; ".join(f"slide {s.name}: {s.fault}" for s in its if s.fault) or None
        status, figures = _figures(distinct(its), fault, classes, unit, ratios)
        patient_rows.append((_patient(its, status) | figures, _shared(its)))
    if patient_rows:
        made[PATIENTS] = _wide(patient_rows)
    return made


def duplicates(slides: Iterable[Mapped]) -> dict[str, str]:
    """For each map that repeats an earlier one under another name, that one's name."""
    firsts: dict[str, str] = {}
    originals = {s.name: firsts.setdefault(key, s.name) for s in slides if (key := s.content)}
    return {name: original for name, original in originals.items() if name != original}


def distinct(slides: Sequence[Mapped]) -> list[Mapped]:
    repeated = duplicates(slides)
    return [slide for slide in slides if slide.name not in repeated]


def summed(slides: Iterable[Mapped], classes: Sequence[str], key: str) -> dict[str, float] | None:
    """Each class's area over the slides that were measured, or None if none was."""
    measured = [slide.fact("classes") for slide in slides if slide.is_measured]
    return {name: sum(m[name][key] for m in measured) for name in classes} if measured else None


def _by_patient(slides: Iterable[Mapped]) -> list[list[Mapped]]:
    patients = defaultdict(list)
    for slide in slides:
        if slide.entry.patient:
            patients[group_key(slide.entry.patient)].append(slide)
    return sorted(patients.values(), key=lambda its: its[0].entry.patient or "")


def _long(measured: Summary | None, classes: Sequence[str]) -> list[list[object]]:
    areas = measured["classes"] if measured else {}
    return [[name, *map(areas.get(name, {}).get, MEASURES)] for name in classes]


def _figures(
    slides: Sequence[Mapped],
    fault: str | None,
    classes: Sequence[str],
    unit: str,
    ratios: Sequence[Ratio],
) -> tuple[str, Cells]:
    """A row's status and figures. Areas are summed before they are divided."""
    measured = [slide.summary for slide in slides if slide.summary and slide.is_measured]
    asked = [*ratios, *withholding.shares_of(classes)]
    found = withholding.Figures({}, {}, fault or NO_REGION)
    if measured:
        found = withholding.figures_of(measured, asked, fault, measured[0]["keep_unfamiliar"])
    cells: Cells = {}
    for name in ("tissue", "unfamiliar", "empty", "damaged"):
        parts = [summary[f"{name}_area_{unit}"] for summary in measured]
        cells[f"{name}_area_{unit}"] = round(sum(parts), 6) if parts and None not in parts else None
    for kind, (index, ratio) in product(KINDS, enumerate(ratios)):
        cells[kind + ratio.name] = found.trusted.get((kind, index))
    for kind in KINDS:
        areas = summed(slides, classes, f"{kind}area_{unit}")
        for index, name in enumerate(classes, len(ratios)):
            cells[f"{kind}area_{unit}_{name}"] = areas and round(areas[name], 6)
            cells[f"{kind}share_{name}"] = found.trusted.get((kind, index))
    for kind, (index, ratio) in product(KINDS, enumerate(asked)):
        cells[f"partial_{kind}{ratio.name}"] = found.partial.get((kind, index))
    return found.status, cells


def _slide(slide: Mapped, status: str, original: str | None, unit: str) -> Cells:
    return {
        "slide": slide.name,
        "file": slide.entry.file,
        "patient": slide.entry.patient,
        "status": status,
        "error": slide.entry.error,
        "duplicate_of": original,
        "scanner": slide.scanner,
        "mpp": slide.fact("mpp_x"),
        "trained_on": slide.summary and int(slide.is_trained_on),
        "mostly_unfamiliar": slide.summary and int(bool(slide.fact("mostly_unfamiliar"))),
        "damaged_tiles": slide.fact("damaged_tiles"),
        f"ink_area_{unit}": slide.fact(f"ink_area_{unit}"),
    }


def _patient(slides: Sequence[Mapped], status: str) -> Cells:
    counted = distinct(slides)
    return {
        "patient": slides[0].entry.patient,
        "status": status,
        "slides_expected": len(slides),
        "slides_measured": sum(slide.is_measured for slide in counted),
        "slides_failed": sum(not slide.summary for slide in slides),
        "slides_without_region": sum(bool(s.summary) and not s.is_measured for s in slides),
        "slides_duplicated": len(slides) - len(counted),
        "slides_trained_on": sum(slide.is_trained_on for slide in counted),
        "patient_trained_on": int(any(slide.is_trained_on for slide in slides)),
        "scanner": _joined(slide.scanner for slide in slides),
    }


def _shared(slides: Sequence[Mapped]) -> dict[str, str]:
    titles = dict.fromkeys(title for slide in slides for title in slide.entry.columns)
    return {title: _joined(s.entry.columns.get(title) for s in slides) or "" for title in titles}


def _joined(values: Iterable[str | None]) -> str | None:
    """One value where a patient's slides agree, and otherwise all of them."""
    distinct = dict.fromkeys(filter(None, values))
    return "; ".join([value for value in distinct if value != "NA"] or distinct) or None


def _wide(rows: Sequence[tuple[Cells, Mapping[str, str]]]) -> Table:
    """Our columns, then the user's. One of theirs that has a name of ours is marked as theirs."""
    ours = list(rows[0][0])
    theirs = dict.fromkeys(t for _, columns in rows for t in columns if t.lower() != "scanner")
    header = ours + [
        f"table_{title}" if title.lower() in map(str.lower, ours) else title for title in theirs
    ]
    return header, [
        [*cells.values(), *(columns.get(t) or None for t in theirs)] for cells, columns in rows
    ]
