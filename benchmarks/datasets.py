"""The public data sets that benchmarks and tests read, and how they are split."""

import csv
import zlib
from collections import defaultdict
from pathlib import Path

import numpy as np
from PIL import Image

import tissuefit
from tissuefit.data import public_sets
from tissuefit.data.patches import ImageRequest
from tissuefit.features.cache import cached_features

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
KATHER_MPP = 0.495


def read_rows(name):
    """The rows of one of the data sets' tables, with absolute paths."""
    with (DATA / f"{name}.csv").open(newline="") as file:
        return [{**row, "path": str(DATA / row["path"])} for row in csv.DictReader(file)]


def breakhis_rows():
    """The images at 100X. A group is a case without its letters."""
    return [
        {"path": str(path), "label": path.parent.name, "group": public_sets.group_in_name(path)}
        for path in sorted(DATA.glob("breakhis/*/*-100-*"))
    ]


def features_of(rows, **settings):
    """Each row's features by path, through the feature cache."""
    files = [Path(row["path"]) for row in rows]
    extractor = tissuefit.PyramidFeatures(**settings).fit(files[:9]).extractor_
    return encoded(extractor, [ImageRequest(file, 1) for file in files])


def encoded(extractor, requests):
    keys = [repr(request).encode() for request in requests]
    found = cached_features(extractor, requests, keys).features
    return {str(request.source): vector for request, vector in zip(requests, found, strict=True)}


def write_rows(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0].keys())
        writer.writeheader()
        writer.writerows(rows)
    return path


def halves(name):
    """A data set as the half on which settings were chosen, and the half that is reported.

    Kather 2016 has too few slides to halve, so its tiles alternate. LC25000 is halved by source
    image, which keeps augmented copies together.
    """
    rows = read_rows(name)
    if name == "kather2016":
        return rows[::2], rows[1::2]
    sides = [zlib.crc32(row["group"].encode()) % 2 for row in rows]
    return tuple(
        [row for row, side in zip(rows, sides, strict=True) if side == half] for half in (0, 1)
    )


def draw(rows, per_class, seed):
    """Split rows into a random ``per_class`` of each class, and the rest."""
    taken, rest, counts = [], [], defaultdict(int)
    for index in np.random.default_rng(seed).permutation(len(rows)):
        row = rows[index]
        counts[row["label"]] += 1
        (taken if counts[row["label"]] <= per_class else rest).append(row)
    return taken, rest


def tiles_by_class(rows):
    tiles = defaultdict(list)
    for row in rows:
        tiles[row["label"]].append(np.asarray(Image.open(row["path"]).convert("RGB")))
    return dict(sorted(tiles.items()))
