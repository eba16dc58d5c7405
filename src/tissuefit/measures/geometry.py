"""Connected regions, distances and border lengths on a mask whose pixels need not be square."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from tissuefit.common.threads import prefetch
from tissuefit.common.types import Bools, Floats, Ints, Pixels

#: Pixels whose sides differ by less than this share are taken to be square.
_NEARLY_SQUARE = 0.005
#: Borders are counted along this many directions, in steps of up to this many pixels.
_DIRECTIONS, _LONGEST_STEP = 8, 2.3
_CROSS = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))


class ConnectedRegions(NamedTuple):
    """The connected regions of a mask. Pixels that meet at a corner are connected.

    Attributes:
        labels: Each pixel's region, numbered from 1.
        sizes: Each region's number of pixels, under its number. That of the background is 0.
        boxes: The left, top, width and height of each.
    """

    labels: Ints
    sizes: Ints
    boxes: Ints

    @classmethod
    def of(cls, mask: Bools) -> ConnectedRegions:
        _, labels, stats, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
        sizes = np.array(stats[:, cv2.CC_STAT_AREA], int)
        sizes[0] = 0
        return cls(np.asarray(labels, np.int32), sizes, np.asarray(stats[:, :4], int))

    def smaller_than(self, pixels: float) -> Bools:
        """For each region, whether it has fewer pixels than this."""
        return (self.sizes > 0) & (self.sizes < pixels)

    def pixels_of(self, chosen: Bools) -> Bools:
        """The mask of the chosen regions. This is quick if they are small."""
        mask = np.zeros(self.labels.shape, bool)
        for label in np.flatnonzero(chosen).tolist():
            left, top, width, height = self.boxes[label].tolist()
            box = np.s_[top : top + height, left : left + width]
            mask[box] |= self.labels[box] == label
        return mask


def touching(mask: Bools, other: Bools) -> Bools:
    """The pixels of a mask that share a side with the other mask."""
    return np.asarray(mask & cv2.dilate(other.view(np.uint8), _CROSS).view(bool))


def distances_to(targets: Bools, pixel_lengths: tuple[float, float]) -> Floats:
    """The distance from each pixel's centre to that of the nearest target. There must be one."""
    width, height = pixel_lengths
    if math.isclose(width, height, rel_tol=_NEARLY_SQUARE):
        in_pixels = cv2.distanceTransform(
            (~targets).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE
        )
        distances = np.asarray(in_pixels, np.float32)
        distances *= math.sqrt(width * height)
        return distances
    # SciPy allows for oblong pixels, but is ten times slower.
    from scipy.ndimage import distance_transform_edt

    return np.asarray(distance_transform_edt(~targets, sampling=(height, width)), np.float32)


def border_lengths(mask: Pixels, values: int, pixel_lengths: tuple[float, float]) -> Floats:
    """The length of border between each pair of the mask's values, as a symmetric matrix.

    By the Cauchy-Crofton formula, a curve's length follows from how often evenly spaced lines
    cross it. Unlike a count of pixel sides, that hardly depends on the curve's angle.
    """
    directions = _even_directions(pixel_lengths)
    steps = directions * pixel_lengths
    angles = np.arctan2(steps[:, 1], steps[:, 0])
    sectors = (np.roll(angles, -1) - np.roll(angles, 1)) % np.pi / 2
    line_spacings = math.prod(pixel_lengths) / np.hypot(*steps.T)

    def crossings(direction: list[int]) -> Ints:
        across, down = direction
        rows, columns = max(len(mask) - down, 0), max(mask.shape[1] - abs(across), 0)
        first = mask[:rows, max(-across, 0) :][:, :columns]
        second = mask[down:, max(across, 0) :][:, :columns]
        return _count_changes(first, second, values)

    counts = list(prefetch(crossings, directions.tolist()))
    lengths = np.tensordot(sectors * line_spacings / 2, counts, 1)
    return np.asarray(lengths + lengths.T)


def _even_directions(pixel_lengths: tuple[float, float]) -> Ints:
    """Short steps (x, y) between pixels, at angles that rise as evenly as they can to 180°."""
    longest = _LONGEST_STEP * max(pixel_lengths)
    across, down = (int(longest / length) for length in pixel_lengths)
    candidates = np.array(
        [
            (x, y)
            for x in range(-across, across + 1)
            for y in range(down + 1)
            if math.gcd(x, y) == 1 and (y or x > 0)
        ]
    )
    candidates = candidates[np.hypot(*(candidates * pixel_lengths).T) <= longest]
    angles = np.arctan2(*(candidates * pixel_lengths).T[::-1])
    wanted = np.arange(_DIRECTIONS) * np.pi / _DIRECTIONS
    return np.asarray(candidates[np.abs(angles - wanted[:, None]).argmin(1)])


def _count_changes(first: Pixels, second: Pixels, values: int) -> Ints:
    """How often each value in one image is another value in the other, as a matrix."""
    if not first.size:
        return np.zeros((values, values), int)
    changed = (first != second).view(np.uint8)
    counts = cv2.calcHist([first, second], [0, 1], changed, [values] * 2, [0, values] * 2)
    return np.asarray(counts, int)
