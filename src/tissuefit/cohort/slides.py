"""What is known about each slide of a cohort, whether or not it has a map."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from tissuefit.mapping.summary import (
    NO_BORDER,
    NO_REGION,
    AreaKind,
    AreaUnit,
    MapSummary,
    TissueAreas,
)

UNFINISHED = "It is not mapped yet. Run the same command again."


class CohortEntry(Struct):
    """What cohort.json records of a slide, besides its map.

    Attributes:
        file: Its file's name.
        source: A hash of the slide's location, so that a second attempt replaces the first.
        columns: The other cells of its row in the user's table.
        table: A hash of that table's location.
        folders: As in a ``SlideIdentity``.
        awaited: While it is unfinished, the fields of the provenance that its map will have.
    """

    file: str
    source: str | None = None
    patient: str | None = None
    columns: dict[str, str] = {}
    error: str | None = None
    patient_trained_on: bool = False
    table: str | None = None
    folders: tuple[str, ...] = ()
    awaited: tuple[str, str, str] | None = None


class CohortSlide(NamedTuple):
    """A slide under the name of its folder. It has no ``summary`` if it failed.

    With a ``core``, it is one core of a tissue microarray, with that core's patient and areas.
    """

    name: str
    entry: CohortEntry
    summary: MapSummary | None
    core: str | None = None

    @property
    def title(self) -> str:
        return f"slide {self.name}" + (f", core {self.core}" if self.core else "")

    def without_patient(self) -> CohortSlide:
        return self._replace(entry=replace(self.entry, patient=None, patient_trained_on=False))

    def with_areas(self, areas: TissueAreas) -> CohortSlide:
        """The slide with the figures of one of its parts in place of its own."""
        return self._replace(summary=self.summary and self.summary._replace(areas=areas))

    @property
    def measured_areas(self) -> TissueAreas | None:
        """Its areas, unless it failed or has no region with tissue."""
        return self.summary.areas if self.summary and self.summary.areas.is_measured else None

    @property
    def status(self) -> str:
        if self.summary:
            return self.summary.areas.status
        return "unfinished" if self.entry.error == UNFINISHED else "failed"

    @property
    def fault(self) -> str | None:
        """The reason that the slide and its patient can have no share or ratio, or else None."""
        if areas := self.measured_areas:
            return self.status if areas.fault else None
        return None if self.status in {NO_REGION, NO_BORDER} else self.status

    @property
    def scanner(self) -> str | None:
        """The scanner that the user's table names, or else the one that the file records."""
        for title, text in self.entry.columns.items():
            if title.lower() == "scanner" and text:
                return text
        return self.summary.slide.scanner if self.summary else None

    @property
    def is_trained_on(self) -> bool:
        """Whether the model learnt from this scan, or from its stated patient."""
        return bool(self.summary and self.summary.slide.trained_on) or self.entry.patient_trained_on


def repeated_scans(slides: Iterable[CohortSlide]) -> dict[str, str]:
    """Find the maps that repeat an earlier map of the same part of the same scan.

    Returns the name of the original, by the name of each repeat.
    """
    first_names: dict[object, str] = {}
    originals = {}
    for slide in slides:
        if slide.summary and (areas := slide.measured_areas):
            content = slide.summary.slide.slide_id, msgspec.json.encode(areas.classes)
            if (original := first_names.setdefault(content, slide.name)) != slide.name:
                originals[slide.name] = original
    return originals


def without_repeats(slides: Sequence[CohortSlide]) -> list[CohortSlide]:
    repeated = {
        core: repeated_scans(slide for slide in slides if slide.core == core)
        for core in {slide.core for slide in slides}
    }
    return [slide for slide in slides if slide.name not in repeated[slide.core]]


def summed_class_areas(
    slides: Iterable[CohortSlide], kind: AreaKind, unit: AreaUnit
) -> dict[str, float]:
    """Each class's area over the slides that were measured. It is empty if none was."""
    totals: dict[str, float] = {}
    for areas in filter(None, (slide.measured_areas for slide in slides)):
        for name, figures in areas.classes.items():
            totals[name] = totals.get(name, 0) + (figures.area(kind, unit) or 0)
    return totals
