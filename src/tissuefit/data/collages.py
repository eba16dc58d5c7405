"""Training crops pieced together from patches of one class each, with smooth random borders."""

import math
from collections.abc import Mapping, Sequence
from itertools import product

import cv2
import numpy as np

from tissuefit.common.types import Floats, Pixels
from tissuefit.data.augmentation import blank_glass, jitter_stain, turn_or_flip
from tissuefit.data.crops import Crop
from tissuefit.data.label_raster import UNLABELLED
from tissuefit.data.training_regions import CROP_SIDE

_LAYERS = 3
#: The range of the width of a collage's pieces, in pixels.
_PIECE_WIDTHS = 30, 120
#: The range of the share of a crop that added glass covers.
_GLASS_SHARES = 0.1, 0.6


def collage(patches: Mapping[int, Sequence[Pixels]], rng: np.random.Generator) -> Crop:
    """A crop pieced together from random classes. ``patches`` has each one's, all of one size."""
    classes = rng.choice(list(patches), _LAYERS).astype(np.uint8)
    width = math.exp(rng.uniform(*np.log(_PIECE_WIDTHS)))
    top_layer = np.argmax([_smooth_noise(width, rng) for _ in classes], 0)
    pixels = np.empty((CROP_SIDE, CROP_SIDE, 3), np.uint8)
    for layer, label in enumerate(classes.tolist()):
        cv2.copyTo(_side_by_side(patches[label], rng), (top_layer == layer).view(np.uint8), pixels)
    return Crop(jitter_stain(pixels, rng), classes[top_layer])


def repeated_patches(patches: Mapping[int, Sequence[Pixels]], rng: np.random.Generator) -> Crop:
    """A crop whose four quarters are each filled with copies of one patch.

    A collage averages many patches, so its tiles are more alike than those of real tissue. These
    tiles vary as much as the patches do, and so show how far in-distribution tissue varies.
    """
    side = CROP_SIDE // 2
    crop = Crop(np.empty((CROP_SIDE, CROP_SIDE, 3), np.uint8), np.empty((CROP_SIDE,) * 2, np.uint8))
    for top, left in product((0, side), repeat=2):
        label = int(rng.choice(list(patches)))
        patch = patches[label][int(rng.integers(len(patches[label])))]
        repeated = np.pad(
            turn_or_flip(patch, int(rng.integers(8))), [(0, side), (0, side), (0, 0)], "wrap"
        )
        quarter = np.s_[top : top + side, left : left + side]
        crop.pixels[quarter] = jitter_stain(np.ascontiguousarray(repeated[:side, :side]), rng)
        crop.labels[quarter] = label
    return crop


def with_glass(crop: Crop, rng: np.random.Generator) -> Crop:
    """The crop with unlabelled glass over a part of it."""
    noise = _smooth_noise(_PIECE_WIDTHS[1], rng)
    is_glass = noise < np.quantile(noise[::8, ::8], rng.uniform(*_GLASS_SHARES))
    pixels = np.where(is_glass[..., None], blank_glass(crop.pixels.shape, rng), crop.pixels)
    return Crop(pixels, np.where(is_glass, np.uint8(UNLABELLED), crop.labels))


def _smooth_noise(width: float, rng: np.random.Generator) -> Floats:
    points = round(CROP_SIDE / width) + 1
    coarse = rng.standard_normal((points, points), np.float32)
    return np.asarray(cv2.resize(coarse, (CROP_SIDE, CROP_SIDE), interpolation=cv2.INTER_CUBIC))


def _side_by_side(patches: Sequence[Pixels], rng: np.random.Generator) -> Pixels:
    """Random patches on a grid that starts at a random place."""
    side = min(patches[0].shape[:2])
    top, left = rng.integers(side, size=2)

    def square() -> Pixels:
        patch = patches[int(rng.integers(len(patches)))]
        y, x = rng.integers(np.subtract(patch.shape[:2], side) + 1)
        return turn_or_flip(patch[y : y + side, x : x + side], int(rng.integers(8)))

    rows, columns = (range(0, start + CROP_SIDE, side) for start in (top, left))
    laid = np.vstack([np.hstack([square() for _ in columns]) for _ in rows])
    return laid[top : top + CROP_SIDE, left : left + CROP_SIDE]
