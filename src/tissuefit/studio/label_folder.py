"""The folder that keeps the studio's labels. docs/studio.md gives its format."""

import json
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Literal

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
from tissuefit.slides.annotations.files import read_annotations
from tissuefit.slides.annotations.layers import resolve_overlaps
from tissuefit.slides.annotations.shapes import Area
from tissuefit.slides.identity import SlideIdentity, files_of, recognise, sample_hash

RECORD, TABLE = "studio.json", "labelled.csv"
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

    @property
    def identity(self) -> SlideIdentity:
        return SlideIdentity.of(Path(self.path), self.slide_id)


class _Record(Struct):
    version: Literal[1]
    classes: list[LabelClass]
    #: The slides, by name. A GeoJSON file belongs to the studio only if its slide is listed here
    #: and named in ``owned``.
    slides: dict[str, SlideRecord]
    owned: list[str]
    #: The id of the model to which the classes' origins refer.
    model: str | None = None


class LabelFolder:
    def __init__(self, path: Path) -> None:
        self.path = resolve_path(path)
        self._record = _Record(1, [], {}, [])
        if (file := self.path / RECORD).exists():
            problem = f"{path / RECORD}: is not a record of labels that this release reads"
            remedy = "Upgrade tissuefit, or choose another folder for -o."
            with explain_errors(problem, remedy, OSError, ValueError, msgspec.MsgspecError):
                self._record = msgspec.convert(json.loads(file.read_bytes()), _Record)
        check_writable(path / TABLE, overwrite=file.exists())

    def classes_for(self, model: str | None) -> list[LabelClass]:
        record = self._record
        if model and model != record.model:
            record.model, record.classes = model, [replace(c, origin=None) for c in record.classes]
        return list(record.classes)

    def patient_of(self, name: str) -> str | None:
        return self._record.slides[name].patient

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
            entry.patient = entry.patient or known.get(names[path], entry).patient
            known[names[path]] = entry
        return names

    def unopened(self, opened: Collection[str]) -> dict[str, dict[str, Area]]:
        """The areas, by class name, in the studio's file of each slide that is not open."""
        files = {name: self.file_of(name) for name in self._record.owned if name not in opened}
        return {
            name: resolve_overlaps(read_annotations(f).shapes).classes
            for name, f in files.items()
            if f
        }

    def file_of(self, name: str) -> Path | None:
        """The slide's labels, if it has been drawn on here."""
        file = self.path / f"{name}.geojson"
        return file if name in self._record.owned and file.exists() else None

    def owns(self, file: Path) -> bool:
        return resolve_path(file).parent == self.path and file.stem in self._record.owned

    def mark(self, name: str, *, labelled: bool) -> None:
        self._record.slides[name].labelled = labelled

    def note_source(self, name: str, files: Sequence[Path]) -> None:
        self._record.slides[name].annotations = (
            os.path.abspath(files[0]) if len(files) == 1 else None
        )

    def save(self, classes: Sequence[LabelClass], drawn: Mapping[str, Mapping[int, Area]]) -> None:
        """Write the classes, and each of these slides' areas by class."""
        record = self._record
        for name in drawn.keys() - set(record.owned):
            check_writable(self.path / f"{name}.geojson", overwrite=False)
            record.owned.append(name)
        record.classes = list(classes)
        with staged_file(self.path / RECORD, overwrite=True) as scratch:
            write_json(scratch, msgspec.to_builtins(record))
        for name, areas in drawn.items():
            features = (feature(a, classes[n].name, classes[n].colour) for n, a in areas.items())
            with staged_file(self.path / f"{name}.geojson", overwrite=True) as scratch:
                write_features(scratch, features)
        rows = [
            [entry.path, entry.patient or "", own or entry.annotations or ""]
            for name, entry in record.slides.items()
            for own in [name in record.owned and os.path.join(".", f"{name}.geojson")]
            if entry.labelled
        ]
        with staged_file(self.path / TABLE, overwrite=True) as scratch:
            write_csv(scratch, ["path", "patient", "annotations"], rows)


def _upgrade_dicom_ids(entries: Iterable[SlideRecord], slide: Path, fingerprint: str) -> None:
    """Update older records, which identify a DICOM series by whichever of its files was opened.

    A series is now identified by its first file.
    """
    if others := {file.name: file for file in files_of(slide)[1:]}:
        for entry in entries:
            file = others.get(Path(entry.path).name)
            if file and file.is_file() and sample_hash(file) == entry.slide_id:
                entry.path, entry.slide_id = os.path.abspath(slide), fingerprint
