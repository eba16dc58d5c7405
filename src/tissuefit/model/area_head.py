"""The head that measures areas: it estimates the fraction of a window that each class fills.

A classifier has seen only patches of one class, and what it says of a mixed window changes a great
deal with its training set. This head is fitted to mixtures of the training patches as well.
"""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tissuefit.common.progress import progress
from tissuefit.common.types import Floats, Ints, Pixels, Size
from tissuefit.data.augmenting import undersample
from tissuefit.data.mixtures import mixtures
from tissuefit.data.patches import Item, cuts
from tissuefit.features.methods import AnyExtractor
from tissuefit.heads.linear import LinearHead
from tissuefit.heads.ridge import default_ridges, solve
from tissuefit.heads.spectrum import Centred

MIXTURES = 300
#: More unmixed images than this would drown the mixtures.
_UNMIXED = 600
_MAX_HELD_BYTES = 256 << 20
_MAX_GAIN = 2


def draw_patches(
    items: Sequence[Item], labels: Ints, size: Size, seed: int = 0
) -> dict[int, list[Pixels]]:
    """Some patches of each class that occurs, as many as fit in memory."""
    classes = len(np.unique(labels))
    most = min(_MAX_HELD_BYTES // (3 * math.prod(size)), _UNMIXED) // classes
    rows = undersample(labels, seed, max(most, 1))
    patches: dict[int, list[Pixels]] = {label: [] for label in np.unique(labels).tolist()}
    for row, cut in zip(rows, cuts([items[row] for row in rows], size), strict=True):
        patches[labels[row]].append(cut.patches[0].copy())
    return patches


def mix(
    extractor: AnyExtractor, patches: Mapping[int, Sequence[Pixels]], classes: int, seed: int = 0
) -> Floats:
    """A row for each mixture: its features, and then the fraction that each class fills."""
    if len(patches) < 2:
        return np.zeros((0, extractor.runner.width + classes), np.float32)
    fractions = np.zeros((MIXTURES, classes), np.float32)
    with progress("Encoding mixtures", MIXTURES) as advance:

        def mixed() -> Iterator[Pixels]:
            drawn = mixtures(list(patches.values()), MIXTURES, np.random.default_rng(seed))
            for row, (patch, its_fractions) in enumerate(drawn):
                fractions[row, list(patches)] = its_fractions
                advance(1)
                yield patch

        features = np.vstack(list(extractor.features(mixed())))
    return np.hstack([features, fractions])


def fit_area_head(features: Floats, labels: Ints, mixed: Floats) -> LinearHead:
    """``labels`` numbers the classes from 0, and ``mixed`` is as ``mix`` gives it."""
    width, classes = features.shape[1], labels.max() + 1
    rows = undersample(labels, 0, _UNMIXED // classes)
    X = np.vstack([features[rows], mixed[:, :width]])
    targets = np.vstack([np.eye(classes)[labels[rows]], mixed[:, width:]])
    solution = solve(Centred.of(X, standardise=True), targets, width, default_ridges(width))

    # A ridge pulls estimates towards the mean. That suits one window, but biases a sum of many.
    centred = targets - targets.mean(0)
    slope = np.sum(solution.left_out * centred) / np.sum(centred**2)
    gain = 1 / np.clip(slope, 1 / _MAX_GAIN, 1)
    return LinearHead(gain * solution.weights, gain * solution.bias + targets.mean(0)).as_float32()
