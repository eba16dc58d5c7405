"""Ridge regression onto one-hot or fractional labels, solved along the features' principal axes.

There, the fit, the choice of ridge and every leave-one-out score are closed forms.
"""

from typing import NamedTuple

import numpy as np

from tissuefit.common.types import Floats
from tissuefit.heads.spectrum import Centred, Spectrum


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


def paper_components(samples: int) -> int:
    """How many axes PDBL keeps."""
    return int(0.9 * samples) if samples <= 2000 else 2000


def solve(matrix: Centred, labels: Floats, components: int, ridges: Floats) -> Solution:
    """Regress on the first ``components`` axes, with the ridge that cross-validates best.

    Generalised cross-validation depends only on the data's scatter and moments. So a head that is
    given more data later, through a summary, chooses the ridge that a fresh fit would.
    """
    targets = labels - labels.mean(0)
    spectrum = Spectrum(matrix, components)
    values, moments = spectrum.values, spectrum.moments(targets)
    kept = values[:, None] / (values[:, None] + ridges)  # (axes, ridges)
    fitted = (moments**2).sum(1) / values
    errors = max(np.sum(targets**2) - fitted.sum(), 0) + fitted @ (1 - kept) ** 2
    ridge = ridges[np.argmin(errors / np.maximum(len(targets) - 1 - kept.sum(0), 1e-9) ** 2)]

    solution, left_out = moments / (values[:, None] + ridge), np.empty_like(targets)
    for rows, projected in spectrum.projections():
        leverage = 1 / len(targets) + projected**2 @ (1 / (values + ridge))
        residuals = targets[rows] - projected @ solution
        left_out[rows] = targets[rows] - residuals / np.maximum(1 - leverage, 1e-9)[:, None]
    weights = spectrum.weights(solution) / matrix.scale[:, None]
    return Solution(weights, -matrix.mean @ weights, float(ridge), left_out)
