"""A fitted linear head as plain arrays: all that predicting and mapping need."""

from dataclasses import dataclass

import numpy as np

from tissuefit.common.types import Floats


@dataclass(frozen=True)
class LinearHead:
    """Scores are ``features @ weights + bias``, and the highest score names the class.

    Attributes:
        weights: (D, C).
        bias: (C,).
        offset: Added to scores, makes them least-squares estimates of one-hot labels (C,).
        sharpness: Multiplies the scores before the softmax.
    """

    weights: Floats
    bias: Floats
    offset: Floats
    sharpness: float

    def scores(self, features: Floats) -> Floats:
        return features @ self.weights + self.bias

    def probabilities(self, scores: Floats) -> Floats:
        """How likely each class is, for a window that holds one class."""
        odds = np.exp(self.sharpness * (scores - scores.max(-1, keepdims=True)))
        return np.asarray(odds / odds.sum(-1, keepdims=True))

    def fractions(self, scores: Floats) -> Floats:
        """How much of a window each class fills, for a window that may hold several.

        Scores are linear in pooled features, and so roughly linear in area, which a softmax
        would undo. These are the nearest numbers to them that are positive and sum to 1.
        """
        estimates = scores + self.offset
        running = np.cumsum(np.sort(estimates)[..., ::-1], -1)
        excess = ((running - 1) / np.arange(1, scores.shape[-1] + 1)).max(-1, keepdims=True)
        return np.asarray(np.maximum(estimates - excess, 0))
