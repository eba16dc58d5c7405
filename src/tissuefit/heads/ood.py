"""Out-of-distribution (OOD) scores, which users see as "unfamiliarity".

The score is how far features lie from the principal axes of the training features. A mixture of
known tissues lies between them, on those axes, and so is not out of distribution.
"""

from dataclasses import dataclass

import numpy as np

from tissuefit.common.types import Floats

#: Confidence starts to fall at this score, and then falls with this power of it.
FLATTEN_FROM, FLATTEN_POWER = 0.88, 8
LEAST_CONFIDENCE_FACTOR, TINY = 0.01, 1e-12


@dataclass(frozen=True)
class OODDetector:
    """Scores features. A score above 1 is out of distribution.

    Attributes:
        mean: The training features' mean (D,).
        scale: Their spread (D,), times the threshold, so that the threshold on a score is 1.
        axes: Their principal axes, as orthonormal columns (D, k).
    """

    mean: Floats
    scale: Floats
    axes: Floats

    def scores(self, features: Floats) -> Floats:
        """The distance of features (..., D) from the axes, times the sine of their angle to them.

        The distance alone would be large for any rare tissue, and the angle for any ordinary one.
        """
        scaled = (features - self.mean) / self.scale
        residual_sq, length_sq = (
            np.square(part).sum(-1) for part in (self.off_axes(scaled), scaled)
        )
        return np.asarray(residual_sq / np.sqrt(length_sq + TINY))

    def off_axes(self, scaled: Floats) -> Floats:
        """The residual of standardised features after their projection onto the axes."""
        return np.asarray(scaled - scaled @ self.axes @ self.axes.T)


def confidence_factor(ood_scores: Floats) -> Floats:
    """The factor on a head's scores that makes it less sure of out-of-distribution samples."""
    factor = (FLATTEN_FROM / np.maximum(ood_scores, FLATTEN_FROM)) ** FLATTEN_POWER
    return np.asarray(np.maximum(factor, LEAST_CONFIDENCE_FACTOR))
