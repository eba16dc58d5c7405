"""The two sets of real tissue with pathologists' masks, and how a map is scored against them.

The scores are computed here from the map's mask, without tissuefit's own scoring.
"""

import csv
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from benchmarks.datasets import DATA

#: In a map, after the class numbers: unfamiliar tissue, and glass or empty space.
UNFAMILIAR, UNMAPPED = 254, 255


class Section(NamedTuple):
    image: Path
    mask: Path
    patient: str

    def pixels(self):
        return np.asarray(Image.open(self.image).convert("RGB"))

    def truth(self):
        return np.asarray(Image.open(self.mask))


class MaskedSet(NamedTuple):
    """Attributes:
    classes: In the order of their mask values. A share is the first's part of the first two.
    glass_class: The class that the masks give to glass, if they label it.
    """

    name: str
    mpp: float
    classes: tuple[str, ...]
    glass_class: int | None
    train: list[Section]
    test: list[Section]

    def within_train(self, fold):
        """For choosing settings: half of the training patients train, and the others test."""
        held_out = sorted({section.patient for section in self.train})[fold::2]
        return self._replace(
            train=[section for section in self.train if section.patient not in held_out],
            test=[section for section in self.train if section.patient in held_out],
        )


def lung():
    """Its files do not say which slide they are from, so each counts as a patient."""

    def sections(part):
        folder = DATA / "wsss4luad" / part
        images = sorted(folder.glob("images/*"))
        return [Section(i, folder / "masks" / f"{i.stem}.png", part + i.stem) for i in images]

    classes = "Tumor", "Stroma", "Normal"
    return MaskedSet("Lung", 1.0, classes, None, sections("train"), sections("test"))


def glands():
    def sections(part):
        with (DATA / "glas" / f"{part}.csv").open(newline="") as file:
            return [
                Section(DATA / "glas" / r["path"], DATA / "glas" / r["annotations"], r["patient"])
                for r in csv.DictReader(file)
            ]

    return MaskedSet("Glands", 0.62, ("Other", "Gland"), 0, sections("train"), sections("test"))


def map_of(model, image, data):
    """A model's map at the image's own size, with the mask values of the set."""
    result = model.map(image, mpp=data.mpp)
    values = np.array([UNMAPPED, *map(data.classes.index, model.classes), UNFAMILIAR], np.uint8)
    size = tuple(result.slide_size)
    return cv2.resize(values[result.mask], size, interpolation=cv2.INTER_NEAREST_EXACT)


class Scores(NamedTuple):
    """Attributes:
    share_error: In points, over the images that are mostly of the first two classes.
    unfamiliar: Its share of the mapped tissue.
    unlabelled_in_class: The share of unlabelled pixels, which in lung are air, that got a class.
    """

    ious: np.ndarray
    pixel_accuracy: float
    share_error: float
    unfamiliar: float
    unlabelled_in_class: float
    mean_share: float


def score(maps, data):
    """``maps`` has one for each test section. Unfamiliar and unmapped pixels count as wrong."""
    count = len(data.classes)
    tables = np.array(
        [
            np.bincount(section.truth().astype(int).ravel() * 256 + found.ravel(), None, 1 << 16)
            for section, found in zip(data.test, maps, strict=True)
        ]
    ).reshape(-1, 256, 256)
    unfamiliar = tables[..., UNFAMILIAR].sum() / tables[..., :UNMAPPED].sum()
    if data.glass_class is not None:
        tables[..., data.glass_class] += tables[..., UNMAPPED]
        tables[..., UNMAPPED] = 0
    labelled, unlabelled = np.split(tables.sum(0), [count])
    shared = np.diagonal(labelled)
    true, found = tables.sum(2)[:, :count], tables.sum(1)[:, :count]
    is_mixed = 2 * true[:, :2].sum(1) > true.sum(1)
    true, found = (
        areas[is_mixed, 0] / areas[is_mixed, :2].sum(1).clip(1) for areas in (true, found)
    )
    return Scores(
        shared / (labelled.sum(1) + labelled.sum(0)[:count] - shared),
        shared.sum() / labelled.sum(),
        100 * np.abs(found - true).mean(),
        unfamiliar,
        unlabelled[:, :count].sum() / max(unlabelled.sum(), 1),
        100 * found.mean(),
    )
