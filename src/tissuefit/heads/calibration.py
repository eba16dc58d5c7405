"""Scores for samples that a head has not seen, and the confidence that those justify."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from tissuefit.common.types import Bools, Floats, Ints
from tissuefit.data.splitting import deal
from tissuefit.heads.linear import Head

FOLDS = 5
#: A fold trains on no more than this, so that the cost of a large fit stays the fit's own.
MAX_FOLD_SAMPLES = 1500


class HeldOut(NamedTuple):
    """Each sample's scores (n, C) from a head that saw nothing of its unit."""

    scores: Floats
    #: Whether that head knew the sample's class. A class that it did not know scores least.
    scored: Bools

    def sharpness(self, labels: Ints) -> float | None:
        if not self.scored.any():
            return None
        onehot = np.eye(self.scores.shape[1])[labels[self.scored]]
        return fit_sharpness(self.scores[self.scored], onehot)


type Fit = Callable[[Floats, Ints], Head]


def folds_of(labels: Ints, units: Ints | None = None, seed: int = 0) -> Ints:
    """Each sample's fold. Samples that share a number in ``units`` stay together."""
    return deal(labels, units, FOLDS, seed)


def hold_out(fit: Fit, features: Floats, labels: Ints, folds: Ints) -> HeldOut:
    """Cross-validate. A sample in fold -1 only trains."""
    scores, scored = np.zeros((len(labels), labels.max() + 1)), np.zeros(len(labels), bool)
    order = _rare_classes_first(labels)
    for fold in range(folds.max() + 1):
        train, test = order[folds[order] != fold][:MAX_FOLD_SAMPLES], np.flatnonzero(folds == fold)
        known, codes = np.unique(labels[train], return_inverse=True)
        if 1 < len(known) < len(train):
            head, parts = fit(features[train], codes), np.array_split(test, len(test) // 2048 + 1)
            found = np.vstack([head.scores(features[part]) for part in parts])
            scores[test] = found.min(1, keepdims=True) - 1
            scores[np.ix_(test, known)] = found
            scored[test] = np.isin(labels[test], known)
    return HeldOut(scores, scored)


def fit_sharpness(scores: Floats, onehot: Floats) -> float:
    """The factor on held-out scores whose softmax fits the labels best."""
    # Platt's softened labels: a few samples without a mistake do not justify certainty.
    doubt = 1 / (len(onehot) + 2)
    targets = onehot * (1 - doubt) + doubt / onehot.shape[1]

    def loss(log_factor: float) -> float:
        return float(-(targets * log_softmax(np.exp(log_factor) * scores, axis=1)).sum())

    # Naive Bayes's scores run to millions, and the least factor must still tell them apart.
    least = -2 - np.log(max(float(np.ptp(scores, axis=1).max()), 1))
    return float(np.exp(minimize_scalar(loss, bounds=(least, 5), method="bounded").x))


def _rare_classes_first(labels: Ints) -> Ints:
    """A random order whose every beginning holds the classes in proportion, and all of them."""
    order = np.random.default_rng(0).permutation(len(labels))
    places = np.empty(len(labels))
    for label in np.unique(labels):
        rows = order[labels[order] == label]
        places[rows] = np.arange(len(rows)) / len(rows)
    return np.argsort(places, kind="stable")
