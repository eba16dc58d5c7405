"""The head that measures areas: it estimates the fraction of a window that each class fills.

A classifier is trained only on patches that each hold one class, so its output for a mixed window
varies widely with its training set. This head is fitted to mixtures of the training patches too.
"""

import numpy as np

from tissuefit.common.types import Floats, Ints
from tissuefit.data.balancing import undersample
from tissuefit.heads.linear import LinearHead
from tissuefit.heads.pca import CentredMatrix
from tissuefit.heads.ridge import default_ridges, solve_ridge
from tissuefit.model.synthetic import Mixtures

#: More unmixed patches than this would outweigh the mixtures.
_MAX_UNMIXED = 600
_MAX_GAIN = 2


def fit_area_head(features: Floats, labels: Ints, mixtures: Mixtures) -> LinearHead:
    """Fit a ridge from features to class fractions. ``labels`` numbers the classes from 0."""
    width, classes = features.shape[1], labels.max() + 1
    rows = undersample(labels, 0, _MAX_UNMIXED // classes)
    inputs = CentredMatrix.of(np.vstack([features[rows], mixtures.features]), standardise=True)
    targets = np.vstack([np.eye(classes)[labels[rows]], mixtures.fractions])
    solution = solve_ridge(inputs, targets, width, default_ridges(width))

    # A ridge shrinks estimates towards the mean. That suits one window, but biases a sum of many,
    # so the gain undoes the shrinkage that the leave-one-out predictions show.
    centred = targets - targets.mean(0)
    slope = np.sum(solution.left_out * centred) / np.sum(centred**2)
    gain = 1 / np.clip(slope, 1 / _MAX_GAIN, 1)
    return LinearHead(gain * solution.weights, gain * solution.bias + targets.mean(0)).as_float32()
