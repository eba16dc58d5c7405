"""A folder of maps: what it already holds, and the record from which its tables are rebuilt."""

import hashlib
import json
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from tissuefit.common.errors import TissuefitError, explained
from tissuefit.common.inputs import some
from tissuefit.common.outputs import (
    SLIDE_SCRATCH,
    check_writable,
    destination,
    staged,
    staged_file,
    write_csv,
    write_json,
    writing,
)
from tissuefit.data.slide_list import SUMMARY
from tissuefit.mapping import tables
from tissuefit.mapping.batch import Checked
from tissuefit.mapping.naming import Naming, name_results
from tissuefit.mapping.page import render
from tissuefit.mapping.ratios import Ratio
from tissuefit.mapping.stamps import Stamp
from tissuefit.mapping.tables import Entry, Summary
from tissuefit.model.fingerprints import Fingerprints
from tissuefit.slides.identity import SlideIdentity, last_modified, place_of

PAGE, RECORD = "cohort.html", "cohort.json"
FILES = (*tables.NAMES, PAGE, RECORD)
_GONE = "Its file is no longer there. Put it back, or delete its folder to drop this row."
_SUMMARY_KEYS = {"tissuefit", "slide", "slide_id", "model", "classes", "vote_stride"}


class _Record(Struct):
    slides: dict[str, Entry]
    ratios: list[Ratio]
    #: The hash of each table as it was written, which shows whether it has been edited since.
    written: dict[str, str]
    #: The same for the tables before, which a run that was killed may have left in place.
    replaced: dict[str, str] = {}


