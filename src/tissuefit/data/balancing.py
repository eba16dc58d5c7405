"""Balancing classes, by oversampling the small ones or undersampling the large ones."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from tissuefit.common.types import Ints
from tissuefit.data.example import Example, SlidePatch
from tissuefit.data.patch_sampling import ENOUGH_PATCHES

#: The farthest that a copy is moved, as a share of the side of its labelled box.
_MAX_SHIFT = 0.15


def oversample(examples: Sequence[Example], seed: int = 0) -> list[Example]:
    """Slightly shifted copies of the slide patches of small classes.

    They bring each class up to the size of the largest, but not beyond ``ENOUGH_PATCHES``.
    """
    rng = np.random.default_rng(seed)
    classes = defaultdict(list)
    for example in examples:
        classes[example.label].append(example)
    wanted = min(max(map(len, classes.values())), ENOUGH_PATCHES)
    copies = []
    for members in classes.values():
        boxes = [(e, e.source) for e in members if isinstance(e.source, SlidePatch)]
        for turn in range(wanted - len(members) if boxes else 0):
            example, box = boxes[turn % len(boxes)]
            shift = rng.uniform(-_MAX_SHIFT, _MAX_SHIFT, 2) * box.size
            left, top = np.add((box.left, box.top), shift).round().astype(int).tolist()
            copies.append(example._replace(source=box._replace(left=left, top=top)))
    return sorted(copies, key=lambda example: str(example.source))


def undersample(labels: Ints, seed: int, limit: int | None = None) -> Ints:
    """A sorted random sample of rows, with at most ``limit`` of each class.

    By default, ``limit`` is the size of the smallest class.
    """
    order = np.random.default_rng(seed).permutation(len(labels))
    by_class = [order[labels[order] == label] for label in np.unique(labels)]
    limit = limit or min(map(len, by_class))
    return np.sort(np.concatenate([rows[:limit] for rows in by_class]))
