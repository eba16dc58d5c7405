"""What a closed-form head needs to remember of its training data: means and scatter.

No image's features can be read back from these. But stand-in samples with exactly the same means
and scatter can be drawn, and a head that depends on nothing else fits them as it did the images.
"""

from dataclasses import dataclass

import numpy as np

from tissuefit.common.types import Floats, Ints

_BLOCK_ROWS = 8192


@dataclass(frozen=True)
class Summary:
    """Attributes:
    counts: Samples in each class (C,).
    means: (C, D).
    factor: The triangular R (k, D) for which RᵀR is the scatter within the classes.
    """

    counts: Ints
    means: Floats
    factor: Floats

    @classmethod
    def of(cls, features: Floats, labels: Ints) -> Summary:
        """``labels`` numbers the classes from 0, and each occurs."""
        counts = np.bincount(labels)
        firsts = np.unique(labels, return_index=True)[1]
        means = np.zeros((len(counts), features.shape[1]))
        np.add.at(means, labels, features)
        means /= counts[:, None]
        # A class of n varies in n - 1 directions. With this shift, its first sample is not needed.
        centres = means + (features[firsts] - means) / (np.sqrt(counts)[:, None] + 1)
        rest, factor = np.setdiff1d(np.arange(len(labels)), firsts), means[:0]
        for start in range(0, len(rest), _BLOCK_ROWS):
            rows = rest[start : start + _BLOCK_ROWS]
            factor = np.asarray(
                np.linalg.qr(np.vstack([factor, features[rows] - centres[labels[rows]]]), "r")
            )
        return cls(counts, means.astype(np.float32), factor.astype(np.float32))

    def stand_ins(self) -> tuple[Floats, Ints]:
        """Features and labels, as many as there were."""
        labels = np.repeat(np.arange(len(self.counts)), self.counts)
        noise = np.random.default_rng(0).normal(size=(len(labels), len(self.factor)))
        noise -= (
            np.add.reduceat(noise, self.counts.cumsum() - self.counts) / self.counts[:, None]
        )[labels]
        return (np.linalg.qr(noise)[0] @ self.factor + self.means[labels]).astype(
            np.float32
        ), labels
