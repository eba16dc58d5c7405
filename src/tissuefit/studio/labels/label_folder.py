"""The folder that keeps the studio's labels. docs/studio.md gives its format."""

import json
import os
import threading
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Final, Literal

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from tissuefit.cohort.naming import new_names
from tissuefit.common.errors import explain_errors
from tissuefit.common.outputs import (
    check_writable,
    resolve_path,
    staged_file,
    write_csv,
    write_json,
)
from tissuefit.mapping.geojson import feature, write_features
from tissuefit.model import io as model_io
from tissuefit.model.classifier import Classifier
from tissuefit.slides.identity import SlideIdentity, files_of, recognise, sample_hash
from tissuefit.slides.scale import StatedScale
from tissuefit.studio.labels.strokes import Drawing

RECORD, TABLE = "studio.json", "labelled.csv"
_VERSION: Final = 2
_Channel = Annotated[int, Meta(ge=0, le=255)]


class LabelClass(Struct, frozen=True):
    name: str
    colour: tuple[_Channel, _Channel, _Channel]
    #: Its name in the model that is being corrected, if it is one of that model's.
    origin: str | None = None


class SlideRecord(Struct):
    path: str
    slide_id: str
    patient: str | None
    labelled: bool = False
    #: The user's own annotation file, if it has just one.
    annotations: str | None = None
    #: The scale that was stated when it was last opened.
    scale: StatedScale = StatedScale()
    #: When each of the user's annotation files had last been modified, as the studio copied them.
    copied: dict[str, int] | None = None

    @property
    def identity(self) -> SlideIdentity:
        return SlideIdentity.of(Path(self.path), self.slide_id)


class RememberedSettings(Struct, frozen=True):
    """The options of the last start. ``starting_model`` is a file in the folder."""

    starting_model: str | None = None
    method: str = "auto"
    encoder: str | None = None
    levels: list[int] | None = None
    patch_size: int | None = None
    target_mpp: float | None = None
    scale: StatedScale = StatedScale()
    keep_ink: bool = False


class _Record(Struct):
    version: Literal[1, 2]
    classes: list[LabelClass]
    #: The slides, by name. A GeoJSON file belongs to the studio only if its slide is listed here
    #: and named in ``owned``.
    slides: dict[str, SlideRecord]
    owned: list[str]
    #: The id of the model to which the classes' origins refer.
    model: str | None = None
    settings: RememberedSettings = RememberedSettings()
    #: The folder of the last maps that the studio made.
    maps: str | None = None


