"""Ridge regression onto one-hot or fractional labels, solved along the features' principal axes.

Along those axes, the fit, the choice of penalty and every leave-one-out score have closed forms.
"""

from typing import NamedTuple

import numpy as np

from tissuefit.common.types import Floats, Ints
from tissuefit.heads.calibration import fit_inverse_temperature
from tissuefit.heads.linear import LinearHead
from tissuefit.heads.pca import PCA, CentredMatrix


class RidgeSolution(NamedTuple):
    """A fitted ridge. ``X @ weights + bias`` and ``left_out`` both estimate the centred labels."""

    weights: Floats
    bias: Floats
    ridge: float
    #: Each sample's scores had it been left out of the regression (but not out of the axes).
    left_out: Floats


def default_ridges(features: int) -> Floats:
    """The penalties to try on this many standardised features."""
    return features * np.logspace(-3, 1, 13)


def paper_components(samples: int) -> int:
    """How many axes PDBL keeps."""
    return int(0.9 * samples) if samples <= 2000 else 2000


def solve_ridge(
    matrix: CentredMatrix, labels: Floats, components: int, ridges: Floats
) -> RidgeSolution:
    """Regress on the first ``components`` axes, with the ridge that cross-validates best.

    Generalised cross-validation depends only on the data's scatter and moments. So a head that is
    updated through its sufficient statistics chooses the penalty that a fresh fit would.
    """
    targets = labels - labels.mean(0)
    pca = PCA(matrix, components)
    values, moments = pca.values, pca.moments(targets)
    shrinkage = values[:, None] / (values[:, None] + ridges)  # (axes, ridges)
    explained = (moments**2).sum(1) / values
    errors = max(np.sum(targets**2) - explained.sum(), 0) + explained @ (1 - shrinkage) ** 2
    ridge = ridges[np.argmin(errors / np.maximum(len(targets) - 1 - shrinkage.sum(0), 1e-9) ** 2)]

    solution, left_out = moments / (values[:, None] + ridge), np.empty_like(targets)
    for rows, projected in pca.projections():
        leverage = 1 / len(targets) + projected**2 @ (1 / (values + ridge))
        residuals = targets[rows] - projected @ solution
        left_out[rows] = targets[rows] - residuals / np.maximum(1 - leverage, 1e-9)[:, None]
    weights = pca.weights(solution) / matrix.scale[:, None]
    return RidgeSolution(weights, -matrix.mean @ weights, float(ridge), left_out)


def fit_ridge_head(
    features: Floats, labels: Ints, ridges: Floats | None = None
) -> tuple[LinearHead, float]:
    """A ridge on standardised features, and the penalty that was chosen from ``ridges``.

    Its inverse temperature is fitted to its leave-one-out scores.
    """
    width, onehot = features.shape[1], np.eye(labels.max() + 1)[labels]
    ridges = default_ridges(width) if ridges is None else ridges
    solution = solve_ridge(CentredMatrix.of(features, standardise=True), onehot, width, ridges)
    prior = onehot.mean(0)
    inverse_temperature = fit_inverse_temperature(solution.left_out + prior, onehot)
    return LinearHead(solution.weights, solution.bias + prior, inverse_temperature), solution.ridge


def fit_pdbl_head(
    features: Floats, labels: Ints, components: int | None, alpha: float, full_size: int
) -> LinearHead:
    """The PDBL paper's head: centring, PCA and a regularised pseudo-inverse (Eq. 9 to 17).

    ``full_size`` is the size of the whole training set. A fold of it keeps fewer components in
    proportion, so that it overfits as much as the final head does.
    """
    count = components or paper_components(full_size)
    if len(features) < full_size:
        count = min(count, features.shape[1]) * len(features) // full_size
    onehot = np.eye(labels.max() + 1)[labels]
    centred = CentredMatrix.of(features, standardise=False)
    solution = solve_ridge(centred, onehot, max(count, 1), np.array([alpha]))
    return LinearHead(solution.weights, solution.bias)
