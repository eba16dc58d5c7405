"""Ridge regression onto one-hot or fractional labels, solved along the features' principal axes.

There, the fit and every leave-one-out score are closed forms, for any number of ridges at once.
"""

from typing import NamedTuple

import numpy as np

from tissuefit.common.types import Floats
from tissuefit.heads.spectrum import Centred, principal_axes


class Solution(NamedTuple):
    """``X @ weights + bias`` estimates the labels less their mean, as ``left_out`` does."""

    weights: Floats
    bias: Floats
    ridge: float
    #: Each sample's scores had it been left out of the regression (but not out of the axes).
    left_out: Floats


def default_ridges(features: int) -> Floats:
    """Ridges worth trying on standardised features."""
    return features * np.logspace(-3, 1, 13)


def solve(matrix: Centred, labels: Floats, components: int, ridges: Floats) -> Solution:
    """Regress on the first ``components`` axes, with the ridge of least leave-one-out error."""
    targets = labels - labels.mean(0)
    values, axes = principal_axes(matrix, components)
    moments = axes.T @ sum(block.T @ targets[rows] for rows, block in matrix.blocks())
    inverses = 1 / (values[:, None] + ridges)  # (axes, ridges)
    solutions = inverses[:, :, None] * moments[:, None, :]  # (axes, ridges, classes)

    misses = np.empty((len(targets), len(ridges), targets.shape[1]), np.float32)
    for rows, block in matrix.blocks():
        projected = block @ axes
        leverage = 1 / len(targets) + projected**2 @ inverses
        residuals = targets[rows, None] - np.tensordot(projected, solutions, 1)
        misses[rows] = residuals / np.maximum(1 - leverage, 1e-9)[:, :, None]
    best = int(np.einsum("nrc,nrc->r", misses, misses, dtype=float).argmin())

    weights = axes @ solutions[:, best] / matrix.scale[:, None]
    return Solution(weights, -matrix.mean @ weights, float(ridges[best]), targets - misses[:, best])
