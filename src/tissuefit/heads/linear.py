"""The interface of a fitted patch classifier, or head, and the linear head."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tissuefit.common.types import Floats
from tissuefit.heads.ood import confidence_factor


class Head(ABC):
    """Turns features (..., D) into a score for each class, and scores into probabilities."""

    #: Multiplies the scores before the softmax. Calibration sets it.
    inverse_temperature: float

    @property
    @abstractmethod
    def width(self) -> int:
        """D, the number of features that it takes."""

    @abstractmethod
    def scores(self, features: Floats) -> Floats: ...

    @abstractmethod
    def content(self) -> bytes:
        """The fitted weights as bytes, which identify the head when they are hashed."""

    def with_inverse_temperature(self, value: float | None) -> Self:
        """A copy with this inverse temperature. With None, the head itself."""
        return replace(self, inverse_temperature=value) if value else self  # type: ignore[type-var]

    def probabilities(self, scores: Floats, ood_scores: Floats | None = None) -> Floats:
        """The softmax of scores (..., C). Those of out-of-distribution samples are flattened."""
        if ood_scores is not None:
            scores = scores * confidence_factor(ood_scores)[..., None]
        return softmax(self.inverse_temperature * (scores - scores.max(-1, keepdims=True)))


@dataclass(frozen=True)
class LinearHead(Head):
    """Scores are ``features @ weights + bias``, one for each class.

    Attributes:
        weights: (D, C).
        bias: (C,).
    """

    weights: Floats
    bias: Floats
    inverse_temperature: float = 1.0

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
        return LinearHead(weights, bias, self.inverse_temperature)


def softmax(logits: Floats) -> Floats:
    """Probabilities along the last axis."""
    odds = np.exp(logits - logits.max(-1, keepdims=True))
    return np.asarray(odds / odds.sum(-1, keepdims=True))


def project_to_simplex(estimates: Floats) -> Floats:
    """The nearest numbers that are not negative and sum to 1, along the last axis."""
    running = np.cumsum(np.sort(estimates)[..., ::-1], -1)
    excess = ((running - 1) / np.arange(1, estimates.shape[-1] + 1)).max(-1, keepdims=True)
    return np.asarray(np.maximum(estimates - excess, 0))
