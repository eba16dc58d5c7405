"""A folder of maps: what it already holds, and the record that lets a run resume there."""

import hashlib
import json
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct
from msgspec.structs import astuple, replace

from tissuefit.cohort.files import METHODS, PAGE, write_cohort_files
from tissuefit.cohort.naming import ResultNames, name_results
from tissuefit.cohort.slides import UNFINISHED, CohortEntry, CohortSlide, repeated_scans
from tissuefit.cohort.tables import TABLE_NAMES, CohortTables
from tissuefit.common.errors import TissuefitError, explain_errors
from tissuefit.common.outputs import (
    SLIDE_SCRATCH,
    check_writable,
    explain_write_errors,
    resolve_path,
    staged_file,
    staged_folder,
    write_json,
)
from tissuefit.common.wording import short_list
from tissuefit.data.slide_list import SUMMARY
from tissuefit.mapping.provenance import ResultProvenance
from tissuefit.mapping.ratios import Ratio
from tissuefit.mapping.summary import MapSummary
from tissuefit.slides.identity import SlideIdentity, last_modified, place_of

if TYPE_CHECKING:
    from tissuefit.cohort.batch import CheckedSlide
    from tissuefit.model.classifier import Classifier
    from tissuefit.model.provenance import TrainingProvenance

RECORD = "cohort.json"
_TABLE_FILES = tuple(f"{name}.csv" for name in TABLE_NAMES)
_REPORTS = (*_TABLE_FILES, PAGE, METHODS)
FILES = (*_REPORTS, RECORD)
_GONE = "Its file is no longer there. Put it back, or delete its folder to drop this row."
_SUMMARY_KEYS = {"tissuefit", "slide", "slide_id", "model", "classes", "vote_stride"}


class _Record(Struct):
    slides: dict[str, CohortEntry]
    ratios: list[Ratio]
    #: The hash of each table as it was written, which shows whether it has been edited since.
    written: dict[str, str]
    #: The hashes of the previous tables, which a run that was killed may have left in place.
    replaced: dict[str, str] = {}


