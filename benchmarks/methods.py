"""The BreakHis paper's methods and ``compare``: accuracy, and speed beside plain baselines.

The targets, on Kather 2016 with 110 labels a class: 85% for handcrafted features with a forest and
78% for VGG16 with a linear SVM; handcrafted features twice as fast as a plain loop on the same
cores; VGG16 three times as fast as eager PyTorch; and the default ``compare`` in 5 minutes, and in
1 when it is repeated.
"""

import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import cv2
import mahotas
import numpy as np
from threadpoolctl import threadpool_limits

import tissuefit
from benchmarks.datasets import DATA, draw, read_rows, write_rows
from benchmarks.measure import TISSUEFIT, header, machine, row, run, timed


def seconds(call):
    return timed(call)[1]


def plain_handcrafted(path):
    image = cv2.resize(cv2.imread(path), (224, 224))
    grey = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
    colours = cv2.calcHist([image], [0, 1, 2], None, [8, 8, 8], [0, 256] * 3).ravel()
    return np.hstack(
        [cv2.HuMoments(cv2.moments(grey)).ravel(), colours, mahotas.features.haralick(grey).mean(0)]
    )


def eager_vgg16_rate():
    import timm
    import torch

    network, batch = timm.create_model("vgg16").features.eval(), torch.rand(20, 3, 224, 224)
    with torch.inference_mode():
        return 20 / min(seconds(lambda: network(batch)) for _ in range(2))


def rate(method, paths):
    features = tissuefit.PyramidFeatures(method).fit(paths)
    features.transform(paths[:4])
    return len(paths) / seconds(lambda: features.transform(paths))


def time_features():
    paths = [entry["path"] for entry in read_rows("lc25000")]
    with threadpool_limits(1), ProcessPoolExecutor() as pool:  # Spinning BLAS threads slow it.
        pooled = len(paths) / seconds(
            lambda: list(pool.map(plain_handcrafted, paths, chunksize=50))
        )
        looped = 500 / seconds(lambda: list(map(plain_handcrafted, paths[:500])))
    header("Features of 224 px JPEGs", "Images a second")
    row("handcrafted", f"{rate('handcrafted', paths):.0f}")
    row("OpenCV and mahotas, one loop", f"{looped:.0f}")
    row("OpenCV and mahotas, a process a core", f"{pooled:.0f}")
    row("transfer with VGG16", f"{rate('transfer', paths[:300]):.0f}")
    row("VGG16 in eager PyTorch, without decoding", f"{eager_vgg16_rate():.1f}")


def main(folder):
    print(machine())
    time_features()
    os.environ["TISSUEFIT_CACHE"] = str(folder / "cache")
    header("compare on Kather 2016", "Seconds", "Peak GB")
    for name in ("Empty cache", "Repeated"):
        cost = run(*TISSUEFIT, "compare", DATA / "kather2016", "-o", folder / "out", "--overwrite")
        row(name, f"{cost.seconds:.0f}", f"{cost.gigabytes:.2f}")
    print(tissuefit.compare(DATA / "kather2016"))

    scores = {"handcrafted": [], "transfer": []}
    for seed in range(3):
        train, test = draw(read_rows("kather2016"), 110, seed)
        tables = write_rows(folder / "train.csv", train), write_rows(folder / "test.csv", test)
        for result in tissuefit.compare(tables[0], test=tables[1], methods=list(scores)).results:
            scores[result["method"].split()[0]].append(100 * result["accuracy"])
    header("110 labels a class, random", "Three draws", "Mean")
    for method, found in scores.items():
        row(method, ", ".join(f"{score:.1f}" for score in found), f"{np.mean(found):.1f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
