"""Windows at regular steps along one axis of a slide, and how they meet the mask's pixels."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tissuefit.common.types import Bools, Floats, Ints


@dataclass(frozen=True)
class Axis:
    """Lengths are in the model's pixels. The mask's ``pixels`` span ``length`` exactly."""

    length: int
    window: int
    stride: int
    count: int
    pixels: int
    #: Windows start at every ``stride / parts`` pixels.
    parts: int = 1

    @classmethod
    def covering(cls, length: int, window: int, stride: int, pixels: int) -> "Axis":
        """The fewest windows that reach the far edge. The last may pass it."""
        return cls(length, window, stride, math.ceil(max(length - window, 0) / stride) + 1, pixels)

    def subdivided(self, parts: int) -> "Axis":
        """The same extent, with windows at steps that are this many times finer."""
        count = (self.count - 1) * parts + 1
        return Axis(self.length, self.window, self.stride, count, self.pixels, parts)

    def spans(self) -> tuple[Ints, Ints]:
        """For each window, the first mask pixel with its centre inside, and one past the last."""
        starts = np.arange(self.count) * self.stride / self.parts
        centres = (np.arange(self.pixels) + 0.5) * self.length / self.pixels
        return np.searchsorted(centres, starts), np.searchsorted(centres, starts + self.window)

    def coverers(self) -> tuple[Ints, Floats]:
        """For each mask pixel, the windows over it (pixels, K), and 1 for those that are real."""
        begins, ends = self.spans()
        pixels = np.arange(self.pixels)
        first, stop = (
            np.searchsorted(ends, pixels, "right"),
            np.searchsorted(begins, pixels, "right"),
        )
        windows = first[:, None] + np.arange((stop - first).max())
        return np.minimum(windows, self.count - 1), (windows < stop[:, None]).astype(np.float32)


def tissue_cover(tissue: Bools, x: Axis, y: Axis) -> Iterator[Floats]:
    """For each row of windows, the fraction of each that is tissue."""
    left, right = x.spans()
    for top, bottom in zip(*y.spans(), strict=True):
        before = np.concatenate([[0], np.count_nonzero(tissue[top:bottom], 0).cumsum()])
        yield (before[right] - before[left]) / np.maximum((right - left) * (bottom - top), 1)
