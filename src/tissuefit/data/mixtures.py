"""Patches that are part one class and part another, in known proportions."""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from tissuefit.common.types import Floats, Pixels


def mixtures(
    patches: Sequence[Sequence[Pixels]], count: int, rng: np.random.Generator
) -> Iterator[tuple[Pixels, Floats]]:
    """Each mixture, and the fraction of it that each class fills. ``patches`` is by class.

    A mixture is four rectangles that meet at a random point, from patches of two classes.
    """
    for _ in range(count):
        mixed, fractions = np.empty_like(patches[0][0]), np.zeros(len(patches))
        pair, balance = rng.choice(len(patches), 2, replace=False), rng.random()
        y, x = rng.integers(mixed.shape[:2])
        for part in product((slice(y), slice(y, None)), (slice(x), slice(x, None))):
            label = int(pair[int(rng.random() < balance)])
            mixed[part] = patches[label][int(rng.integers(len(patches[label])))][part]
            fractions[label] += mixed[part].size / mixed.size
        yield mixed, fractions