class LabelFolder:
    """Reads and writes a folder of labels.

    Attributes:
        sources: The user's own annotation files of each open slide, by the slide's name.
    """

    def __init__(self, path: Path) -> None:
        self.path = resolve_path(path)
        self.sources: dict[str, Sequence[Path]] = {}
        self._record = _Record(_VERSION, [], {}, [])
        self._writing = threading.RLock()
        if (file := self.path / RECORD).exists():
            problem = f"{path / RECORD}: is not a record of labels that this release reads"
            remedy = "Upgrade tissuefit, or choose another folder for -o."
            with explain_errors(problem, remedy, OSError, ValueError, msgspec.MsgspecError):
                self._record = msgspec.convert(json.loads(file.read_bytes()), _Record)
        check_writable(path / TABLE, overwrite=file.exists())
        self._record.version = _VERSION

    @property
    def slides(self) -> Mapping[str, SlideRecord]:
        return self._record.slides

    @property
    def settings(self) -> RememberedSettings:
        return self._record.settings

    @property
    def corrected_model_id(self) -> str | None:
        """The id of the last model that was corrected here."""
        return self._record.model

    @property
    def maps(self) -> Path | None:
        return self.path / self._record.maps if self._record.maps else None

    def remember(self, settings: RememberedSettings, base_model: Classifier | None) -> None:
        """Keep the settings for the next start, with a copy of the starting model."""
        name = f"starting-model-{base_model.identity}.tfit" if base_model else None
        if base_model and name and not (self.path / name).exists():
            model_io.save(base_model, self.path / name, bundle=False, summary=True, overwrite=False)
        self._record.settings = replace(settings, starting_model=name)

    def remember_maps(self, folder: Path) -> None:
        with self._writing:
            self._record.maps = folder.name
            self._write_record()

    def classes_for(self, model: Classifier | None) -> list[LabelClass]:
        """The classes. Their origins are forgotten if they refer to another model."""
        record = self._record
        if model and model.id != record.model:
            record.model = model.id
            record.classes = [replace(known, origin=None) for known in record.classes]
        return list(record.classes)

    def enter(self, slides: Mapping[Path, SlideRecord]) -> dict[Path, str]:
        """Record the slides, and name each one's label file.

        A slide keeps the name that it had before, and never takes that of another slide or file.
        """
        known = self._record.slides
        for path, entry in slides.items():
            _upgrade_dicom_ids(known.values(), path, entry.slide_id)
        earlier = {name: old.identity for name, old in known.items()}
        gone = {name for name, old in known.items() if not os.path.exists(old.path)}
        identities = {path: entry.identity for path, entry in slides.items()}
        names = recognise(identities, earlier, gone, rescans=False)
        existing_names = [
            file.stem for file in self.path.glob("*") if file.suffix.lower() == ".geojson"
        ]
        names |= new_names(
            [path for path in slides if path not in names], [*existing_names, *known]
        )
        current_ids = {entry.path: entry.slide_id for entry in slides.values()}
        for old in known.values():  # Old labels do not apply to a new scan at the same path.
            old.labelled &= current_ids.get(old.path, old.slide_id) == old.slide_id
        for path, entry in slides.items():
            old = known.get(names[path], entry)
            entry.patient = entry.patient or old.patient
            entry.labelled, entry.annotations, entry.copied = (
                old.labelled,
                old.annotations,
                old.copied,
            )
            known[names[path]] = entry
        return names

    def file_of(self, name: str) -> Path | None:
        """The slide's labels, if it has been drawn on here."""
        file = self.path / f"{name}.geojson"
        return file if name in self._record.owned and file.exists() else None

    def owns(self, file: Path) -> bool:
        return resolve_path(file).parent == self.path and file.stem in self._record.owned

    def earlier_sources(self, name: str) -> list[Path]:
        """The user's annotation files that a slide had at an earlier start, if they still exist."""
        entry = self.slides[name]
        files = [entry.annotations] if entry.annotations else entry.copied or ()
        return [path for path in map(Path, files) if path.exists()]

    def note_opened(
        self, name: str, sources: Sequence[Path], unread: Collection[str], *, labelled: bool
    ) -> None:
        """Record an open slide's own annotation files, and whether it has any label."""
        entry, self.sources[name] = self._record.slides[name], sources
        entry.annotations = os.path.abspath(sources[0]) if len(sources) == 1 else None
        entry.labelled = labelled
        if not (own := self.file_of(name)):
            entry.copied = {f: time for f, time in _modified(sources).items() if f not in unread}
        elif entry.copied is None:  # Version 1 did not record this, but the files' ages tell.
            written = own.stat().st_mtime_ns
            entry.copied = {f: time for f, time in _modified(sources).items() if time <= written}

    def edited_sources(self, name: str) -> list[str]:
        """The user's annotation files that have changed since the studio read them."""
        as_read = {Path(f).name: time for f, time in (self.slides[name].copied or {}).items()}
        now = _modified(self.sources[name])
        return [file for file, time in now.items() if as_read.get(Path(file).name) != time]

    def save(self, classes: Mapping[int, LabelClass], drawn: Mapping[str, Drawing]) -> None:
        """Write the classes, these slides' drawings, and the table of labelled slides."""
        with self._writing:
            record = self._record
            for name in drawn.keys() - set(record.owned):
                check_writable(self.path / f"{name}.geojson", overwrite=False)
                record.owned.append(name)
            for name in drawn.keys() & self.sources:
                record.slides[name].labelled = bool(drawn[name])
            record.classes = list(classes.values())
            self._write_record()
            for name, areas in drawn.items():
                features = (
                    feature(a, classes[n].name, classes[n].colour) for n, a in areas.items()
                )
                with staged_file(self.path / f"{name}.geojson", overwrite=True) as scratch:
                    write_features(scratch, features)
            self._write_table()

    def _write_record(self) -> None:
        with staged_file(self.path / RECORD, overwrite=True) as scratch:
            write_json(scratch, msgspec.to_builtins(self._record))

    def _write_table(self) -> None:
        rows = []
        for name, entry in self._record.slides.items():
            if entry.labelled:
                own = self.file_of(name) and os.path.join(".", f"{name}.geojson")
                rows.append([entry.path, entry.patient or "", own or entry.annotations or ""])
        with staged_file(self.path / TABLE, overwrite=True) as scratch:
            write_csv(scratch, ["path", "patient", "annotations"], rows)


def _modified(files: Iterable[Path]) -> dict[str, int]:
    return {os.path.abspath(file): file.stat().st_mtime_ns for file in files if file.exists()}


def _upgrade_dicom_ids(entries: Iterable[SlideRecord], slide: Path, fingerprint: str) -> None:
    """Update older records, which identify a DICOM series by whichever of its files was opened.

    A series is now identified by its first file.
    """
    if others := {file.name: file for file in files_of(slide)[1:]}:
        for entry in entries:
            file = others.get(Path(entry.path).name)
            if file and file.is_file() and sample_hash(file) == entry.slide_id:
                entry.path, entry.slide_id = os.path.abspath(slide), fingerprint
