"""Leaving a slide's damaged tiles out of its tissue."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tissuefit.common.types import Bools, Ints, Size
from tissuefit.slides.slide import Box


class ReadableTissue(NamedTuple):
    """A tissue mask that spans a slide, less the tiles that have proved damaged so far.

    Damage is found only as tiles are read, and reading runs ahead of mapping. So a part of the
    mask is final once the windows over it have been encoded. The mask itself is never changed.
    """

    mask: Bools
    slide_size: Size
    damaged: set[Box]

    def part(self, rows: slice, columns: slice = slice(0, None)) -> Bools:
        """The readable tissue in these rows and columns. The caller must not write to it."""
        tissue = self.mask[rows, columns]
        if not self.damaged:
            return tissue
        boxes = _in_mask_pixels(self.damaged.copy(), self.slide_size, self.mask.shape)
        boxes -= np.tile((columns.start, rows.start), 2)
        return tissue & ~_fill(boxes, tissue.shape)


def damage_mask(damaged: Iterable[Box], slide_size: Size, shape: tuple[int, ...]) -> Bools:
    """A mask of this shape that spans the slide, and is True on the damaged tiles."""
    return _fill(_in_mask_pixels(damaged, slide_size, shape), shape)


def _in_mask_pixels(boxes: Iterable[Box], slide_size: Size, shape: tuple[int, ...]) -> Ints:
    scale = np.tile(np.divide(shape[::-1], slide_size), 2)
    return np.asarray((np.array(list(boxes)) * scale).round(), int)


def _fill(boxes: Ints, shape: tuple[int, ...]) -> Bools:
    mask = np.zeros(shape, bool)
    boxes = boxes.clip(0, np.tile(shape[::-1], 2))
    for left, top, right, bottom in boxes[boxes[:, 1] < boxes[:, 3]].tolist():
        mask[top:bottom, left:right] = True
    return mask
