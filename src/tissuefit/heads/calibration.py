"""Cross-validating a head, and calibrating its probabilities by temperature scaling."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from tissuefit.common.types import Bools, Floats, Ints
from tissuefit.data.splits import stratified_order
from tissuefit.heads.linear import Head

CALIBRATION_FOLDS = 5
#: A fold trains on no more samples than this, so that validation stays quick for a large fit.
MAX_FOLD_SAMPLES = 1500


class OutOfFoldScores(NamedTuple):
    """Each sample's scores (n, C), from a head that was fitted without its fold."""

    scores: Floats
    #: Which samples were tested by a head that knew their class.
    scored: Bools

    def inverse_temperature(self, labels: Ints) -> float | None:
        """The inverse temperature that best fits the scored samples, or None if there are none."""
        if not self.scored.any():
            return None
        onehot = np.eye(self.scores.shape[1])[labels[self.scored]]
        return fit_inverse_temperature(self.scores[self.scored], onehot)


#: Fits a head to features and labels.
type HeadFitter = Callable[[Floats, Ints], Head]


def cross_validate_head(
    fit: HeadFitter, features: Floats, labels: Ints, folds: Ints
) -> OutOfFoldScores:
    """Score each fold with a head that is fitted to the others. A sample in fold -1 only trains.

    A class that a fold's head does not know gets the lowest score.
    """
    scores, scored = np.zeros((len(labels), labels.max() + 1)), np.zeros(len(labels), bool)
    order = stratified_order(labels, seed=0)
    for fold in range(folds.max() + 1):
        train, test = order[folds[order] != fold][:MAX_FOLD_SAMPLES], np.flatnonzero(folds == fold)
        known_classes, codes = np.unique(labels[train], return_inverse=True)
        if 1 < len(known_classes) < len(train):
            head, parts = fit(features[train], codes), np.array_split(test, len(test) // 2048 + 1)
            fold_scores = np.vstack([head.scores(features[part]) for part in parts])
            scores[test] = fold_scores.min(1, keepdims=True) - 1
            scores[np.ix_(test, known_classes)] = fold_scores
            scored[test] = np.isin(labels[test], known_classes)
    return OutOfFoldScores(scores, scored)


def fit_inverse_temperature(scores: Floats, onehot: Floats) -> float:
    """The factor on held-out scores whose softmax fits the labels best."""
    # Platt's label smoothing: a few samples without a mistake do not justify certainty.
    smoothing = 1 / (len(onehot) + 2)
    targets = onehot * (1 - smoothing) + smoothing / onehot.shape[1]

    def loss(log_factor: float) -> float:
        return float(-(targets * log_softmax(np.exp(log_factor) * scores, axis=1)).sum())

    # Naive Bayes's scores run to millions, and the least factor must still tell them apart.
    min_log_factor = -2 - np.log(max(float(np.ptp(scores, axis=1).max()), 1))
    return float(np.exp(minimize_scalar(loss, bounds=(min_log_factor, 5), method="bounded").x))
