"""The closed-form layer: a ridge on tokens that corrects a model's logits in a few milliseconds.

It raises each labelled token's own class until that class leads, and changes as little else as it
can. Anchors say what else there is. Without them, the cheapest way to fit a few strokes on a new
slide would be to give the whole slide to their class.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from tissuefit.common.types import Floats, Ints
from tissuefit.heads.linear import LinearHead

#: How many logits ahead of every other class a labelled token's class should be.
_LEAD = 2.0
#: The penalties on the weights of standardised features, and on the mean squared change of the
#: logits of the unlabelled tissue and of the model's training data.
_RIDGE, _UNLABELLED_STIFFNESS, _TRAINING_STIFFNESS = 0.5, 4.0, 1.0
#: Unlabelled tissue that changes by over this share of what the mistaken tokens do is taken to be
#: like them, and is released to change freely.
_ALIKE = 0.35
_RELEASES, _ITERATIONS = 2, 4


class Anchors(NamedTuple):
    """What a correction should leave as it is.

    Attributes:
        unlabelled: The features of a sample of the labelled slides' tissue.
        moments: The second moments of the model's training features, with a 1 after each.
    """

    unlabelled: Floats
    moments: Floats | None = None


def fit_correction(
    features: Floats, logits: Floats, labels: Ints, anchors: Anchors, lead: float = _LEAD
) -> LinearHead:
    """The layer whose scores are to be added to the logits. With logits of 0, it is a ridge."""
    own = np.eye(logits.shape[1], dtype=np.float32)[labels]
    is_wrong = logits.argmax(1) != labels
    # Classes count equally, and so do the right and the mistaken tokens of each.
    strata = 2 * labels + (is_wrong & logits.any(1))
    weights = 1 / np.sqrt(np.bincount(strata)[strata] / len(strata), dtype=np.float32)
    weights = (weights / weights.sum())[:, None]
    inputs, others = (with_ones(part) for part in (features, anchors.unlabelled))
    variances = np.vstack([inputs, others])[::3].var(0)
    scaled = inputs * np.sqrt(weights)
    gram = (scaled.T @ scaled) + np.diag(_RIDGE * (variances + variances.mean() / 100) + 1e-6)
    if anchors.moments is not None:
        gram = gram + _TRAINING_STIFFNESS * anchors.moments
    stiffness = _UNLABELLED_STIFFNESS / max(len(others), 1)
    gram = gram + stiffness * (others.T @ others)

    def solve() -> Floats:
        factor, change = cho_factor(gram.astype(float), check_finite=False), np.zeros_like(own)
        for _ in range(_ITERATIONS):
            corrected = logits + change
            gap = (corrected - 1e6 * own).max(1) + lead - (corrected * own).sum(1)
            moment = inputs.T @ (weights * (change + own * gap.clip(0)[:, None]))
            layer = cho_solve(factor, moment, check_finite=False).astype(np.float32)
            change = inputs @ layer
        return np.asarray(layer)

    layer = solve()
    for _ in range(_RELEASES if len(others) and is_wrong.any() else 0):
        is_alike = np.zeros(len(others), bool)
        for label in np.unique(labels[is_wrong]):
            typical = np.median(inputs[is_wrong & (labels == label)] @ layer[:, label])
            is_alike |= others @ layer[:, label] > _ALIKE * abs(typical)
        released, others = others[is_alike], others[~is_alike]
        gram = gram - stiffness * (released.T @ released)
        layer = solve()
    return LinearHead(layer[:-1], layer[-1])


def with_ones(features: Floats) -> Floats:
    return np.hstack([features, np.ones((len(features), 1), np.float32)], dtype=np.float32)
