"""Maps of real tissue against pathologists' masks, from each kind of label, beside a forest.

Usage: python -m benchmarks.real_tissue [lung] [glands] [patients] [--within-train]

It runs the parts that are named, or else all. "patients" is the glands with patients held out.
With --within-train no test image is read: half of the training patients stand in for them. Choose
settings that way only.

Targets, for lung and glands: a mean IoU of 0.78 and 0.85 from masks or outlines, with a share error
of 7 and 4 points; 0.65 and 0.75 from strokes; and 0.65 and 0.70 from class folders. At most 25% of
the lung's air is in a class, and 3% of the tissue is unfamiliar. The expected pixel accuracy is
within 5 points. Filled air spaces move the tumour share by under 5 points, and a shift by 1.5.
"""

import csv
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image

import tissuefit
from benchmarks import weak_labels
from benchmarks.forest import forest_maps
from benchmarks.masked_sets import UNFAMILIAR, glands, lung, map_of, score
from benchmarks.measure import header, machine, row

LABELS = {
    "Masks": weak_labels.write_masks,
    "Outlines": weak_labels.write_outlines,
    "Strokes": weak_labels.write_strokes,
    "Class folders": weak_labels.write_class_folders,
}
PATIENT_FOLDS = 3
#: In microns. A tile is 112 wide, and a token 16.
SHIFTS = 24, 56, 83


def fit(data, write, **settings):
    with tempfile.TemporaryDirectory() as scratch:
        return tissuefit.fit(write(data, Path(scratch)), mpp=data.mpp, **settings)


def maps_of(model, data):
    return [map_of(model, section.image, data) for section in data.test]


def report(name, scores, expected=None):
    row(
        name,
        f"{scores.ious.mean():.3f}",
        ", ".join(f"{2 * iou / (1 + iou):.3f}" for iou in scores.ious),
        f"{scores.share_error:.1f}",
        f"{scores.mean_share:.1f}",
        f"{100 * scores.pixel_accuracy:.1f}",
        f"{100 * expected:.1f}" if expected else "",
        f"{100 * scores.unfamiliar:.1f}",
        f"{100 * scores.unlabelled_in_class:.0f}",
    )


def fit_and_report(name, data, write, **settings):
    model = fit(data, write, **settings)
    report(name, score(maps_of(model, data), data), model.expected.map.pixel_accuracy)
    return model


def with_patients_held_out(data):
    """Each test image is mapped by a model that saw no training image of its patient."""
    patients, maps = sorted({section.patient for section in data.test}), {}
    for fold in range(PATIENT_FOLDS):
        held_out = patients[fold::PATIENT_FOLDS]
        part = data._replace(
            train=[section for section in data.train if section.patient not in held_out],
            test=[section for section in data.test if section.patient in held_out],
        )
        model = fit(part, weak_labels.write_masks)
        maps |= dict(zip(part.test, maps_of(model, part), strict=True))
    return score([maps[section] for section in data.test], data)


def report_shifts(model, data, folder):
    """The top left corner is cut off, and the shares are compared on the part that is left."""
    areas = []
    for section, whole in zip(data.test, maps_of(model, data), strict=True):
        for shift in (round(microns / data.mpp) for microns in SHIFTS):
            Image.fromarray(section.pixels()[shift:, shift:]).save(file := folder / "shifted.tif")
            pair = whole[shift:, shift:], map_of(model, file, data)
            areas.append([np.bincount(m[m < UNFAMILIAR], None, len(data.classes)) for m in pair])
    areas = np.reshape(areas, (len(data.test), len(SHIFTS), 2, -1))
    each, pooled = (
        100 * np.ptp(its / its.sum(-1, keepdims=True).clip(1), axis=-2).max(-1)
        for its in (areas, areas.sum(0))
    )
    print(
        f"\nA shift moves a class's share by at most {pooled.max():.1f} points over all images. In "
        f"one image the median is {np.median(each):.1f}, and the most is {each.max():.1f}."
    )


def report_withheld(model, data, folder):
    """How many images keep all their shares and their ratio. The target is 95%."""
    first, second = data.classes[:2]
    images, ratio = [section.image for section in data.test], f"{first}/({first}+{second})"
    model.map_all(images, folder / data.name, mpp=data.mpp, ratios=ratio)
    with (folder / data.name / "slides.csv").open(newline="", encoding="utf-8") as file:
        statuses = Counter(its["status"] for its in csv.DictReader(file))
    print(f"\nThe status of the {len(images)} images is {dict(statuses)}.")


def print_header(data):
    header(
        *(data.name, "Mean IoU", f"Dice of {', '.join(data.classes)}", "Share error"),
        *("Mean share", "Pixel accuracy", "Expected", "Unfamiliar", "Air in a class"),
    )


def report_each_kind_of_label(data, folder):
    print_header(data)
    models = {name: fit_and_report(name, data, write) for name, write in LABELS.items()}
    fit_and_report("Masks, --fast", data, weak_labels.write_masks, fast=True)
    if data.glass_class is None:
        fit_and_report("Outlines, small spaces filled", data, weak_labels.write_filled_outlines)
    report("Random forest, masks", score(list(forest_maps(data)), data))
    report_withheld(models["Masks"], data, folder)
    report_shifts(models["Masks"], data, folder)


def main(folder, *arguments):
    print(machine())
    sets = {"lung": lung(), "glands": glands(), "patients": glands()}
    for part in [name for name in arguments if name in sets] or sets:
        data = sets[part].within_train(0) if "--within-train" in arguments else sets[part]
        if part == "patients":
            print_header(data)
            report("Masks, patients held out", with_patients_held_out(data))
        else:
            report_each_kind_of_label(data, folder)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), *sys.argv[1:])
