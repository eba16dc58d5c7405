"""Fitted conventional classifiers as plain arrays, which predict without scikit-learn.

A model file therefore holds no code, and does not depend on scikit-learn's version.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from tissuefit.common.types import Floats
from tissuefit.heads.linear import Head

HeadKind = Literal["forest", "neighbours", "bayes", "svm-linear", "svm-rbf", "svm-sigmoid"]
Arrays = Mapping[str, NDArray[Any]]

_ROWS_AT_ONCE = 256
_NEVER = 1e-6


@dataclass(frozen=True)
class ArrayHead(Head):
    """``arrays`` has ``offset`` and ``scale`` for the features, and what its kind needs."""

    kind: HeadKind
    arrays: Arrays
    classes: int
    inverse_temperature: float = 1.0

    @property
    def width(self) -> int:
        return len(self.arrays["offset"])

    def scores(self, features: Floats) -> Floats:
        rows = (np.atleast_2d(features) - self.arrays["offset"]) / self.arrays["scale"]
        starts = range(0, max(len(rows), 1), _ROWS_AT_ONCE)
        scores = np.vstack([_SCORERS[self.kind](self, rows[n : n + _ROWS_AT_ONCE]) for n in starts])
        return scores[0] if features.ndim == 1 else scores

    def content(self) -> bytes:
        return b"".join(self.arrays[name].tobytes() for name in sorted(self.arrays))

    def check(self) -> None:
        """Raises ``ValueError`` or ``LookupError`` for arrays that no fit could have made."""
        if self.kind == "forest":
            children = self.arrays["children"]
            if ((children >= 0) & (children <= np.arange(len(children))[:, None])).any():
                raise ValueError("its trees have a loop")
        if self.scores(self.arrays["offset"]).shape != (self.classes,):
            raise ValueError("its head does not match its classes")


def kernel(kind: str, gamma: float, first: Floats, second: Floats) -> Floats:
    products = first @ second.T
    if kind == "svm-rbf":
        return np.asarray(np.exp(-gamma * _squared_distances(first, second, products).clip(0)))
    return np.tanh(gamma * products) if kind == "svm-sigmoid" else products


def one_against_rest(decisions: Floats, classes: int) -> Floats:
    """Class scores from one-against-one decisions: votes, with margins to break ties."""
    pairs = np.array(list(combinations(range(classes), 2)))
    first, second = np.eye(classes)[pairs.T]
    wins = (decisions >= 0) @ first + (decisions < 0) @ second
    margins = decisions @ (first - second)
    return np.asarray(wins + margins / (3 * (np.abs(margins) + 1)))


def _forest(head: ArrayHead, rows: Floats) -> Floats:
    """A forest's log probabilities. A node from 0 up is a split, and leaf ``n`` is ``~n``."""
    trees = head.arrays
    nodes = np.tile(trees["roots"], (len(rows), 1))
    samples, columns = np.nonzero(nodes >= 0)
    while len(samples):
        at = nodes[samples, columns]
        right = rows[samples, trees["feature"][at]] > trees["threshold"][at]
        nodes[samples, columns] = at = trees["children"][at, right.view(np.uint8)]
        samples, columns = samples[at >= 0], columns[at >= 0]
    return np.asarray(np.log(trees["leaves"][~nodes].mean(1, float) + _NEVER))


def _neighbours(head: ArrayHead, rows: Floats) -> Floats:
    points, count = head.arrays["points"], int(head.arrays["k"][0])
    distances = _squared_distances(rows, points, rows @ points.T)
    nearest = head.arrays["labels"][np.argpartition(distances, count - 1, 1)[:, :count]]
    return np.asarray(np.log(np.eye(head.classes)[nearest].mean(1) + _NEVER))


def _bayes(head: ArrayHead, rows: Floats) -> Floats:
    classes = zip(head.arrays["means"], head.arrays["variances"], strict=True)
    deviances = [
        ((rows - mean) ** 2 / variance + np.log(variance)).sum(1) for mean, variance in classes
    ]
    return np.asarray(np.log(head.arrays["priors"]) - np.column_stack(deviances) / 2)


def _svm(head: ArrayHead, rows: Floats) -> Floats:
    machine = head.arrays
    if head.kind != "svm-linear":
        rows = kernel(head.kind, machine["gamma"][0], rows, machine["points"])
    return one_against_rest(rows @ machine["weights"] + machine["bias"], head.classes)


def _squared_distances(first: Floats, second: Floats, products: Floats) -> Floats:
    lengths = [np.einsum("ij,ij->i", points, points) for points in (first, second)]
    return np.asarray(lengths[0][:, None] + lengths[1] - 2 * products)


_SCORERS: dict[HeadKind, Callable[[ArrayHead, Floats], Floats]] = {
    "forest": _forest,
    "neighbours": _neighbours,
    "bayes": _bayes,
    "svm-linear": _svm,
    "svm-rbf": _svm,
    "svm-sigmoid": _svm,
}
