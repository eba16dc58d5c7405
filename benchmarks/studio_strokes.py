"""How good a map 40 strokes in the studio give, on real tissue with pathologists' masks.

The targets are a mean IoU of 0.70 on lung and 0.76 on glands, and shares within 1 point of map's.
Usage: python -m benchmarks.studio_strokes [lung | glands] [--choosing] [--seeds N]
"""

import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np

import tissuefit
from benchmarks.datasets import write_rows
from benchmarks.masked_sets import glands, lung, map_of, score
from benchmarks.measure import header, machine, row, timed
from benchmarks.scripted import settle, shown, stroke_over
from benchmarks.weak_labels import STROKE_LENGTH_UM, STROKE_WIDTH_UM
from tissuefit.slides.scale import StatedScale
from tissuefit.studio.config import StudioConfig
from tissuefit.studio.opening import open_workspace

#: The number of strokes after each round. The user looks at the settled maps between rounds.
ROUNDS = 8, 16, 24, 32, 40


def draw_round(workspace, data, count, rng, is_first):
    """Draw on mistakes that are chosen in proportion to their area, with the classes in turn."""
    truths, mistakes = [section.truth() for section in data.train], []
    for slide, truth in zip(workspace.slides, truths, strict=True):
        found = np.full(truth.shape, -1)
        if not is_first:
            settle(workspace, slide)
            found = shown(workspace, slide)
        if data.glass_class is not None and not is_first:
            found[found < 0] = data.glass_class
        mistakes.append([(truth == n) & (found != n) for n in range(len(data.classes))])
    areas = np.array([[wrong.sum() for wrong in of_slide] for of_slide in mistakes], float)
    for turn in range(count):
        chances = (
            areas * (np.arange(areas.shape[1]) == turn % areas.shape[1]) if is_first else areas
        )
        index, number = divmod(
            rng.choice(areas.size, p=chances.ravel() / chances.sum()), areas.shape[1]
        )
        size = STROKE_WIDTH_UM / data.mpp / 2, STROKE_LENGTH_UM / data.mpp
        stroke = stroke_over(mistakes[index][number], truths[index] == number, int(number), *size)
        workspace.draw(workspace.slides[index], stroke)
        areas[index, number] = 0


def largest_share_gap(workspace, model, data):
    """The most, in points, by which a share in the studio differs from that of ``map``."""
    gaps = []
    for slide in workspace.slides:
        areas = settle(workspace, slide)["areas"]["classes"]
        mapped = model.map(slide.path, mpp=data.mpp).areas
        for number, name in enumerate(data.classes):
            share = areas[number] / (sum(areas.values()) or 1)
            gaps.append(abs(share - (mapped[name]["partial_share"] or 0)))
    return 100 * max(gaps)


def mean_iou(model, data):
    return score([map_of(model, section.image, data) for section in data.test], data).ious.mean()


def run(data, folder, seed):
    rng, config = np.random.default_rng(seed), StudioConfig(scale=StatedScale(data.mpp))
    slides = [{"path": section.image, "patient": section.patient} for section in data.train]
    with open_workspace([write_rows(folder / "slides.csv", slides)], folder, config) as workspace:
        for name in data.classes:
            workspace.drawings.set_class(None, name)
        for count in np.diff(ROUNDS, prepend=0):
            draw_round(workspace, data, count, rng, is_first=not workspace.study.labels())
        settle(workspace, workspace.slides[0])
        _, seconds = timed(workspace.save_model)
        model = tissuefit.load(folder / "model.tfit")
        gap = largest_share_gap(workspace, model, data)
    fitted = tissuefit.fit(folder / "labelled.csv", mpp=data.mpp)
    ious = (f"{mean_iou(each, data):.3f}" for each in (model, fitted))
    row(data.name, seed, *ious, f"{gap:.2f}", f"{seconds:.0f}")


def main(*arguments):
    sets = [make for make in (lung, glands) if make.__name__ in arguments] or [lung, glands]
    seeds = int(arguments[arguments.index("--seeds") + 1]) if "--seeds" in arguments else 1
    header("Set", "Seed", "Studio's IoU", "`fit`'s IoU", "Largest share gap", "Seconds to save")
    for make in sets:
        for seed in range(seeds):
            data = make().within_train(seed % 2) if "--choosing" in arguments else make()
            with tempfile.TemporaryDirectory() as scratch:
                run(data, Path(scratch), seed)


if __name__ == "__main__":
    print(machine())
    warnings.simplefilter("ignore")
    main(*sys.argv[1:])
