"""The sufficient statistics of a closed-form head: its classes' means and scatter.

No patch's features can be recovered from these. Synthetic samples with exactly the same means and
scatter can be drawn, though, and the head that is fitted to them equals the original one.
"""

from dataclasses import dataclass

import numpy as np

from tissuefit.common.types import Floats, Ints

_BLOCK_ROWS = 8192


@dataclass(frozen=True)
class SufficientStatistics:
    """The means and within-class scatter of labelled features.

    Attributes:
        counts: Samples in each class (C,).
        means: (C, D).
        factor: The triangular R (k, D) for which RᵀR is the scatter within the classes.
    """

    counts: Ints
    means: Floats
    factor: Floats

    @classmethod
    def of(cls, features: Floats, labels: Ints) -> SufficientStatistics:
        """Compute the statistics. ``labels`` numbers the classes from 0, and each one occurs."""
        counts = np.bincount(labels)
        firsts = np.unique(labels, return_index=True)[1]
        means = np.zeros((len(counts), features.shape[1]))
        np.add.at(means, labels, features)
        means /= counts[:, None]
        # A class of n samples varies in n - 1 directions. Around this shifted centre, the other
        # samples have the class's whole scatter, so the first one can be left out.
        centres = means + (features[firsts] - means) / (np.sqrt(counts)[:, None] + 1)
        rest, factor = np.setdiff1d(np.arange(len(labels)), firsts), means[:0]
        for start in range(0, len(rest), _BLOCK_ROWS):
            rows = rest[start : start + _BLOCK_ROWS]
            factor = np.asarray(
                np.linalg.qr(np.vstack([factor, features[rows] - centres[labels[rows]]]), "r")
            )
        return cls(counts, means.astype(np.float32), factor.astype(np.float32))

    def random_samples(self, per_class: int) -> tuple[Floats, Ints]:
        """A few features and labels, drawn from normal distributions with these statistics."""
        labels = np.arange(len(self.counts)).repeat(per_class)
        noise = np.random.default_rng(0).standard_normal(
            (len(labels), len(self.factor)), np.float32
        )
        spread = noise @ self.factor / np.float32(np.sqrt(self.counts.sum()))
        return self.means[labels] + spread, labels

    def synthetic_samples(self) -> tuple[Floats, Ints]:
        """Features and labels with these statistics, as many as there were real samples."""
        labels = np.repeat(np.arange(len(self.counts)), self.counts)
        noise = np.random.default_rng(0).normal(size=(len(labels), len(self.factor)))
        noise -= (
            np.add.reduceat(noise, self.counts.cumsum() - self.counts) / self.counts[:, None]
        )[labels]
        return (np.linalg.qr(noise)[0] @ self.factor + self.means[labels]).astype(
            np.float32
        ), labels
