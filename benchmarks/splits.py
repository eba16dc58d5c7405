"""Pairs of training rows and test rows. Any row may train, but only ``tested`` ones are tested."""

import numpy as np

from benchmarks.datasets import draw

#: Only one slide of Kather 2016 has it, so it cannot be tested on another.
EMPTY = "08_EMPTY"


def random_splits(rows, tested, per_class, draws=5):
    for seed in range(draws):
        train, rest = draw(rows, per_class, seed)
        yield train, _among(rest, tested)


def slide_splits(rows, tested, per_class):
    for seed, slide in enumerate(sorted({row["group"] for row in rows})):
        train, _ = draw([row for row in rows if row["group"] != slide], per_class, seed)
        yield train, [row for row in tested if row["group"] == slide and row["label"] != EMPTY]


def group_splits(rows, tested, per_class):
    """Random draws, tested only on other groups."""
    for train, rest in random_splits(rows, tested, per_class):
        seen = {row["group"] for row in train}
        yield train, [row for row in rest if row["group"] not in seen]


def case_splits(rows):
    """Each group in turn."""
    for case in sorted({row["group"] for row in rows}):
        yield tuple([row for row in rows if (row["group"] == case) == side] for side in (0, 1))


def error(splits, head, features):
    """The percentage wrong over all the splits' test rows. ``features`` is by path."""
    wrong = []
    for train, test in splits:
        head.fit(matrix(train, features), [row["label"] for row in train])
        wrong += list(head.predict(matrix(test, features)) != [row["label"] for row in test])
    return 100 * np.mean(wrong)


def matrix(rows, features):
    return np.array([features[row["path"]] for row in rows])


def _among(rows, tested):
    paths = {row["path"] for row in tested}
    return [row for row in rows if row["path"] in paths]
