"""What predicting and mapping need of a fitted head, and the linear one."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tissuefit.common.types import Floats


class Head(ABC):
    """Turns features (..., D) into a score for each class, and scores into probabilities."""

    sharpness: float

    @property
    @abstractmethod
    def width(self) -> int:
        """D."""

    @abstractmethod
    def scores(self, features: Floats) -> Floats: ...

    @abstractmethod
    def content(self) -> bytes:
        """What tells this head from another."""

    def sharpened(self, sharpness: float | None) -> Self:
        return replace(self, sharpness=sharpness) if sharpness else self  # type: ignore[type-var]

    def probabilities(self, scores: Floats) -> Floats:
        odds = np.exp(self.sharpness * (scores - scores.max(-1, keepdims=True)))
        return np.asarray(odds / odds.sum(-1, keepdims=True))


@dataclass(frozen=True)
class LinearHead(Head):
    """Scores are ``features @ weights + bias``, one for each class.

    Attributes:
        weights: (D, C).
        bias: (C,).
        sharpness: Multiplies the scores before the softmax.
    """

    weights: Floats
    bias: Floats
    sharpness: float = 1.0

    @property
    def width(self) -> int:
        return len(self.weights)

    def scores(self, features: Floats) -> Floats:
        return features @ self.weights + self.bias

    def content(self) -> bytes:
        return self.weights.tobytes()

    def as_float32(self) -> LinearHead:
        weights, bias = (
            np.ascontiguousarray(part, np.float32) for part in (self.weights, self.bias)
        )
        return LinearHead(weights, bias, self.sharpness)


def nearest_shares(estimates: Floats) -> Floats:
    """The nearest numbers that are not negative and sum to 1, along the last axis."""
    running = np.cumsum(np.sort(estimates)[..., ::-1], -1)
    excess = ((running - 1) / np.arange(1, estimates.shape[-1] + 1)).max(-1, keepdims=True)
    return np.asarray(np.maximum(estimates - excess, 0))
