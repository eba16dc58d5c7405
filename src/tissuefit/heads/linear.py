"""A fitted linear head as plain arrays: all that predicting and mapping need."""

from dataclasses import dataclass

import numpy as np

from tissuefit.common.types import Floats


@dataclass(frozen=True)
class LinearHead:
    """Scores are ``features @ weights + bias``, one for each class.

    Attributes:
        weights: (D, C).
        bias: (C,).
        sharpness: Multiplies the scores before the softmax.
    """

    weights: Floats
    bias: Floats
    sharpness: float = 1.0

    def scores(self, features: Floats) -> Floats:
        return features @ self.weights + self.bias

    def probabilities(self, scores: Floats) -> Floats:
        odds = np.exp(self.sharpness * (scores - scores.max(-1, keepdims=True)))
        return np.asarray(odds / odds.sum(-1, keepdims=True))

    def as_float32(self) -> "LinearHead":
        weights, bias = (
            np.ascontiguousarray(part, np.float32) for part in (self.weights, self.bias)
        )
        return LinearHead(weights, bias, self.sharpness)


def nearest_shares(estimates: Floats) -> Floats:
    """The nearest numbers that are not negative and sum to 1, along the last axis."""
    running = np.cumsum(np.sort(estimates)[..., ::-1], -1)
    excess = ((running - 1) / np.arange(1, estimates.shape[-1] + 1)).max(-1, keepdims=True)
    return np.asarray(np.maximum(estimates - excess, 0))
