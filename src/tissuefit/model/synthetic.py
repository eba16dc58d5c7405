"""Synthetic patches, made from the training patches, that show a model what else a slide holds.

A mixture is part one class and part another, like a window on a border. A variation is a training
patch as another slide might show it: restained, or beside glass.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from tissuefit.common.progress import progress
from tissuefit.common.types import Floats, Ints, Pixels, Size
from tissuefit.data.augmentation import vary_patches
from tissuefit.data.balancing import undersample
from tissuefit.data.patches import ImageRequest, read_patches
from tissuefit.model.training_set import EncodedSet

MIXTURES, VARIATIONS = 300, 100
#: The most patches that are held in memory to make mixtures from.
_MAX_HELD_PATCHES, _MAX_HELD_BYTES = 600, 256 << 20


class Mixtures(NamedTuple):
    """The features of mixtures (n, D), and each class's fraction of each mixture (n, C)."""

    features: Floats
    fractions: Floats


class Variations(NamedTuple):
    """The features of variations (n, D), and the row of the patch that each was made from."""

    features: Floats
    rows: Ints


def sample_patches(
    requests: Sequence[ImageRequest], labels: Ints, size: Size, seed: int = 0
) -> dict[int, list[Pixels]]:
    """A random sample of the patches of each class, small enough to hold in memory."""
    classes = np.unique(labels).tolist()
    max_per_class = min(_MAX_HELD_BYTES // (3 * math.prod(size)), _MAX_HELD_PATCHES) // len(classes)
    rows = undersample(labels, seed, max(max_per_class, 1))
    patches: dict[int, list[Pixels]] = {label: [] for label in classes}
    for row, image in zip(rows, read_patches([requests[row] for row in rows], size), strict=True):
        patches[labels[row]].append(image.patches[0].copy())
    return patches


def encode_mixtures(encoded: EncodedSet, classes: Sequence[str], seed: int) -> Mixtures:
    """Make and encode mixtures. There are none if the set has only one class."""
    extractor, training_set = encoded.extractor, encoded.training_set
    labels = training_set.labels(classes)
    patches = sample_patches(training_set.requests, labels, extractor.patch_size, seed)
    fractions = np.zeros((MIXTURES, len(classes)), np.float32)
    if len(patches) < 2:
        return Mixtures(encoded.features[:0], fractions[:0])
    rng = np.random.default_rng(seed)
    with progress("Encoding mixtures", MIXTURES) as advance:

        def mixtures() -> Iterator[Pixels]:
            for row in range(MIXTURES):
                mixture, fractions[row, list(patches)] = mix_patches(list(patches.values()), rng)
                advance(1)
                yield mixture

        features = np.vstack(list(extractor.features(mixtures())))
    return Mixtures(features, fractions)


def mix_patches(
    patches: Sequence[Sequence[Pixels]], rng: np.random.Generator
) -> tuple[Pixels, Floats]:
    """Make one mixture, and return it with each class's fraction of it.

    The mixture is four rectangles that meet at a random point. Each is cut from a patch of one of
    two random classes.
    """
    mixed, fractions = np.empty_like(patches[0][0]), np.zeros(len(patches))
    pair, balance = rng.choice(len(patches), 2, replace=False), rng.random()
    y, x = rng.integers(mixed.shape[:2])
    for part in product((slice(y), slice(y, None)), (slice(x), slice(x, None))):
        label = int(pair[int(rng.random() < balance)])
        mixed[part] = patches[label][int(rng.integers(len(patches[label])))][part]
        fractions[label] += mixed[part].size / mixed.size
    return mixed, fractions


def encode_variations(encoded: EncodedSet) -> Variations:
    """Make and encode variations of a sample of the patches of each class."""
    extractor, training_set = encoded.extractor, encoded.training_set
    drawn = undersample(training_set.labels(), 1, math.ceil(VARIATIONS / len(training_set.classes)))
    rows = np.sort(np.resize(drawn, VARIATIONS))
    images = read_patches([training_set.requests[row] for row in rows], extractor.patch_size)
    varied = vary_patches(image.patches[0] for image in images)
    with progress("Learning what is familiar"):
        return Variations(np.array(list(extractor.features(varied))), rows)
