"""A folder of maps: what it already holds, and the record from which its tables are rebuilt."""

import hashlib
import json
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from tissuefit.common.errors import explained
from tissuefit.common.inputs import some
from tissuefit.common.outputs import (
    SLIDE_SCRATCH,
    check_writable,
    destination,
    staged,
    write_csv,
    write_json,
)
from tissuefit.data.slide_list import SUMMARY, Listed
from tissuefit.mapping import tables
from tissuefit.mapping.batch import Checked
from tissuefit.mapping.naming import name_slides, place_of
from tissuefit.mapping.page import render
from tissuefit.mapping.ratios import Ratio
from tissuefit.mapping.tables import Entry, Summary

PAGE, RECORD = "cohort.html", "cohort.json"
FILES = (*tables.NAMES, PAGE, RECORD)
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
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._record = _Record({}, [], {})
        if (file := destination(path / RECORD)).is_file():
            problem, remedy = f"{file}: is not the record of a map", "Choose another output folder."
            with explained(problem, remedy, OSError, ValueError, msgspec.MsgspecError):
                self._record = msgspec.convert(json.loads(file.read_bytes()), _Record)
        self.summaries = _read_summaries(path)
        self._places = {entry.source: name for name, entry in self._record.slides.items()}

    def name(self, slides: Sequence[Checked]) -> dict[Path, str]:
        """Each slide's folder. One that was tried from the same place before keeps its name."""
        entries = self._record.slides
        places = {entry.source: name for name, entry in entries.items()}
        named = {c.slide.path: places[s] for c in slides if (s := place_of(c.slide.path)) in places}
        kept = set(named.values())
        earlier = {
            name: (old["slide"], old["slide_id"])
            for name, old in self.summaries.items()
            if name not in kept
        }
        prints = {c.slide.path: c.fingerprint for c in slides if c.slide.path not in named}
        return named | name_slides(prints, earlier, [*FILES, *entries])

    def retire(self, slides: Sequence[Listed]) -> None:
        """A slide that its table no longer lists loses its patient, or its failure."""
        tables = {place_of(slide.table) for slide in slides if slide.table}
        listed, entries = {place_of(slide.path) for slide in slides}, self._record.slides
        gone = [
            n
            for n, entry in entries.items()
            if entry.table in tables and entry.source not in listed
        ]
        for name in gone:
            old = entries.pop(name)
            if name in self.summaries:
                entries[name] = Entry(old.file, old.source, error=old.error)
        if kept := [name for name in gone if name in entries]:
            warnings.warn(
                f"{self.path}: holds maps that the table no longer lists, and that now count for "
                f"no patient: {some(kept)}.",
                stacklevel=2,
            )

    def check_tables(self, *, overwrite: bool) -> None:
        """A table is rebuilt without asking only if it is as it was written."""
        for name in (*tables.NAMES, PAGE):
            check_writable(self.path / name, overwrite=overwrite or self._is_as_written(name))

    def note(
        self, name: str, slide: Listed, summary: Summary | None, error: str | None, trained: bool
    ) -> None:
        """Remember how a slide ended. Without a table, what was known of its patient is kept."""
        entries, source = self._record.slides, place_of(slide.path)
        entry = Entry(slide.path.name, source, slide.patient, dict(slide.columns), error, trained)
        entry.table = place_of(slide.table) if slide.table else None
        for other in sorted({name, self._places.get(source, name)} & entries.keys()):
            if (old := entries.pop(other)).patient and not slide.patient:
                entry = msgspec.structs.replace(old, source=source, error=error)
        entries[name], self._places[source] = entry, name
        if summary:
            self.summaries[name] = summary

    def write_tables(self, model: dict[str, Any], ratios: list[Ratio]) -> None:
        record = self._record
        known, record.slides = set(model["classes"]), dict(sorted(record.slides.items()))
        record.ratios = ratios or [r for r in record.ratios if known.issuperset(r.above + r.below)]
        entries = {name: Entry(summary["slide"]) for name, summary in self.summaries.items()}
        slides = [
            tables.Mapped(name, entry, None if entry.error else self.summaries[name])
            for name, entry in sorted((entries | record.slides).items())
            if entry.error or name in self.summaries
        ]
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
            with staged(self.path, SLIDE_SCRATCH) as first:
                write_json(first / RECORD, msgspec.to_builtins(record))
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
        except (OSError, ValueError, TypeError):
            warnings.warn(f"{file}: cannot be read, so it is left out of the tables.", stacklevel=2)
    return summaries


def _hash(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()
