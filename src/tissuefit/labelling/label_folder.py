"""The folder that keeps the studio's labels. docs/studio.md gives its format."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from tissuefit.common.errors import explained
from tissuefit.common.outputs import check_writable, destination, staged_file, write_csv, write_json
from tissuefit.mapping.naming import name_slides
from tissuefit.mapping.regions import feature, write_features
from tissuefit.slides.annotations.shapes import Area

RECORD, TABLE = "studio.json", "labelled.csv"
_Channel = Annotated[int, Meta(ge=0, le=255)]


class Class(Struct, frozen=True):
    name: str
    colour: tuple[_Channel, _Channel, _Channel]
    #: Its name in the model that is being corrected, if it is one of that model's.
    origin: str | None = None


class Entry(Struct):
    path: str
    slide_id: str
    patient: str | None
    labelled: bool = False


class _Record(Struct):
    version: Literal[1]
    classes: list[Class]
    #: A file in the folder is ours only if its slide is here, with ``owned`` naming it.
    slides: dict[str, Entry]
    owned: list[str]


class LabelFolder:
    def __init__(self, path: Path) -> None:
        self.path = destination(path)
        self._record = _Record(1, [], {}, [])
        if (file := self.path / RECORD).exists():
            problem = f"{path / RECORD}: is not a record of labels that this release reads"
            remedy = "Upgrade tissuefit, or choose another folder for -o."
            with explained(problem, remedy, OSError, ValueError, msgspec.MsgspecError):
                self._record = msgspec.convert(json.loads(file.read_bytes()), _Record)
        check_writable(path / TABLE, overwrite=file.exists())

    @property
    def classes(self) -> list[Class]:
        return list(self._record.classes)

    def enter(self, slides: Mapping[Path, Entry]) -> dict[Path, str]:
        """Name each slide's file. It is the one that it had before, and never anyone else's."""
        known = self._record.slides
        earlier = {name: (Path(old.path).name, old.slide_id) for name, old in known.items()}
        foreign = [file.stem for file in self.path.glob("*") if file.suffix.lower() == ".geojson"]
        # Of two copies of one scan, each must find its own labels again.
        places = {(old.path, old.slide_id): name for name, old in known.items()}
        names = {
            p: places[key] for p, e in slides.items() if (key := (e.path, e.slide_id)) in places
        }
        rest = {path: entry.slide_id for path, entry in slides.items() if path not in names}
        unclaimed = {name: its for name, its in earlier.items() if name not in names.values()}
        names |= name_slides(rest, unclaimed, [*foreign, *known])
        known.update({names[path]: entry for path, entry in slides.items()})
        return names

    def file_of(self, name: str) -> Path | None:
        """The slide's labels, if it has been drawn on here."""
        file = self.path / f"{name}.geojson"
        return file if name in self._record.owned and file.exists() else None

    def owns(self, file: Path) -> bool:
        return destination(file).parent == self.path and file.stem in self._record.owned

    def mark(self, name: str, *, labelled: bool) -> None:
        self._record.slides[name].labelled = labelled

    def save(self, classes: Sequence[Class], drawn: Mapping[str, Mapping[int, Area]]) -> None:
        """Write the classes, and each of these slides' areas by class."""
        record = self._record
        for name in drawn.keys() - set(record.owned):
            check_writable(self.path / f"{name}.geojson", overwrite=False)
            record.owned.append(name)
        record.classes = list(classes)
        for name, areas in drawn.items():
            self.mark(name, labelled=bool(areas))
        with staged_file(self.path / RECORD, overwrite=True) as scratch:
            write_json(scratch, msgspec.to_builtins(record))
        for name, areas in drawn.items():
            features = (feature(a, classes[n].name, classes[n].colour) for n, a in areas.items())
            with staged_file(self.path / f"{name}.geojson", overwrite=True) as scratch:
                write_features(scratch, features)
        rows = [
            [entry.path, entry.patient or name, os.path.join(".", f"{name}.geojson") * own]
            for name, entry in record.slides.items()
            for own in [name in record.owned]
            if entry.labelled
        ]
        with staged_file(self.path / TABLE, overwrite=True) as scratch:
            write_csv(scratch, ["path", "patient", "annotations"], rows)
