"""Probability-weighted areas, which count finely mixed tissue that a top-class map loses.

The area head splits each window among the classes, but it also gives a little to classes that are
not there, which adds up over a slide. So a class shares in a block of tissue only as far as it
fills a good part of some window nearby.
"""

from typing import NamedTuple

import cv2
import numpy as np

from tissuefit.common.types import Bools, Floats
from tissuefit.heads.linear import nearest_shares
from tissuefit.slides.raster import Window

#: The side of the neighbourhood, in blocks.
_NEARBY = 3
#: A class's largest fraction nearby: below the first it is absent, and above the second present.
_ABSENT, _PRESENT = 0.2, 0.45


class BlockShares(NamedTuple):
    """The share of each class in each block's tissue (rows, columns, C), and a block's side."""

    shares: Floats
    block: int

    def pixels(self, window: Window, tissue: Bools) -> Floats:
        """Each class's part of this tissue, which lies in that window of the mask, in pixels."""
        (top, above), (left, before) = (divmod(part.start, self.block) for part in window)
        after = -(np.add(tissue.shape, (above, before))) % self.block
        padded = np.pad(tissue.view(np.uint8), ((above, after[0]), (before, after[1])))
        rows, columns = np.array(padded.shape) // self.block
        bands = padded.reshape(rows, self.block, padded.shape[1]).sum(1, np.uint16)
        sizes = bands.reshape(rows, columns, self.block).sum(2, float)
        return np.tensordot(sizes, self.shares[top : top + rows, left : left + columns])


class AreaTally:
    """Sums over blocks of the mask, each about a patch in size.

    Attributes:
        evidence: Each block's probabilities, and then its unfamiliar share, times its tissue's.
    """

    def __init__(self, tissue: Bools, block: int, classes: int) -> None:
        self._tissue = tissue
        self._block = block
        shape = -(-tissue.shape[0] // block), -(-tissue.shape[1] // block)
        self._sums = np.zeros((*shape, classes), np.float32)
        self._peaks = np.zeros_like(self._sums)
        self.evidence = np.zeros((*shape, classes + 1), np.float32)

    def add(self, row: int, fractions: Floats, evidence: Floats) -> None:
        """Count the tissue pixels of one mask row. One whose fractions are 0 has no share."""
        blocks = np.flatnonzero(self._tissue[row]) // self._block
        starts = np.flatnonzero(np.diff(blocks, prepend=-1))
        at = row // self._block, blocks[starts]
        self._sums[at] += np.add.reduceat(fractions, starts)
        self._peaks[at] = np.maximum(self._peaks[at], np.maximum.reduceat(fractions, starts))
        self.evidence[at] += np.add.reduceat(evidence, starts) / self._block**2

    def shares(self) -> BlockShares:
        kernel = np.ones((_NEARBY, _NEARBY), np.uint8)
        nearby = np.dstack([cv2.dilate(plane, kernel) for plane in np.moveaxis(self._peaks, -1, 0)])
        sizes = self._sums.sum(-1, float).round()
        used, shares = sizes > 0, np.zeros_like(self._sums)
        absence = np.interp(nearby[used], [_ABSENT, _PRESENT], [1, 0])
        shares[used] = nearest_shares(self._sums[used] / sizes[used, None] - absence)
        return BlockShares(shares, self._block)
