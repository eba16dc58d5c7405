"""How long the default takes to fit, as a whole process with a warm cache.

Usage: python -m benchmarks.fit_times [SRC]

SRC is the src folder of release 0.3.0, which had no dense head. The targets are 90 s for the
glands, twice that for a hundred times their area, and 20 s more than 0.3.0 for class folders.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import datasets, weak_labels
from benchmarks.masked_sets import glands
from benchmarks.measure import TISSUEFIT, header, machine, row, run
from benchmarks.mosaic import write_slide

COPIES, ACROSS = 100, 10


def write_many_outlines(data, folder):
    """Slides that each hold all the training images side by side, with their outlines."""
    height, width = np.max([section.truth().shape for section in data.train], 0)
    shape = height * -(-len(data.train) // ACROSS), width * ACROSS
    picture = np.full((*shape, 3), 240, np.uint8)
    mask = np.full(shape, weak_labels.UNLABELLED, np.uint8)
    for index, section in enumerate(data.train):
        top, left, truth = index // ACROSS * height, index % ACROSS * width, section.truth()
        window = np.s_[top : top + len(truth), left : left + truth.shape[1]]
        picture[window], mask[window] = section.pixels(), truth
    folder.mkdir()
    slide = write_slide(folder / "0.tif", picture, data.mpp).read_bytes()
    outlines = json.dumps(weak_labels.outlines(mask, data.classes))
    for copy in range(COPIES):
        # A last byte of its own keeps each from being known as a copy of one scan.
        (folder / f"{copy}.tif").write_bytes(slide + bytes([copy]))
        (folder / f"{copy}.geojson").write_text(outlines)
    return folder


def main(folder, old_source=None):
    print(machine())
    model = folder / "model.tfit"

    def fit(name, data, mpp, test=None, **options):
        cost = run(*TISSUEFIT, "fit", data, "--mpp", mpp, "-o", model, "--overwrite", **options)
        accuracy = ""
        if test:
            run(*TISSUEFIT, "evaluate", model, test, "-o", folder / name, **options)
            metrics = json.loads((folder / name / "metrics.json").read_text())
            accuracy = f"{100 * metrics['accuracy']:.1f}"
        row(name, f"{cost.seconds:.0f}", f"{cost.gigabytes:.1f}", accuracy)

    header("Labels", "Seconds", "Peak GB", "Patch accuracy")
    data, (train, test) = glands(), datasets.halves("kather2016")
    train = datasets.write_rows(folder / "train.csv", datasets.draw(train, 30, 0)[0])
    test = datasets.write_rows(folder / "test.csv", datasets.draw(test, 30, 0)[0])
    warm_up = *TISSUEFIT, "fit", train, "--mpp", datasets.KATHER_MPP, "-o", model
    run(*warm_up)
    fit("240 patches", train, datasets.KATHER_MPP, test)
    if old_source:
        old = os.environ | {"PYTHONPATH": old_source}
        run(*warm_up, "--overwrite", env=old)
        fit("240 patches, with 0.3.0", train, datasets.KATHER_MPP, test, env=old)
    fit("The glands' masks", weak_labels.write_masks(data, folder), data.mpp)
    fit("A hundred times their area", write_many_outlines(data, folder / "slides"), data.mpp)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), *sys.argv[1:2])
