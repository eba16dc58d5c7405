"""Each verb through the command line and in Python, on small and large inputs.

Usage: python -m benchmarks.verbs [--large]

The targets are 0.3 s for --help, 1.5 s to predict one image and 1.5 GB for map. --large adds a
slide of 60,000 pixels a side with no pyramid, and 100,000 patches: a quarter of an hour.
"""

import os
import shutil
import sys
import tempfile
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import tifffile

import tissuefit
from benchmarks.datasets import DATA, halves, read_rows, tiles_by_class, write_rows
from benchmarks.measure import TISSUEFIT, header, machine, row, run, timed
from benchmarks.mosaic import mosaic, write_slide


def report(name, command, call=None, **options):
    cost = run(*TISSUEFIT, *command, **options)
    in_python = f"{timed(call)[1]:.2f}" if call else ""
    row(name, f"{cost.seconds:.2f}", in_python, f"{cost.gigabytes:.2f}")


def write_huge_slide(path, picture, side):
    """One level only: a disc of tissue on glass, a quarter of the slide's width in radius."""
    glass, count = np.full((512, 512, 3), 242, np.uint8), -(-side // 512)
    per_side = len(picture) // 512

    def tiles():
        for y, x in np.ndindex(count, count):
            top, left = y % per_side * 512, x % per_side * 512
            inside = np.hypot(x - count / 2, y - count / 2) < count / 4
            yield picture[top : top + 512, left : left + 512] if inside else glass

    layout = {"shape": (side, side, 3), "dtype": np.uint8, "tile": (512, 512), "bigtiff": True}
    scale = {"resolution": (2e4, 2e4), "resolutionunit": "centimeter"}
    tifffile.imwrite(path, tiles(), compression="jpeg", **layout, **scale)
    return path


def with_classes(folder, count):
    """A quick model that has this many classes, dealt in turn."""
    rows = [
        {"path": r["path"], "label": f"c{n % count}"} for n, r in enumerate(read_rows("lc25000"))
    ]
    model = tissuefit.fit(write_rows(folder / "many.csv", rows[::7]), fast=True, mpp=0.5)
    model.save(file := folder / f"{count}.tfit")
    return model, file


def main(folder, large):
    print(machine())
    small, many = DATA / "kather2019-val", DATA / "lc25000"
    file, fresh = folder / "model.tfit", (("-o", folder / f"out-{n}") for n in range(99))
    model, one = tissuefit.fit(small, mpp=0.5), next(small.glob("TUM/*.png"))
    model.save(file)
    (quick, quick_file), fifty = with_classes(folder, 2), with_classes(folder, 50)
    picture, _ = mosaic(tiles_by_class(halves("kather2016")[1]), [1] * 8, 7000, 1000, seed=1)

    header("Job", "Command, s", "Python, s", "Command's peak GB")
    report("--help", ["--help"])
    report("info", ["info", file], lambda: tissuefit.info(file))
    cold = os.environ | {"TISSUEFIT_CACHE": str(folder / "cache")}
    report("fit 122 patches, empty cache", ["fit", small, *next(fresh)], env=cold)
    report("fit 122 patches", ["fit", small, *next(fresh)], lambda: tissuefit.fit(small))
    report("predict 1 image", ["predict", file, one, *next(fresh)], lambda: model.predict(one))
    report("evaluate 122", ["evaluate", file, small, *next(fresh)], lambda: model.evaluate(small))

    def report_map(name, slide, model=quick, file=quick_file):
        command = ["map", file, slide, *next(fresh)]
        report(f"map {name}", command, lambda: model.map_all(slide, next(fresh)[1]))

    report_map(
        "luna-1065626.svs (JPEG 2000, sparse)", DATA / "slides/luna-1065626.svs", model, file
    )
    row("With --fast:", "", "", "")
    command = ["fit", many, "--fast", *next(fresh)]
    report("fit 2,000 patches", command, lambda: tissuefit.fit(many, fast=True))
    report(
        "predict 2,000", ["predict", quick_file, many, *next(fresh)], lambda: quick.predict(many)
    )
    report_map("7,000 px, 2 classes", plain := write_slide(folder / "20x.tif", picture, 0.5))
    report_map("7,000 px, 50 classes", plain, *fifty)
    report_map("7,000 px at 0.23 mpp", write_slide(folder / "40x.tif", picture, 0.23))
    report_map(
        "3,000 px, JPEG 2000",
        write_slide(folder / "j.tif", picture[:3000, :3000], 0.5, 2, "jpeg2000"),
    )
    (folder / "cores").mkdir()
    for index in range(30):
        write_slide(folder / "cores" / f"{index}.tif", picture[200 * index :][:900, :900], 0.5, 2)
    report_map("30 slides of 900 px", folder / "cores")
    report(
        "embed 7,000 px",
        ["embed", plain, *next(fresh)],
        lambda: tissuefit.embed(plain, next(fresh)[1]),
    )
    if large:
        report_map("60,000 px, no pyramid", write_huge_slide(folder / "huge.tif", picture, 60_000))
        for index, entry in enumerate(islice(cycle(read_rows("lc25000")), 100_000)):
            (place := folder / "all" / entry["label"]).mkdir(parents=True, exist_ok=True)
            shutil.copyfile(entry["path"], place / f"{index}.jpg")
        report("predict 100,000", ["predict", quick_file, folder / "all", *next(fresh)])
        report("fit 100,000 patches", ["fit", folder / "all", "--fast", *next(fresh)])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), "--large" in sys.argv)
