"""Windows at regular steps along one axis of a slide, and the mask pixels that they cover."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tissuefit.common.types import Bools, Floats, Ints, Size

#: About how many patches' or tiles' worth of slide are read at once.
STRIP_WINDOWS = 8


@dataclass(frozen=True)
class WindowAxis:
    """The windows along one axis of a slide.

    Lengths are in the model's pixels. The mask has ``pixels`` pixels along this axis, which span
    ``length`` exactly.
    """

    length: int
    window: int
    stride: int
    count: int
    pixels: int
    #: Windows start at every ``stride / parts`` pixels.
    parts: int = 1

    @classmethod
    def covering(cls, length: int, window: int, stride: int, pixels: int) -> WindowAxis:
        """The fewest windows that reach the far edge. The last may pass it."""
        return cls(length, window, stride, math.ceil(max(length - window, 0) / stride) + 1, pixels)

    def subdivided(self, parts: int) -> WindowAxis:
        """The same extent, with windows at steps that are this many times finer."""
        count = (self.count - 1) * parts + 1
        return WindowAxis(self.length, self.window, self.stride, count, self.pixels, parts)

    def spans(self) -> tuple[Ints, Ints]:
        """For each window, the first mask pixel with its centre inside, and one past the last."""
        starts = np.arange(self.count) * self.stride / self.parts
        centres = (np.arange(self.pixels) + 0.5) * self.length / self.pixels
        return np.searchsorted(centres, starts), np.searchsorted(centres, starts + self.window)

    def covering_windows(self) -> tuple[Ints, Floats]:
        """For each mask pixel, the indices of the windows that cover it (pixels, K).

        The rows are padded to K entries. The second array is 1 for a real entry and 0 for padding.
        """
        begins, ends = self.spans()
        pixels = np.arange(self.pixels)
        first, stop = (
            np.searchsorted(ends, pixels, "right"),
            np.searchsorted(begins, pixels, "right"),
        )
        windows = first[:, None] + np.arange((stop - first).max())
        return np.minimum(windows, self.count - 1), (windows < stop[:, None]).astype(np.float32)


def lay_windows(
    size: Size, patch: Size, stride: int | None, tissue: Bools
) -> tuple[WindowAxis, WindowAxis, Bools]:
    """Windows over a slide of this size, and which of them (rows, columns) hold any tissue."""
    x, y = (
        WindowAxis.covering(length, window, stride or window, pixels)
        for length, window, pixels in zip(size, patch, tissue.shape[::-1], strict=True)
    )
    spans = x.spans()
    rows = [
        tissue_fractions(tissue[top:bottom], *spans) > 0
        for top, bottom in zip(*y.spans(), strict=True)
    ]
    return x, y, np.array(rows)


def runs_of(wanted: Bools, longest: int) -> Iterator[tuple[int, int, int]]:
    """Runs of neighbouring wanted windows, as row, first column and count."""
    for row, present in enumerate(wanted):
        edges = np.flatnonzero(np.diff(present, prepend=False, append=False))
        for start, stop in edges.reshape(-1, 2).tolist():
            for column in range(start, stop, longest):
                yield row, column, min(longest, stop - column)


def tissue_fractions(band: Bools, left: Ints, right: Ints) -> Floats:
    """The fraction of each window in a row that is tissue, given the mask's rows under them."""
    cumulative = np.concatenate([[0], band.view(np.uint8).sum(0, np.uint16).cumsum(dtype=np.int32)])
    return np.asarray(
        (cumulative[right] - cumulative[left]) / np.maximum((right - left) * len(band), 1)
    )
