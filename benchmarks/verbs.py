"""Each verb through the command line and in Python, on small and large inputs.

Usage: python -m benchmarks.verbs [--large]

The targets are 0.3 s for --help, 2 GB for map and 8 GB for a fit at the paper's size. --large adds
a slide of 60,000 pixels a side with no pyramid, and a fit on 100,000 patches: a quarter of an hour.
"""

import os
import shutil
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import tifffile

import tissuefit
from benchmarks.datasets import DATA, halves, read_rows, tiles_by_class, write_rows
from benchmarks.measure import TISSUEFIT, header, machine, row, run
from benchmarks.mosaic import mosaic, write_slide


def seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def report(name, command, call=None, **options):
    cost = run(*TISSUEFIT, *command, **options)
    in_python = f"{seconds(call):.2f}" if call else ""
    row(name, f"{cost.seconds:.2f}", in_python, f"{cost.gigabytes:.2f}")


def eager_rate():
    """The baseline: patches a second for the paper's three levels in plain PyTorch."""
    import timm
    import torch

    net = timm.create_model("resnet50", features_only=True, out_indices=(1, 2, 3, 4)).eval()

    def batch():
        with torch.inference_mode():
            return [[s.mean((2, 3)) for s in net(torch.rand(20, 3, n, n))] for n in (224, 160, 112)]

    batch()
    return 20 / min(seconds(batch) for _ in range(3))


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


def main(folder, large):
    print(machine())
    small, many = DATA / "kather2019-val", DATA / "lc25000.csv"
    file, out = folder / "model.tfit", ("-o", folder / "out", "--overwrite")
    table = ("-o", folder / "out.csv", "--overwrite")
    other = ("-o", folder / "other.tfit", "--overwrite")
    model = tissuefit.fit(small, mpp=0.5)
    model.save(file)
    tissuefit.fit(small, method="pdbl")  # Compiles it.
    one = next(small.glob("TUM/*.png"))
    picture, _ = mosaic(tiles_by_class(halves("kather2016")[1]), [1] * 8, 10_000, 1000, seed=1)
    slides = {
        "CMU-1-Small-Region.svs": DATA / "slides" / "CMU-1-Small-Region.svs",
        "luna-1065626.svs (JPEG 2000, sparse)": DATA / "slides" / "luna-1065626.svs",
        "10,000 px at 40x": write_slide(folder / "40x.tif", picture, 0.25),
    }
    if large:
        slides["60,000 px, no pyramid"] = write_huge_slide(folder / "huge.tif", picture, 60_000)

    header("Job", "Command, s", "Python, s", "Command's peak GB")
    report("--help", ["--help"])
    report("info", ["info", file], lambda: tissuefit.info(file))
    cold = os.environ | {"TISSUEFIT_CACHE": str(folder / "cache")}
    report("fit 122 patches, empty cache", ["fit", small, *other], env=cold)
    report("fit 122 patches", ["fit", small, *other], lambda: tissuefit.fit(small))
    report("fit 2,000 patches", ["fit", many, *other], lambda: tissuefit.fit(many))
    paper = ("--method", "pdbl", *other)
    report(
        "fit 2,000 patches, pdbl", ["fit", many, *paper], lambda: tissuefit.fit(many, method="pdbl")
    )
    report("predict 1 image", ["predict", file, one, *table], lambda: model.predict(one))
    images = DATA / "lc25000"
    report("predict 2,000 images", ["predict", file, images, *table], lambda: model.predict(images))
    report("evaluate 122 images", ["evaluate", file, small, *out], lambda: model.evaluate(small))
    for name, slide in slides.items():
        report(f"map {name}", ["map", file, slide, *out], lambda slide=slide: model.map(slide))
    tissuefit.fit(small, method="pdbl", mpp=0.5).save(file, overwrite=True)
    command = ["map", file, DATA / "slides" / "CMU-1-Small-Region.svs", "-o", folder / "pdbl"]
    report("map CMU-1-Small-Region.svs, pdbl, empty cache", command, env=cold)
    if large:
        rows = list(islice(cycle(read_rows("lc25000")), 100_000))
        for index, entry in enumerate(rows):  # A file that is listed twice would count once.
            rows[index] = {**entry, "path": shutil.copyfile(entry["path"], folder / f"{index}.jpg")}
        everything = write_rows(folder / "all.csv", rows)
        # Small levels give the paper's 11,520 features, and so its memory, in much less time.
        command = ["fit", everything, "--levels", "48,40,32", *paper]
        report("fit 100,000 x 11,520 features, empty cache", command, env=cold)
    print(f"\nBaseline: pdbl in plain PyTorch does {eager_rate():.1f} patches a second.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), "--large" in sys.argv)
