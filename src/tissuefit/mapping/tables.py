"""A cohort's tables. A figure that was not measured is None, which is written as NA."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec import Struct

from tissuefit.mapping.measures import MEASURES
from tissuefit.mapping.ratios import Ratio

AREAS, SLIDES, PATIENTS, REGION_AREAS = NAMES = (
    "areas.csv",
    "slides.csv",
    "patients.csv",
    "region_areas.csv",
)
UNFINISHED = "It is not mapped yet. Run the same command again."
_KINDS = ("", "weighted_")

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
        if self.entry.error == UNFINISHED:
            return "unfinished"
        return "ok" if self.is_measured else "no region" if self.summary else "failed"

    @property
    def scanner(self) -> str | None:
        """The table's word for it, or else the file's."""
        stated = (text for title, text in self.entry.columns.items() if title.lower() == "scanner")
        return next(stated, None) or self.fact("scanner")

    @property
    def is_trained_on(self) -> bool:
        return bool(self.fact("trained_on"))

    def fact(self, key: str) -> Any:
        return (self.summary or {}).get(key)


def make(
    slides: Sequence[Mapped], model: Mapping[str, Any], ratios: Sequence[Ratio]
) -> dict[str, Table]:
    classes, unit = model["classes"], "mm2" if model["mpp"] else "px"

    def figures(members: Sequence[Mapped]) -> Cells:
        return _figures(members, classes, unit, ratios)

    rows = [[s.name, *row] for s in slides for row in _long(s.fact("classes") or {}, classes)]
    made = {
        AREAS: (["slide", "class", *MEASURES], rows),
        SLIDES: _wide([(_slide(s, unit) | figures([s]), s.entry.columns) for s in slides]),
    }
    if any(slide.fact("regions") is not None for slide in slides):
        rows = [
            [slide.name, name, *row]
            for slide in slides
            for name, region in (slide.fact("regions") or {None: {"classes": {}}}).items()
            for row in _long(region["classes"], classes)
        ]
        made[REGION_AREAS] = ["slide", "region", "class", *MEASURES], rows
    patients = defaultdict(list)
    for slide in slides:
        if slide.entry.patient:
            patients[slide.entry.patient].append(slide)
    if patients:
        made[PATIENTS] = _wide(
            [
                (_patient(name, its) | figures(its), _shared(its))
                for name, its in sorted(patients.items())
            ]
        )
    return made


def summed(slides: Iterable[Mapped], classes: Sequence[str], key: str) -> dict[str, float] | None:
    """Each class's area over the slides that were measured, or None if none was."""
    measured = [slide.fact("classes") for slide in slides if slide.is_measured]
    return {name: sum(m[name][key] for m in measured) for name in classes} if measured else None


def _long(areas: Mapping[str, Any], classes: Sequence[str]) -> list[list[object]]:
    return [[name, *map(areas.get(name, {}).get, MEASURES)] for name in classes]


def _figures(
    slides: Sequence[Mapped], classes: Sequence[str], unit: str, ratios: Sequence[Ratio]
) -> Cells:
    """Areas are summed before they are divided, so a small slide counts for little."""
    sums = {kind: summed(slides, classes, f"{kind}area_{unit}") for kind in _KINDS}
    measured = [slide for slide in slides if slide.is_measured]
    cells: Cells = {}
    for key in (f"tissue_area_{unit}", f"unfamiliar_area_{unit}", f"empty_area_{unit}"):
        parts = [slide.fact(key) for slide in measured]
        cells[key] = round(sum(parts), 6) if parts and None not in parts else None
    for kind, areas in sums.items():
        cells |= {kind + ratio.name: areas and ratio.of(areas) for ratio in ratios}
    for kind, areas in sums.items():
        for name in classes:
            share = Ratio(name, (name,), tuple(classes))
            cells[f"{kind}area_{unit}_{name}"] = areas and round(areas[name], 6)
            cells[f"{kind}share_{name}"] = areas and share.of(areas)
    return cells


def _slide(slide: Mapped, unit: str) -> Cells:
    return {
        "slide": slide.name,
        "file": slide.entry.file,
        "patient": slide.entry.patient,
        "status": slide.status,
        "error": slide.entry.error,
        "scanner": slide.scanner,
        "mpp": slide.fact("mpp_x"),
        "trained_on": slide.summary and int(slide.is_trained_on),
        "mostly_unfamiliar": slide.summary and int(bool(slide.fact("mostly_unfamiliar"))),
        "damaged_tiles": slide.fact("damaged_tiles"),
        f"ink_area_{unit}": slide.fact(f"ink_area_{unit}"),
    }


def _patient(name: str, slides: Sequence[Mapped]) -> Cells:
    statuses = [slide.status for slide in slides]
    return {
        "patient": name,
        "slides_expected": len(slides),
        "slides_measured": statuses.count("ok"),
        "slides_failed": statuses.count("failed") + statuses.count("unfinished"),
        "slides_without_region": statuses.count("no region"),
        "slides_trained_on": sum(slide.is_trained_on for slide in slides),
        "patient_trained_on": int(
            any(s.is_trained_on or s.entry.patient_trained_on for s in slides)
        ),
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
