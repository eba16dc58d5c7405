"""Accuracy for its cost of each candidate for the default encoder, with and without int8.

This chooses a setting, so it reads only the choosing half of each data set.
"""

import time

import numpy as np

import tissuefit
from benchmarks.datasets import draw, halves
from benchmarks.measure import header, machine, row

CANDIDATES = [
    ("dino_small", [112]),
    ("dino_small", [160]),
    ("dino_small", [224]),
    ("dinov2_small", [112]),
    ("dinov2_small", [224]),
    ("resnet18", [224]),
    ("resnet34", [224]),
    ("resnet50", [224]),
    ("vgg16", [224]),
    ("efficientnet_b0", [224]),
    ("convnext_tiny.fb_in22k", [224]),
]


def features_of(rows, **settings):
    """Each row's features by path, the patches a second, and whether int8 was used."""
    paths = [row["path"] for row in rows]
    extractor = tissuefit.PyramidFeatures(**settings).fit(paths)
    extractor.transform(paths[:8])
    start = time.perf_counter()
    features = extractor.transform(paths)
    rate = len(paths) / (time.perf_counter() - start)
    return dict(zip(paths, features, strict=True)), rate, extractor.extractor_.runner.name


def accuracy(splits, head, fit_features, run_features=None):
    """The percentage right over all the test rows of some (training rows, test rows) pairs."""
    right = []
    for train, test in splits:
        head.fit([fit_features[row["path"]] for row in train], [row["label"] for row in train])
        predicted = head.predict([(run_features or fit_features)[row["path"]] for row in test])
        right += [label == row["label"] for label, row in zip(predicted, test, strict=True)]
    return f"{100 * np.mean(right):.1f}"


def random_splits(rows, per_class):
    return [draw(rows, per_class, seed) for seed in range(5)]


def slide_splits(rows):
    """Each slide held out in turn. Only one slide has the empty class, so it is not tested."""
    return [
        (
            [row for row in rows if row["group"] != slide],
            [row for row in rows if row["group"] == slide and row["label"] != "08_EMPTY"],
        )
        for slide in sorted({row["group"] for row in rows})
    ]


def group_splits(rows, per_class):
    """Random draws, tested only on images from other groups."""
    return [
        (train, [row for row in rest if row["group"] not in {seen["group"] for seen in train}])
        for train, rest in random_splits(rows, per_class)
    ]


def main():
    print(machine())
    kather, lung = halves("kather2016")[0], halves("lc25000")[0]
    head = tissuefit.TunedRidgeClassifier()
    header(
        "Encoder",
        "Level",
        "Runtime",
        "Patches/s",
        "Kather, random",
        "Kather, by slide",
        "LC25000, by group",
    )
    for encoder, levels in CANDIDATES:
        for int8 in (True, False):
            settings = {"encoder": encoder, "levels": levels, "int8": int8}
            colon_features, _, runtime = features_of(kather, **settings)
            lung_features, rate, _ = features_of(lung, **settings)
            row(
                encoder,
                *levels,
                runtime,
                f"{rate:.0f}",
                accuracy(random_splits(kather, 30), head, colon_features),
                accuracy(slide_splits(kather), head, colon_features),
                accuracy(group_splits(lung, 30), head, lung_features),
            )
            if not runtime.endswith("int8"):
                break


if __name__ == "__main__":
    main()