class ResultsFolder:
    """The maps, tables and record in one output folder.

    Attributes:
        summaries: The maps in the folder, by name.
        has_tables: Whether an earlier run wrote tables here.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._record = _Record({}, [], {})
        if (file := resolve_path(path / RECORD)).is_file():
            problem, remedy = f"{file}: is not the record of a map", "Choose another output folder."
            with explain_errors(problem, remedy, OSError, ValueError, msgspec.MsgspecError):
                self._record = msgspec.convert(json.loads(file.read_bytes()), _Record)
        self.summaries = _read_summaries(path)
        self.has_tables = bool(self._record.written)
        self._had_record = file.is_file()
        for name, entry in self._record.slides.items():
            # A run may have finished this slide, and been killed before it updated the record.
            if name in self.summaries and entry.awaited == astuple(self.summaries[name].provenance):
                entry.error = entry.awaited = None

    @property
    def ratios(self) -> list[Ratio]:
        """The ratios that the last run was asked for."""
        return self._record.ratios

    def name_slides(self, slides: Sequence[CheckedSlide], searched: Iterable[Path]) -> ResultNames:
        """Name each slide's result folder. ``searched`` are the folders searched for slides."""
        entries, earlier = self._record.slides, {}
        for name in sorted({*entries, *self.summaries}):
            entry = entries.get(name) or CohortEntry(self.summaries[name].slide.slide)
            fingerprint = self.summaries[name].slide.slide_id if name in self.summaries else None
            earlier[name] = SlideIdentity(entry.file, fingerprint, entry.source, entry.folders)
        other_files = [path.name for path in resolve_path(self.path).glob("*") if path.is_file()]
        identities = {checked.slide.path: checked.identity for checked in slides}
        given_tables = {place_of(checked.slide.table) for checked in slides if checked.slide.table}
        listed_before = [name for name, entry in entries.items() if entry.table in given_tables]
        return name_results(identities, earlier, searched, [*FILES, *other_files], listed_before)

    def has_changed_slide(self, names: Mapping[Path, str]) -> bool:
        """Whether any of these slides has a map here, and was since removed or written to."""
        return any(
            not path.exists()
            or last_modified(path) != self.summaries[name].provenance.slide_modified
            for path, name in names.items()
            if name in self.summaries
        )

    def follow_renames(self, naming: ResultNames) -> None:
        """Give the folder of each slide that was renamed the slide's new name."""
        file_names = {name: path.name for path, name in naming.names.items()}
        for old, new in naming.renamed.items():
            if summary := self.summaries.pop(old, None):
                file = resolve_path(self.path / new / SUMMARY)
                with explain_write_errors(self.path / new):
                    resolve_path(self.path / old).rename(file.parent)
                    content = json.loads(file.read_bytes()) | {"slide": file_names[new]}
                with staged_file(file, overwrite=True) as scratch:
                    write_json(scratch, content)
                self.summaries[new] = summary._replace(
                    slide=replace(summary.slide, slide=file_names[new])
                )
            if old in self._record.slides:
                self._record.slides[new] = self._record.slides.pop(old)

    def mark_gone(self, names: Collection[str]) -> None:
        """Mark missing slides as failed. One with no map and no patient is forgotten."""
        entries = self._record.slides
        for name in names:
            if name in self.summaries:
                entries[name].error, entries[name].awaited = _GONE, None
            elif not entries[name].patient:
                del entries[name]
        if mapped := sorted(name for name in names if name in self.summaries):
            warnings.warn(
                f"{self.path}: holds maps of slides that are no longer there, which now count as "
                f"failed: {short_list(mapped)}. Put each back, or delete its folder to drop its "
                "row.",
                stacklevel=2,
            )

    def drop_unlisted(self, slides: Mapping[str, CheckedSlide]) -> None:
        """Forget the patient, and any failure, of each slide that its table no longer lists."""
        tables = {place_of(c.slide.table) for c in slides.values() if c.slide.table}
        entries = self._record.slides
        dropped = [
            name for name, old in entries.items() if old.table in tables and name not in slides
        ]
        for name in dropped:
            old = entries.pop(name)
            if name in self.summaries:
                entries[name] = CohortEntry(
                    old.file, old.source, error=old.error, folders=old.folders
                )
        if kept := [name for name in dropped if name in entries]:
            warnings.warn(
                f"{self.path}: holds maps that the table no longer lists, and that now count for "
                f"no patient: {short_list(kept)}.",
                stacklevel=2,
            )

    def check_tables(self, *, overwrite: bool) -> None:
        """Refuse to replace a table that was edited since it was written, unless asked to."""
        for name in _REPORTS:
            check_writable(self.path / name, overwrite=overwrite or self._is_as_written(name))

    def record_slide(
        self, name: str, checked: CheckedSlide, trained_on: TrainingProvenance
    ) -> None:
        """Add or update a slide's entry.

        If the slide is now given with no patient, its recorded patient is kept, unless it comes
        from the same table as before.
        """
        slide, identity = checked.slide, checked.identity
        entry = self._record.slides.get(name)
        table = place_of(slide.table) if slide.table else None
        if slide.patient or not (entry and entry.patient) or (table and table == entry.table):
            entry = CohortEntry(identity.file, patient=slide.patient, columns=dict(slide.columns))
            entry.table = table
        entry.file, entry.source, entry.folders = identity.file, identity.place, identity.folders
        entry.error, entry.awaited = checked.error, None
        entry.patient_trained_on = bool(entry.patient and trained_on.has_group(entry.patient))
        self._record.slides[name] = entry

    def mark_unfinished(self, name: str, awaited: ResultProvenance) -> None:
        entry = self._record.slides[name]
        entry.error, entry.awaited = UNFINISHED, astuple(awaited)

    def mark_ended(self, name: str, outcome: MapSummary | TissuefitError) -> None:
        entry = self._record.slides[name]
        entry.error = entry.awaited = None
        if isinstance(outcome, TissuefitError):
            entry.error = str(outcome)
        else:
            self.summaries[name] = outcome

    def write_record(self) -> None:
        with staged_folder(self.path, SLIDE_SCRATCH) as scratch:
            write_json(scratch / RECORD, msgspec.to_builtins(self._record))

    def discard_new_record(self) -> None:
        """Remove the record of a first run that finished no slide, so that it leaves nothing."""
        if not self._had_record:
            resolve_path(self.path / RECORD).unlink(missing_ok=True)

    def warn_of_duplicates(self) -> None:
        if repeats := [f"{a} and {b}" for b, a in repeated_scans(self.slides()).items()]:
            warnings.warn(
                f"{self.path}: these are one scan under two names: {short_list(repeats)}. Such a "
                "scan counts once for its patient.",
                stacklevel=2,
            )

    def slides(self) -> list[CohortSlide]:
        """Every slide that has a map or an error, in name order."""
        entries = {
            name: CohortEntry(summary.slide.slide) for name, summary in self.summaries.items()
        }
        return [
            CohortSlide(name, entry, None if entry.error else self.summaries[name])
            for name, entry in sorted((entries | self._record.slides).items())
            if entry.error or name in self.summaries
        ]

    def tables(self, classifier: Classifier, ratios: list[Ratio]) -> CohortTables:
        """The tables as the folder now stands. With no ``ratios``, the last run's are kept."""
        classes = classifier.classes
        ratios = ratios or [
            r for r in self._record.ratios if set(classes) >= {*r.numerator, *r.denominator}
        ]
        return CohortTables(self.slides(), classes, "mm2" if classifier.mpp else "px", ratios)

    def write_tables(self, classifier: Classifier, ratios: list[Ratio]) -> None:
        """Write the tables, the page and the record. Remove a table that no longer has rows."""
        record, tables = self._record, self.tables(classifier, ratios)
        record.slides, record.ratios = dict(sorted(record.slides.items())), list(tables.ratios)
        with staged_folder(self.path, SLIDE_SCRATCH) as scratch:
            written = write_cohort_files(scratch, tables, tables.frames(), classifier.describe())
            stale = [name for name in _REPORTS if name not in written and self._is_as_written(name)]
            present = filter(self._is_as_written, _REPORTS)
            record.replaced = {name: _hash(scratch.parent / name) for name in present}
            record.written = {name: _hash(scratch / name) for name in written}
            self.write_record()
        for name in stale:
            (resolve_path(self.path) / name).unlink()

    def others(self, names: Iterable[str]) -> dict[str, MapSummary]:
        """The folder's other maps, which would share the tables with the maps of these names."""
        failed = {name for name, entry in self._record.slides.items() if entry.error}
        return {name: self.summaries[name] for name in self.summaries.keys() - names - failed}

    def _is_as_written(self, name: str) -> bool:
        file = resolve_path(self.path / name)
        recorded_hashes = self._record.written.get(name), self._record.replaced.get(name)
        return file.is_file() and _hash(file) in recorded_hashes


def read_summary(file: Path) -> MapSummary | None:
    """A map's summary, or None if the file is something else or is damaged."""
    try:
        if _SUMMARY_KEYS.issubset(summary := json.loads(file.read_bytes())):
            return MapSummary.from_json(summary)
    except OSError, ValueError, TypeError, msgspec.ValidationError:
        warnings.warn(f"{file}: cannot be read, so it is left out of the tables.", stacklevel=2)
    return None


def _read_summaries(folder: Path) -> dict[str, MapSummary]:
    files = sorted(resolve_path(folder).glob(f"[!.]*/{SUMMARY}"))
    return {file.parent.name: summary for file in files if (summary := read_summary(file))}


def _hash(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()
