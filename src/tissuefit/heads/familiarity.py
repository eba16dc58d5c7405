"""How unlike the training data some features are: what is left of them off its main axes.

A mixture of familiar tissues lies between them, on those axes, and so is familiar too.
"""

from dataclasses import dataclass

import numpy as np

from tissuefit.common.types import Floats

#: Confidence starts to fall at this score, and then falls with this power of it.
DOUBT_FROM, DOUBT_POWER = 0.88, 8
LEAST_TRUST, TINY = 0.01, 1e-12


@dataclass(frozen=True)
class Familiarity:
    """Attributes:
    mean: (D,).
    scale: (D,). It is such that a score above 1 is unfamiliar.
    axes: Orthonormal columns (D, k).
    """

    mean: Floats
    scale: Floats
    axes: Floats

    def scores(self, features: Floats) -> Floats:
        """From features (..., D): the distance from the axes, times the sine of the angle to them.

        The distance alone is large for any rare tissue, and the angle for any ordinary one.
        """
        scaled = (features - self.mean) / self.scale
        left, whole = (np.square(part).sum(-1) for part in (self.off_axes(scaled), scaled))
        return np.asarray(left / np.sqrt(whole + TINY))

    def off_axes(self, scaled: Floats) -> Floats:
        return np.asarray(scaled - scaled @ self.axes @ self.axes.T)


def trust(unfamiliarity: Floats) -> Floats:
    """The factor on a head's scores that keeps it from being sure of what it has never seen."""
    factor = (DOUBT_FROM / np.maximum(unfamiliarity, DOUBT_FROM)) ** DOUBT_POWER
    return np.asarray(np.maximum(factor, LEAST_TRUST))
