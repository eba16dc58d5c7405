"""Probability-weighted areas, which count finely mixed tissue that a top-class map loses.

A window's linear scores split it among the classes roughly by area, but a window of two classes
also gives a little to others that are not there. So each class's fraction is weighted by its best
probability nearby, and every patch's worth of tissue is then shared out in those proportions.
"""

import cv2
import numpy as np

from tissuefit.common.types import Bools, Floats

#: The side of the neighbourhood, in patches, and how strongly it counts.
_NEARBY = 7
_POWER = 1.5


class AreaTally:
    """Sums over blocks of the mask, each about a patch in size."""

    def __init__(self, tissue: Bools, block: int, classes: int) -> None:
        self._tissue = tissue
        self._block = block
        shape = -(-tissue.shape[0] // block), -(-tissue.shape[1] // block), classes
        self._fractions = np.zeros(shape, np.float32)
        self._best = np.zeros(shape, np.float32)

    def add(self, row: int, evidence: Floats, fractions: Floats) -> None:
        """Count one mask row. The arrays are (tissue pixels, C)."""
        blocks, starts = np.unique(
            np.flatnonzero(self._tissue[row]) // self._block, return_index=True
        )
        at = row // self._block, blocks
        self._fractions[at] += np.add.reduceat(fractions, starts)
        self._best[at] = np.maximum(self._best[at], np.maximum.reduceat(evidence, starts))

    def pixels(self) -> Floats:
        """Each class's area in mask pixels. Together they make up the tissue."""
        kernel = np.ones((_NEARBY, _NEARBY), np.uint8)
        nearby = np.dstack([cv2.dilate(plane, kernel) for plane in np.moveaxis(self._best, -1, 0)])
        sizes = self._fractions.sum(-1)
        used = sizes > 0
        weighted = self._fractions[used] * (nearby[used].astype(float) ** _POWER + 1e-9)
        shares = sizes[used] @ (weighted / weighted.sum(-1, keepdims=True)) / sizes.sum(dtype=float)
        return np.asarray(shares * np.count_nonzero(self._tissue))
