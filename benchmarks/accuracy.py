"""Patch accuracy: our errors over the paper's, and one model on each runtime.

Only the reported half of a data set is tested, unless a row says otherwise.
The targets for auto's ratio on Kather 2016 are
0.55 on random splits and 0.70 with slides held out, and elsewhere 1.
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import tissuefit
from benchmarks import splits
from benchmarks.datasets import breakhis_rows, draw, features_of, halves, read_rows, write_rows
from benchmarks.measure import header, machine, row

HEADS = {
    "pdbl": tissuefit.PDBLClassifier(),
    "auto": tissuefit.TunedRidgeClassifier(),
    "fast": tissuefit.TunedRidgeClassifier(),
}


def methods():
    colon, tested = read_rows("kather2016"), halves("kather2016")[1]
    lung, breast = halves("lc25000")[1], breakhis_rows()
    trials = {
        "Kather, random": (colon, partial(splits.random_splits, colon, tested), [30, 110]),
        "Kather, by slide": (colon, partial(splits.slide_splits, colon, tested), [30, 110]),
        "The same, both halves": (colon, partial(splits.slide_splits, colon, colon), [30, 110]),
        "LC25000, by group": (lung, partial(splits.group_splits, lung, lung), [30, 110]),
        "BreakHis, by case": (breast, lambda _: splits.case_splits(breast), ["all"]),
    }
    header("Split", "Labels a class", *HEADS, "auto / pdbl", "fast / pdbl")
    for name, (rows, split, budgets) in trials.items():
        errors = [
            [splits.error(split(n), head, features_of(rows, method=method)) for n in budgets]
            for method, head in HEADS.items()
        ]
        cells = (", ".join(f"{error:.1f}" for error in its) for its in errors)
        ratios = (f"{np.mean(its) / np.mean(errors[0]):.2f}" for its in errors[1:])
        row(name, ", ".join(map(str, budgets)), *cells, *ratios)


def runtimes(folder):
    train, test = draw(halves("kather2016")[1], 30, 0)
    train, test = write_rows(folder / "train.csv", train), write_rows(folder / "test.csv", test)
    devices = ["cpu", "cpu-bf16", "cpu-f32", "torch-cpu"]
    header("Method", *devices)
    for method in HEADS:
        file = folder / "model.tfit"
        tissuefit.fit(train, method=method, device="cpu").save(file, overwrite=True)
        scores = [tissuefit.load(file, device=name).evaluate(test).metrics for name in devices]
        row(method, *(f"{100 * score['accuracy']:.1f}" for score in scores))


if __name__ == "__main__":
    print(machine())
    if "--runtimes" in sys.argv:
        with tempfile.TemporaryDirectory() as scratch:
            runtimes(Path(scratch))
    else:
        methods()
