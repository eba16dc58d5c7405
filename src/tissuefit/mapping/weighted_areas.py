"""Probability-weighted areas, which count finely mixed tissue that a top-class map loses.

The area head splits each window among the classes, but it also gives a little to classes that are
not there, which adds up over a slide. So a class's share of a block of tissue is reduced, down to
0, unless the class fills a good part of some window nearby.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np

from tissuefit.common.types import Bools, Floats, Ints
from tissuefit.heads.linear import project_to_simplex
from tissuefit.slides.raster import Window

#: The side of the neighbourhood, in blocks.
_NEARBY = 3
#: A class counts as absent if its largest fraction nearby is below the first of these, and as fully
#: present if that is above the second.
_ABSENT, _PRESENT = 0.2, 0.45


class BlockShares(NamedTuple):
    """The share of each class in each block's tissue (rows, columns, C), and a block's side."""

    shares: Floats
    block: int

    def pixels(self, window: Window, tissue: Bools) -> Floats:
        """Each class's weighted area, in mask pixels. ``tissue`` covers ``window`` of the mask."""
        (top, above), (left, before) = (divmod(part.start, self.block) for part in window)
        after = -(np.add(tissue.shape, (above, before))) % self.block
        padded = np.pad(tissue.view(np.uint8), ((above, after[0]), (before, after[1])))
        rows, columns = np.array(padded.shape) // self.block
        bands = padded.reshape(rows, self.block, padded.shape[1]).sum(1, np.uint16)
        tissue_per_block = bands.reshape(rows, columns, self.block).sum(2, float)
        return np.tensordot(tissue_per_block, self.shares[top : top + rows, left : left + columns])


class AreaTally:
    """Accumulates sums over square blocks of the mask, each about the size of a patch.

    Attributes:
        probabilities: Each block's mean probabilities, counting 0 where it has no tissue.
        unfamiliar: The share of each block that is unfamiliar tissue.
    """

    def __init__(self, mask_shape: tuple[int, ...], block: int, classes: int) -> None:
        self._block = block
        shape = math.ceil(mask_shape[0] / block), math.ceil(mask_shape[1] / block)
        self._sums = np.zeros((*shape, classes), np.float32)
        self._peaks = np.zeros_like(self._sums)
        self.probabilities = np.zeros_like(self._sums)
        self.unfamiliar = np.zeros(shape, np.float32)

    def add(
        self, row: int, columns: Ints, fractions: Floats, probabilities: Floats, unfamiliar: Bools
    ) -> None:
        """Count these pixels of one mask row. A pixel whose fractions are 0 is in no class."""
        blocks = columns // self._block
        starts = np.flatnonzero(np.diff(blocks, prepend=-1))
        at = row // self._block, blocks[starts]
        self._sums[at] += np.add.reduceat(fractions, starts)
        self._peaks[at] = np.maximum(self._peaks[at], np.maximum.reduceat(fractions, starts))
        self.probabilities[at] += np.add.reduceat(probabilities, starts) / self._block**2
        self.unfamiliar[at] += np.add.reduceat(unfamiliar, starts, dtype=int) / self._block**2

    def shares(self) -> BlockShares:
        kernel = np.ones((_NEARBY, _NEARBY), np.uint8)
        nearby = np.dstack([cv2.dilate(plane, kernel) for plane in np.moveaxis(self._peaks, -1, 0)])
        sizes = self._sums.sum(-1, float).round()
        used, shares = sizes > 0, np.zeros_like(self._sums)
        absence = np.interp(nearby[used], [_ABSENT, _PRESENT], [1, 0])
        shares[used] = project_to_simplex(self._sums[used] / sizes[used, None] - absence)
        return BlockShares(shares, self._block)
