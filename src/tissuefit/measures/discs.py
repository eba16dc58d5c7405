"""Counting the pixels of a mask in a disc around each of many points."""

from collections import Counter

import cv2
import numpy as np

from tissuefit.common.types import Bools, Ints


class Discs:
    """Discs of one size, each centred on a pixel of a mask.

    A disc is a stack of rectangles, so its sum takes a few look-ups in the mask's integral image,
    however large it is.
    """

    def __init__(
        self, rows: Ints, columns: Ints, radii: tuple[float, float], shape: tuple[int, ...]
    ) -> None:
        """``radii`` are the radius along x and along y, in pixels."""
        self._across, self._down = map(int, radii)
        width = shape[1] + 2 * self._across + 1
        starts = rows * width + columns
        self._order = np.argsort(starts)  # Look-ups in order are several times quicker.
        self._starts = starts[self._order]
        corners: Counter[int] = Counter()
        for row in range(2 * self._down + 1):
            half = int(radii[0] * np.sqrt(1 - ((row - self._down) / radii[1]) ** 2))
            left, right = (row * width + self._across + x for x in (-half, half + 1))
            corners.update({left: 1, right: -1, left + width: -1, right + width: 1})
        self._corners = {offset: sign for offset, sign in corners.items() if sign}

    def count(self, mask: Bools) -> Ints:
        """How many pixels of the mask are in each disc."""
        counts, in_order = np.zeros((2, len(self._starts)), np.int32)
        if mask.any():
            padded = np.pad(mask.view(np.uint8), ((self._down,) * 2, (self._across,) * 2))
            integral = np.asarray(cv2.integral(padded), np.int32).ravel()
            for offset, sign in self._corners.items():
                accumulate = np.add if sign > 0 else np.subtract
                accumulate(in_order, integral[offset:].take(self._starts), out=in_order)
            counts[self._order] = in_order
        return np.asarray(counts)
