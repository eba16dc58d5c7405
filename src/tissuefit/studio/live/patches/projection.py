"""A random projection of the features, on which a head can be fitted and run in milliseconds.

A linear head on the projections is also a linear head on the features, so a saved model maps
exactly as the studio showed.
"""

import hashlib
from dataclasses import dataclass

import numpy as np

from tissuefit.common.types import Floats
from tissuefit.features.extractor import Extractor
from tissuefit.features.synthetic import synthetic_patches
from tissuefit.heads.linear import LinearHead
from tissuefit.model.classifier import Classifier

#: The number of random directions that the features are projected onto.
PROJECTION_WIDTH = 384
_SYNTHETIC_PATCHES = 16


@dataclass(frozen=True)
class RandomProjection(LinearHead):
    """Maps features to ``PROJECTION_WIDTH`` numbers.

    With a base model, that model's logits and area fractions are appended.
    """

    @classmethod
    def of(cls, extractor: Extractor, base_model: Classifier | None) -> RandomProjection:
        """Build the projection. It depends on no slide, so cached projections suit any study."""
        features = np.array(
            list(extractor.features(synthetic_patches(_SYNTHETIC_PATCHES, extractor.patch_size)))
        )
        scale = np.hypot(spread := features.std(0), np.median(spread[spread > 0]))
        directions = np.random.default_rng(0).standard_normal(
            (len(scale), PROJECTION_WIDTH), np.float32
        )
        weights = directions / (scale[:, None] * len(scale) ** 0.5)
        parts = [(weights, -features.mean(0) @ weights)]
        if base_model:
            head, area_head = base_model.head, base_model.area_head
            assert isinstance(head, LinearHead)
            parts += [
                (head.inverse_temperature * head.weights, head.inverse_temperature * head.bias)
            ]
            parts += [(area_head.weights, area_head.bias)]
        weights, bias = (np.hstack(arrays, dtype=np.float32) for arrays in zip(*parts, strict=True))
        return cls(weights, bias)

    @property
    def identity(self) -> str:
        return hashlib.sha256(self.weights.tobytes() + self.bias.tobytes()).hexdigest()

    def on_features(self, head: LinearHead) -> LinearHead:
        """Convert a head on the projections into the equivalent head on the features."""
        weights: Floats = self.weights @ head.weights
        return LinearHead(weights, head.scores(self.bias), head.inverse_temperature).as_float32()
