"""What a model keeps of its training data, so that ``update`` can merge more without the images."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tissuefit.common.types import Floats, Ints
from tissuefit.heads.sufficient_statistics import SufficientStatistics
from tissuefit.model.synthetic import Mixtures

_MAX_BYTES = 256 << 20
#: Only the mixtures of the latest fits and updates are kept.
_MAX_MIXTURES = 900


class TrainingStatistics(NamedTuple):
    """The sufficient statistics of a model's two linear heads.

    Attributes:
        images: The statistics of the training patches' features, by class.
        mixtures: The statistics of the mixtures, taken as one class. Each row holds a mixture's
            features and then its class fractions.
    """

    images: SufficientStatistics
    mixtures: SufficientStatistics

    @classmethod
    def of(cls, features: Floats, labels: Ints, mixtures: Mixtures) -> TrainingStatistics | None:
        """Compute the statistics, or return None if they would be too large for a model file."""
        rows = np.hstack(mixtures)[-_MAX_MIXTURES:]
        if (min(features.shape) + len(rows)) * features[0].nbytes > _MAX_BYTES:
            return None
        of_mixtures = SufficientStatistics.of(rows, np.zeros(len(rows), int))
        return cls(SufficientStatistics.of(features, labels), of_mixtures)

    def synthetic_samples(
        self, old_classes: Sequence[str], new_classes: Sequence[str]
    ) -> tuple[Floats, Ints, Mixtures]:
        """Features, labels and mixtures that have these statistics.

        The labels and the mixtures' fractions follow the order of ``new_classes``.
        """
        codes = np.array([new_classes.index(name) for name in old_classes])
        features, labels = self.images.synthetic_samples()
        rows, _ = self.mixtures.synthetic_samples()
        mixed, old_fractions = np.hsplit(rows, [features.shape[1]])
        fractions = old_fractions @ np.eye(len(new_classes), dtype=np.float32)[codes]
        return features, codes[labels], Mixtures(mixed, fractions)
