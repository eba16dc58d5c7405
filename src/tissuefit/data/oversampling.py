"""Oversampling the annotated classes that give few patches, so that others do not outvote them."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from tissuefit.data.example import Example, SlidePatch
from tissuefit.data.sampling import ENOUGH

#: The farthest that a copy is moved, as a share of the side of its labelled box.
_MAX_SHIFT = 0.15


def oversample(examples: Sequence[Example], seed: int = 0) -> list[Example]:
    """Shifted copies that bring each annotated class up to the largest, or to ``ENOUGH``."""
    rng = np.random.default_rng(seed)
    classes = defaultdict(list)
    for example in examples:
        classes[example.label].append(example)
    wanted = min(max(map(len, classes.values())), ENOUGH)
    copies = []
    for members in classes.values():
        boxes = [(e, e.source) for e in members if isinstance(e.source, SlidePatch)]
        for turn in range(wanted - len(members) if boxes else 0):
            example, box = boxes[turn % len(boxes)]
            shift = rng.uniform(-_MAX_SHIFT, _MAX_SHIFT, 2) * box.size
            left, top = np.add((box.left, box.top), shift).round().astype(int).tolist()
            copies.append(example._replace(source=box._replace(left=left, top=top)))
    return sorted(copies, key=lambda example: str(example.source))
