"""Training crops of annotated regions: plain ones to test on, and augmented ones."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from tissuefit.common.types import Floats, Ints, Pixels
from tissuefit.data.augmentation import jitter_stain, turn_or_flip
from tissuefit.data.label_raster import UNLABELLED
from tissuefit.data.training_regions import CROP_SIDE, TrainingRegion

#: The most that a crop is enlarged or shrunk, as a logarithm.
_MAX_ZOOM = 0.15
#: How far a crop's centre may lie from the labelled pixel that it was drawn for.
_MAX_OFFSET = 0.4 * CROP_SIDE


class Crop(NamedTuple):
    """A square of ``CROP_SIDE`` pixels, and each pixel's class or ``UNLABELLED``."""

    pixels: Pixels
    labels: Pixels


def plain_corner(region: TrainingRegion) -> tuple[int, int]:
    """The left and top, within a region, of the crop that is centred on its grid square."""
    top, left = (
        min(max((part.start + part.stop - CROP_SIDE) // 2, 0), side - CROP_SIDE)
        for part, side in zip(region.square, region.labels.shape, strict=True)
    )
    return left, top


def plain_crop(region: TrainingRegion) -> Crop:
    left, top = plain_corner(region)
    window = np.s_[top : top + CROP_SIDE, left : left + CROP_SIDE]
    return Crop(region.pixels[window], region.labels[window])


def crop_chances(regions: Sequence[TrainingRegion]) -> Floats:
    """The relative number of crops that each region is due for each class (regions, classes).

    Classes, and each class's regions, count by the square root of their area. A small stroke is
    therefore seen often, and a large outline still counts for more.
    """
    areas = np.array([np.bincount(r.labels[r.square].ravel(), minlength=256) for r in regions])
    root_areas = np.sqrt(areas[:, :UNLABELLED])
    return np.asarray(
        root_areas / root_areas.sum(0).clip(1) * np.sqrt(areas[:, :UNLABELLED].sum(0))
    )


def choose_crop_regions(
    regions: Sequence[TrainingRegion], count: int, rng: np.random.Generator
) -> tuple[Ints, Ints]:
    """For each of ``count`` crops, a region and the class to centre on there.

    Each pair is drawn in proportion to its ``crop_chances``.
    """
    chances = crop_chances(regions)
    # Systematic sampling leaves out no region that is due a crop.
    ends = chances.cumsum()
    drawn = np.searchsorted(ends, (np.arange(count) + rng.random()) * ends[-1] / count, "right")
    return np.divmod(drawn, UNLABELLED)


def augmented_crop(region: TrainingRegion, label: int, rng: np.random.Generator) -> Crop:
    """A crop with some of this class in it: moved, zoomed, turned and restained at random."""
    rows, columns = np.nonzero(region.labels[region.square] == label)
    chosen = rng.integers(len(rows))
    point = columns[chosen] + region.square[1].start, rows[chosen] + region.square[0].start
    size = np.array(region.labels.shape[::-1])
    side = min(round(CROP_SIDE * math.exp(rng.uniform(-_MAX_ZOOM, _MAX_ZOOM))), size.min())
    centre = point + rng.uniform(-_MAX_OFFSET, _MAX_OFFSET, 2)
    left, top = (centre - side / 2).clip(0, size - side).astype(int)
    window, shape = np.s_[top : top + side, left : left + side], (CROP_SIDE, CROP_SIDE)
    pixels = cv2.resize(region.pixels[window], shape, interpolation=cv2.INTER_CUBIC)
    labels = cv2.resize(region.labels[window], shape, interpolation=cv2.INTER_NEAREST_EXACT)
    way = int(rng.integers(8))
    return Crop(jitter_stain(turn_or_flip(pixels, way), rng), turn_or_flip(labels, way))
