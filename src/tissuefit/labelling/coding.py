"""A short linear code for each cell, on which a head can be fitted and run without the encoder.

A head on the codes is also a head on the features, so a saved model maps as the studio shows.
"""

import hashlib
from dataclasses import dataclass

import numpy as np

from tissuefit.common.types import Floats
from tissuefit.features.methods import AnyExtractor
from tissuefit.features.phantoms import phantoms
from tissuefit.heads.linear import LinearHead
from tissuefit.model.classifier import Classifier

#: How many random mixtures of the features a code holds.
WIDTH = 384
_PHANTOMS = 16


@dataclass(frozen=True)
class Coding(LinearHead):
    """Its scores are the code: ``WIDTH`` numbers, and then a first model's logits and fractions."""

    @classmethod
    def of(cls, extractor: AnyExtractor, first: Classifier | None) -> Coding:
        """It depends on no slide, so a slide's codes serve every project."""
        seen = np.array(list(extractor.features(phantoms(_PHANTOMS, extractor.patch_size))))
        scale = np.hypot(spread := seen.std(0), np.median(spread[spread > 0]))
        mixing = np.random.default_rng(0).standard_normal((len(scale), WIDTH), np.float32)
        weights = mixing / (scale[:, None] * len(scale) ** 0.5)
        parts = [(weights, -seen.mean(0) @ weights)]
        if first:
            head, area_head = first.head, first.area_head
            assert isinstance(head, LinearHead)
            parts += [(head.sharpness * head.weights, head.sharpness * head.bias)]
            parts += [(area_head.weights, area_head.bias)]
        weights, bias = (np.hstack(its, dtype=np.float32) for its in zip(*parts, strict=True))
        return cls(weights, bias)

    @property
    def identity(self) -> str:
        return hashlib.sha256(self.weights.tobytes() + self.bias.tobytes()).hexdigest()

    def on_features(self, head: LinearHead) -> LinearHead:
        weights: Floats = self.weights @ head.weights
        return LinearHead(weights, head.scores(self.bias), head.sharpness).as_float32()
