"""The data and options of a reproduction, and its result for each cell of a paper's table."""

import csv
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

from tissuefit.common.arguments import argument, for_interface
from tissuefit.common.errors import TissuefitError
from tissuefit.common.inputs import list_folder
from tissuefit.data.labelled import LabelSelection, read_labelled
from tissuefit.evaluation.cross_validation import CachedCrossValidation
from tissuefit.features.registry import CATALOGUE
from tissuefit.training.settings import Training

#: Each data set's title, and the names of the folders that hold it, in lower case.
_FOLDERS = {
    "Kather": ("NCT-CRC-HE-100K", ["nct-crc-he-100k"]),
    "Kather test": ("CRC-VAL-HE-7K", ["crc-val-he-7k", "kather2019-val"]),
    "Kather 2016": ("Kather 2016", ["kather_texture_2016_image_tiles_5000", "kather2016"]),
    "LC25000": ("LC25000", ["lung_colon_image_set", "lc25000"]),
    "BreakHis": ("BreakHis", ["breakhis_v1", "breakhis"]),
}


class NotRunError(Exception):
    """Raised when a cell cannot be run with the given data and options. Its message says why."""


class PaperCell(NamedTuple):
    """One cell of a paper's table."""

    table: str
    model: str
    variant: str
    data: str
    setting: str
    #: The published values, by metric. They are None for a picture, such as Fig. 5.
    published: dict[str, float | None]

    @property
    def has_published_figure(self) -> bool:
        return any(value is not None for value in self.published.values())


class CellResult(NamedTuple):
    """Our figures for one cell, by metric."""

    values: Mapping[str, Any]
    #: Descriptions of the data and the weights that were used.
    data: str
    weights: str
    epochs: int = 0
    #: The same metrics as ``values``, with no patient in both the training and the test set.
    by_patient: Mapping[str, Any] = {}


def published_cells(paper: str) -> list[PaperCell]:
    with files(__package__).joinpath(f"{paper}.csv").open(encoding="utf-8") as file:
        _, *rows = csv.reader(file)
    figures = ([entry.partition("=") for entry in row[-1].split()] for row in rows)
    return [
        PaperCell._make([*row[:-1], {metric: float(v) if v else None for metric, _, v in pairs}])
        for row, pairs in zip(rows, figures, strict=True)
    ]


@dataclass
class Study:
    """The data and options of one reproduction. ``tissuefit.reproduce`` describes each."""

    data: Path
    encoders: Mapping[str, str] | None
    epochs: int | None
    folds: int | None
    balance: bool
    source: Path | None
    target: Path | None
    slide: Path | None
    mpp: float | None
    device: str
    #: The picture files that were drawn for the paper's figures, by name.
    pictures: dict[str, bytes] = field(default_factory=dict)
    _validators: dict[object, CachedCrossValidation] = field(default_factory=dict)

    def find(self, name: str) -> Path:
        title, folders = _FOLDERS[name]
        for path in (self.data, *list_folder(self.data)):
            if path.resolve().name.lower() in folders or path.name.lower() in folders:
                return path
        raise NotRunError(f"{title} is not in the data folder")

    def has(self, name: str) -> bool:
        try:
            return bool(self.find(name))
        except NotRunError:
            return False

    def validator(self, *sources: Path, magnification: str | None = None) -> CachedCrossValidation:
        if (key := (sources, magnification)) not in self._validators:
            self._validators[key] = CachedCrossValidation(
                read_labelled(sources, LabelSelection(magnification=magnification))
            )
        return self._validators[key]

    def encoder(self, name: str) -> str:
        """The encoder to use for one of the paper's networks."""
        if self.encoders is not None and name not in self.encoders:
            raise NotRunError("not among the encoders that were chosen")
        return (self.encoders or {}).get(name, name)

    def version(self, name: str) -> object:
        """A value that changes whenever the weights used for a network do."""
        path = Path(encoder := self.encoder(name))
        if encoder in CATALOGUE or not path.exists():
            return encoder
        files = list_folder(path) if path.is_dir() else [path]
        return [(file.resolve(), file.stat().st_size, file.stat().st_mtime_ns) for file in files]

    def weights(self, name: str) -> str:
        if (encoder := self.encoder(name)) not in CATALOGUE:
            return Path(encoder).name
        return CATALOGUE[encoder].weights.repository or f"torchvision {encoder}"

    def training(self, validation: float = 0) -> Training:
        if not self.epochs:
            raise NotRunError(f"it trains a network: pass {argument('epochs')}")
        return Training(self.epochs, validation=validation)

    def check_encoders(self, cells: list[PaperCell]) -> None:
        known = sorted({cell.model for cell in cells} - {"", "handcrafted"})
        if unknown := set(self.encoders or ()) - set(known):
            raise TissuefitError(
                f"{min(unknown)}: the paper has no such encoder. Choose from {', '.join(known)}, "
                f"or put other weights in the place of one with {other_weights_example()}."
            )


def other_weights_example() -> str:
    return for_interface(python="encoders={NAME: WEIGHTS}", command_line="--encoder NAME=WEIGHTS")