class ResultsFolder:
    """Attributes:
    summaries: The maps in the folder, by name.
    has_tables: Whether an earlier run wrote tables here.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._record = _Record({}, [], {})
        if (file := destination(path / RECORD)).is_file():
            problem, remedy = f"{file}: is not the record of a map", "Choose another output folder."
            with explained(problem, remedy, OSError, ValueError, msgspec.MsgspecError):
                self._record = msgspec.convert(json.loads(file.read_bytes()), _Record)
        self.summaries = _read_summaries(path)
        self.has_tables = bool(self._record.written)
        self._had_record = file.is_file()
        for name, entry in self._record.slides.items():
            # A run that was killed may have finished it since the record was written.
            if entry.awaited and entry.awaited.is_of(self.summaries.get(name, {})):
                entry.error = entry.awaited = None

    def name(self, slides: Sequence[Checked], searched: Iterable[Path]) -> Naming:
        """Each slide's folder. ``searched`` are the folders in which the slides were found."""
        entries, earlier = self._record.slides, {}
        for name in sorted({*entries, *self.summaries}):
            summary = self.summaries.get(name, {})
            entry = entries.get(name) or Entry(summary["slide"])
            fingerprint = summary.get("slide_id")
            earlier[name] = SlideIdentity(entry.file, fingerprint, entry.source, entry.folders)
        others = [path.name for path in destination(self.path).glob("*") if path.is_file()]
        identities = {checked.slide.path: checked.identity for checked in slides}
        given = {place_of(checked.slide.table) for checked in slides if checked.slide.table}
        listed = [name for name, entry in entries.items() if entry.table in given]
        return name_results(identities, earlier, searched, [*FILES, *others], listed)

    def has_changed_slide(self, names: Mapping[Path, str]) -> bool:
        """Whether any of these slides has a map here, and was since removed or written to."""
        return any(
            not path.exists() or last_modified(path) != self.summaries[name].get("slide_modified")
            for path, name in names.items()
            if name in self.summaries
        )

    def follow_renames(self, naming: Naming) -> None:
        """Give the folder of each slide that was renamed the slide's new name."""
        files, entries = (
            {name: path.name for path, name in naming.names.items()},
            self._record.slides,
        )
        for old, new in naming.renamed.items():
            if old in self.summaries:
                with writing(self.path / new):
                    destination(self.path / old).rename(destination(self.path / new))
                self.summaries[new] = self.summaries.pop(old) | {"slide": files[new]}
                with staged_file(self.path / new / SUMMARY, overwrite=True) as scratch:
                    write_json(scratch, self.summaries[new])
            if old in entries:
                entries[new] = entries.pop(old)

    def mark_gone(self, names: Collection[str]) -> None:
        """A slide whose file has gone fails. With no map and no patient, it is forgotten."""
        entries = self._record.slides
        for name in names:
            if name in self.summaries:
                entries[name].error, entries[name].awaited = _GONE, None
            elif not entries[name].patient:
                del entries[name]
        if mapped := sorted(name for name in names if name in self.summaries):
            warnings.warn(
                f"{self.path}: holds maps of slides that are no longer there, which now count as "
                f"failed: {some(mapped)}. Put each back, or delete its folder to drop its row.",
                stacklevel=2,
            )

    def retire(self, slides: Mapping[str, Checked]) -> None:
        """A slide that its table no longer lists loses its patient, or its failure."""
        tables = {place_of(c.slide.table) for c in slides.values() if c.slide.table}
        entries = self._record.slides
        dropped = [
            name for name, old in entries.items() if old.table in tables and name not in slides
        ]
        for name in dropped:
            old = entries.pop(name)
            if name in self.summaries:
                entries[name] = Entry(old.file, old.source, error=old.error, folders=old.folders)
        if kept := [name for name in dropped if name in entries]:
            warnings.warn(
                f"{self.path}: holds maps that the table no longer lists, and that now count for "
                f"no patient: {some(kept)}.",
                stacklevel=2,
            )

    def check_tables(self, *, overwrite: bool) -> None:
        """A table is rebuilt without asking only if it is as it was written."""
        for name in (*tables.NAMES, PAGE):
            check_writable(self.path / name, overwrite=overwrite or self._is_as_written(name))

    def enter(self, name: str, checked: Checked, trained_on: Fingerprints) -> None:
        """Remember a slide. Without a table, what was known of its patient is kept."""
        slide, identity = checked.slide, checked.identity
        entry = self._record.slides.get(name)
        table = place_of(slide.table) if slide.table else None
        if slide.patient or not (entry and entry.patient) or (table and table == entry.table):
            entry = Entry(identity.file, patient=slide.patient, columns=dict(slide.columns))
            entry.table = table
        entry.file, entry.source, entry.folders = identity.file, identity.place, identity.folders
        entry.error, entry.awaited = checked.error, None
        entry.patient_trained_on = bool(entry.patient and trained_on.has_group(entry.patient))
        self._record.slides[name] = entry

    def mark_unfinished(self, name: str, awaited: Stamp) -> None:
        entry = self._record.slides[name]
        entry.error, entry.awaited = tables.UNFINISHED, awaited

    def mark_ended(self, name: str, outcome: Summary | TissuefitError) -> None:
        entry = self._record.slides[name]
        entry.error = entry.awaited = None
        if isinstance(outcome, TissuefitError):
            entry.error = str(outcome)
        else:
            self.summaries[name] = outcome

    def write_record(self) -> None:
        with staged(self.path, SLIDE_SCRATCH) as scratch:
            write_json(scratch / RECORD, msgspec.to_builtins(self._record))

    def discard_new_record(self) -> None:
        """A first run that finished no slide leaves nothing behind."""
        if not self._had_record:
            destination(self.path / RECORD).unlink(missing_ok=True)

    def warn_of_duplicates(self) -> None:
        if repeats := [f"{a} and {b}" for b, a in tables.duplicates(self._slides()).items()]:
            warnings.warn(
                f"{self.path}: these are one scan under two names: {some(repeats)}. Such a scan "
                "counts once for its patient.",
                stacklevel=2,
            )

    def _slides(self) -> list[tables.Mapped]:
        entries = {name: Entry(summary["slide"]) for name, summary in self.summaries.items()}
        return [
            tables.Mapped(name, entry, None if entry.error else self.summaries[name])
            for name, entry in sorted((entries | self._record.slides).items())
            if entry.error or name in self.summaries
        ]

    def write_tables(self, model: dict[str, Any], ratios: list[Ratio]) -> None:
        record, slides = self._record, self._slides()
        known, record.slides = set(model["classes"]), dict(sorted(record.slides.items()))
        record.ratios = ratios or [r for r in record.ratios if known.issuperset(r.above + r.below)]
        made = tables.make(slides, model, record.ratios)
        stale = [name for name in tables.NAMES if name not in made and self._is_as_written(name)]
        with staged(self.path, SLIDE_SCRATCH) as scratch:
            for name, (header, rows) in made.items():
                write_csv(scratch / name, header, rows)
            page = render(slides, model)
            (scratch / PAGE).write_text(page, encoding="utf-8", errors="backslashreplace")
            present = filter(self._is_as_written, (*tables.NAMES, PAGE))
            record.replaced = {name: _hash(scratch.parent / name) for name in present}
            record.written = {name: _hash(scratch / name) for name in (*made, PAGE)}
            self.write_record()
        for name in stale:
            (destination(self.path) / name).unlink()

    def others(self, names: Iterable[str]) -> dict[str, Summary]:
        """The maps that would stand in the tables beside those of these names."""
        failed = {name for name, entry in self._record.slides.items() if entry.error}
        return {name: self.summaries[name] for name in self.summaries.keys() - names - failed}

    def _is_as_written(self, name: str) -> bool:
        file = destination(self.path / name)
        ours = self._record.written.get(name), self._record.replaced.get(name)
        return file.is_file() and _hash(file) in ours


def _read_summaries(folder: Path) -> dict[str, Summary]:
    summaries = {}
    for file in sorted(destination(folder).glob(f"[!.]*/{SUMMARY}")):
        try:
            if _SUMMARY_KEYS.issubset(summary := json.loads(file.read_bytes())):
                summaries[file.parent.name] = summary
        except OSError, ValueError, TypeError:
            warnings.warn(f"{file}: cannot be read, so it is left out of the tables.", stacklevel=2)
    return summaries


def _hash(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()
