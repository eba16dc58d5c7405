"""How much glass-coloured space each class's labels include, and which space a map leaves empty."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from tissuefit.common.types import Bools, Floats, Pixels
from tissuefit.data.label_raster import UNLABELLED

#: A pixel is pale if its darkest channel is above the first grey level, and as bright as glass if
#: it is above the second.
PALE_BRIGHTNESS, GLASS_BRIGHTNESS = 150, 200
#: Labels are sparse where they cover less than this share of the stained tissue.
SPARSE_BELOW = 0.5
#: The decoder's logit above which a point is empty.
_EMPTY_ABOVE = 0.3
_GLASS_TINT = 25
#: In microns: the least width of a fat cell's inside, and of a large lumen.
_SPACE_WIDTH, _WIDE_SPACE_WIDTH = 13, 91
#: Shares of a class's labelled pixels that lie in spaces. Above ``_MOSTLY_SPACE``, the class is
#: made of space, as fat is.
_MOSTLY_SPACE, _SOME_SPACE, _SOME_WIDE_SPACE = 0.35, 0.015, 0.005


@dataclass(frozen=True)
class SpaceCounts:
    """Numbers of pixels for each class.

    Attributes:
        labelled: All that have its label.
        sparse: Those in images whose labels are sparse.
        in_spaces: Those in glass-coloured space.
        in_wide_spaces: Those in space so wide that it would pass for bare glass.
    """

    labelled: Floats
    sparse: Floats
    in_spaces: Floats
    in_wide_spaces: Floats

    @classmethod
    def of(
        cls, images: Iterable[tuple[Pixels, Pixels]], classes: int, mpp: float = 1
    ) -> SpaceCounts:
        """Count over pairs of an image and its labels. ``mpp`` is the dense head's scale."""
        widths = [max(round(microns / mpp), 2) for microns in (_SPACE_WIDTH, _WIDE_SPACE_WIDTH)]
        counts = np.zeros((4, UNLABELLED + 1))
        for pixels, labels in images:
            red, green, blue = cv2.split(pixels)
            darkest = np.minimum(np.minimum(red, green), blue)
            tint = np.maximum(np.maximum(red, green), blue) - darkest
            is_glass = (darkest > GLASS_BRIGHTNESS) & (tint < _GLASS_TINT)
            is_labelled = labels != UNLABELLED
            tissue = np.count_nonzero(is_labelled | (darkest <= PALE_BRIGHTNESS))
            is_sparse = np.count_nonzero(is_labelled) < SPARSE_BELOW * tissue
            spaces = [_opened(is_glass, width) for width in widths]
            for row, where in enumerate([is_labelled, is_labelled & is_sparse, *spaces]):
                counts[row] += np.bincount(labels[where], minlength=UNLABELLED + 1)
        return cls(*counts[:, :classes])

    def __add__(self, other: SpaceCounts) -> SpaceCounts:
        return SpaceCounts(*(own + vars(other)[name] for name, own in vars(self).items()))

    def with_classes(self, old: Sequence[str], new: Sequence[str]) -> SpaceCounts:
        """The counts of the ``old`` classes, in the order of the ``new`` ones."""
        placing = np.eye(len(new))[[new.index(name) for name in old]]
        return SpaceCounts(*(own @ placing for own in vars(self).values()))

    def without_wide_spaces(self) -> SpaceCounts:
        """The counts with no wide spaces, for patches too small to show how wide a space is."""
        return replace(self, in_wide_spaces=np.zeros_like(self.labelled))

    @property
    def are_sparse(self) -> bool:
        """Whether most labels leave the tissue around them unlabelled, as strokes do."""
        return bool(self.sparse.sum() > SPARSE_BELOW * self.labelled.sum())

    @property
    def is_mostly_space(self) -> Bools:
        """Which classes are made of space, as fat and background are."""
        return np.asarray(self.in_spaces > _MOSTLY_SPACE * self.labelled)

    @property
    def includes_wide_space(self) -> bool:
        """Whether a class of stained tissue was labelled with spaces as wide as bare glass."""
        has_some = self.in_wide_spaces > _SOME_WIDE_SPACE * self.labelled
        return bool(np.any(has_some & ~self.is_mostly_space))

    def is_empty(self, top_class: Pixels, empty_logit: Floats) -> Bools:
        """Which points are empty: those that the decoder finds so, unless their class keeps them.

        A class that is made of space keeps all of it. So does a class whose sparse labels cross
        some space, as such labels cannot show that other space was left out on purpose.
        """
        is_sparse = self.sparse > SPARSE_BELOW * self.labelled
        keeps = self.is_mostly_space | (is_sparse & (self.in_spaces > _SOME_SPACE * self.labelled))
        return np.asarray((empty_logit > _EMPTY_ABOVE) & ~keeps.take(top_class))


def _opened(mask: Bools, width: int) -> Bools:
    square = np.ones((width, width), np.uint8)
    return np.asarray(cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_OPEN, square) > 0)
