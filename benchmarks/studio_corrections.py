"""What a few strokes in the studio do to a starting model: to their own class, and to the others.

The target is that no class that was left alone loses over 3 points of recall.
Usage: python -m benchmarks.studio_corrections [--choosing]
"""

import sys
import tempfile
import warnings
from pathlib import Path

import cv2
import numpy as np

import tissuefit
from benchmarks.datasets import DATA, KATHER_MPP, halves, tiles_by_class, write_rows
from benchmarks.masked_sets import lung
from benchmarks.measure import header, machine, row
from benchmarks.mosaic import mosaic, write_slide
from benchmarks.scripted import settle, stroke_over
from tissuefit.slides.scale import StatedScale
from tissuefit.studio.config import StudioConfig
from tissuefit.studio.opening import open_workspace

COLON = {"01_TUMOR": "TUM", "02_STROMA": "STR", "04_LYMPHO": "LYM", "05_DEBRIS": "DEB"}
ADDED, NEW_SLIDES = "06_MUCOSA", {"CRC-Prim-HE-05", "CRC-Prim-HE-06", "CRC-Prim-HE-09"}
#: A stroke is 32 by 120 microns. Strokes are planned at 2 microns a pixel, 200 microns apart.
STROKES, PLANNING_MPP, RADIUS, LENGTH, APART = 3, 2, 8, 60, 100


def guesses(workspace, truths):
    """The settled map of each slide, with unfamiliar tissue under its best guess."""
    found = []
    for slide, truth in zip(workspace.slides, truths, strict=True):
        settle(workspace, slide)
        shown = workspace.background.maps[slide]
        numbers = np.array([-1, *shown.model.numbers], np.int16)[shown.guesses]
        found.append(cv2.resize(numbers, truth.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT))
    return found


def recalls(maps, truths, classes):
    found, truth = (np.concatenate([image.ravel() for image in part]) for part in (maps, truths))
    return np.array([100 * np.mean(found[truth == number] == number) for number in range(classes)])


def correct_each_class(title, model, slides, truths, names, mpp, folder):
    """Draw on the largest mistakes of one class, measure every class, undo, and take the next."""
    config = StudioConfig(model._classifier, scale=StatedScale(mpp))
    with open_workspace(slides, folder, config) as workspace:
        workspace.drawings.set_class(None, next(n for n in names if n not in model.classes))
        order = [known.name for known in workspace.drawings.classes.values()]
        table = np.array([*map(order.index, names), *[255] * (256 - len(names))], np.uint8)
        scale = PLANNING_MPP / mpp
        how = {"fx": 1 / scale, "fy": 1 / scale, "interpolation": cv2.INTER_NEAREST_EXACT}
        truths = [cv2.resize(table[truth], None, **how) for truth in truths]
        before = guesses(workspace, truths)
        first = recalls(before, truths, len(order))
        for number, name in enumerate(order):
            wrong = [(t == number) & (b != number) for t, b in zip(truths, before, strict=True)]
            for _ in range(STROKES):
                index = int(np.argmax([mask.sum() for mask in wrong]))
                stroke = stroke_over(wrong[index], truths[index] == number, number, RADIUS, LENGTH)
                centre = np.mean(stroke.points, 0).astype(int).tolist()
                cv2.circle(wrong[index].view(np.uint8), centre, APART, 0, -1)
                points, radius = np.multiply(stroke.points, scale).tolist(), stroke.radius * scale
                workspace.draw(
                    workspace.slides[index], stroke._replace(points=points, radius=radius)
                )
            after = recalls(guesses(workspace, truths), truths, len(order))
            loss = np.delete(first - after, number).max()
            row(title, name, f"{first[number]:.0f}", f"{after[number]:.0f}", f"{max(loss, 0):.1f}")
            while workspace.drawings.step(back=True):
                pass


def colon(folder, is_choosing):
    """Models of four classes, on a mosaic of five from slides that they have not seen."""
    rows = halves("kather2016")[0 if is_choosing else 1]
    known = [r for r in rows if r["label"] in COLON and r["group"] not in NEW_SLIDES]
    new = [r for r in rows if r["label"] in [*COLON, ADDED] and r["group"] in NEW_SLIDES]
    picture, truth = mosaic(tiles := tiles_by_class(new), [1] * 5, 3600, 700, 1 + (not is_choosing))
    slide, table = (
        write_slide(folder / "mosaic.tif", picture, 0.5),
        write_rows(folder / "t.csv", known),
    )
    other_lab = {"merge": COLON, "ignore": ["ADI", "BACK", "MUC", "MUS", "NORM"], "mpp": 0.5}
    models = {
        "Colon": tissuefit.fit(table, mpp=KATHER_MPP),
        "Colon, another lab's": tissuefit.fit(DATA / "kather2019-val", **other_lab),
        "Colon, no dense head": tissuefit.fit(table, mpp=KATHER_MPP, levels=[112]),
    }
    for number, (title, model) in enumerate(models.items()):
        correct_each_class(title, model, [slide], [truth], list(tiles), 0.5, folder / str(number))


def real_lung(folder, is_choosing):
    """A model of tumour and stroma alone, on real tissue that also has normal lung."""
    data = lung().within_train(0) if is_choosing else lung()
    rows = [{"path": s.image, "annotations": s.mask} for s in data.train]
    model = tissuefit.fit(write_rows(folder / "lung.csv", rows), mpp=data.mpp, ignore="Normal")
    slides, truths = zip(*((s.image, s.truth()) for s in data.test), strict=True)
    correct_each_class("Lung", model, slides, truths, data.classes, data.mpp, folder / "lung")


if __name__ == "__main__":
    print(machine())
    warnings.simplefilter("ignore")
    header("Starting model", "Class drawn", "Its recall before", "After", "Largest loss of another")
    with tempfile.TemporaryDirectory() as scratch:
        for trial in (colon, real_lung):
            trial(Path(scratch), "--choosing" in sys.argv)
