"""What a model keeps of its training data, so that more can be merged in without the images."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tissuefit.common.types import Floats, Ints
from tissuefit.heads.summary import Summary

MAX_BYTES = 256 << 20
#: The mixtures of this many fits and updates are enough.
_MAX_MIXTURES = 900


class Memory(NamedTuple):
    images: Summary
    #: As one class, with each row as ``area_head.mix`` gives it.
    mixtures: Summary

    @classmethod
    def of(cls, features: Floats, labels: Ints, mixed: Floats) -> Memory | None:
        """None if it would be larger than a model file should be."""
        mixed = mixed[-_MAX_MIXTURES:]
        if (min(features.shape) + len(mixed)) * features[0].nbytes > MAX_BYTES:
            return None
        return cls(Summary.of(features, labels), Summary.of(mixed, np.zeros(len(mixed), int)))

    def recall(self, old: Sequence[str], new: Sequence[str]) -> tuple[Floats, Ints, Floats]:
        """Stand-in features, labels and mixtures, with the ``old`` classes numbered as ``new``."""
        codes = np.array([new.index(name) for name in old])
        features, labels = self.images.stand_ins()
        width, onehot = features.shape[1], np.eye(len(new), dtype=np.float32)[codes]
        rows, _ = self.mixtures.stand_ins()
        return features, codes[labels], np.hstack([rows[:, :width], rows[:, width:] @ onehot])
