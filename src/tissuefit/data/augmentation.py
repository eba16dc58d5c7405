"""Augmentation: the BreakHis paper's geometric copies, stain jitter, and added glass."""

import io
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import cv2
import numpy as np
from PIL import Image

from tissuefit.common.types import Pixels
from tissuefit.slides.pixels import resample
from tissuefit.slides.stain import transform_optical_density

_SHIFT = 0.1


def _translated(patch: Pixels) -> Pixels:
    down, right = (round(_SHIFT * side) for side in patch.shape[:2])
    return np.pad(patch, ((down, 0), (right, 0), (0, 0)), "symmetric")[
        : len(patch), : patch.shape[1]
    ]


def _centre(share: float, patch: Pixels) -> Pixels:
    top, left = (round((1 - share) / 2 * side) for side in patch.shape[:2])
    return patch[top : len(patch) - top, left : patch.shape[1] - left]


#: Rotations, flips, a shift and central crops. The first leaves a patch as it is.
AUGMENTATIONS: tuple[Callable[[Pixels], Pixels], ...] = (
    *(partial(np.rot90, k=turns) for turns in range(4)),
    np.fliplr,
    np.flipud,
    partial(np.swapaxes, axis1=0, axis2=1),
    _translated,
    *(partial(_centre, share) for share in (0.9, 0.8, 0.7)),
)


def augment_patch(patch: Pixels, augmentation: int) -> Pixels:
    """Apply one of ``AUGMENTATIONS``. The result is resized to the patch's own size."""
    if not augmentation:
        return patch
    return resample(
        np.ascontiguousarray(AUGMENTATIONS[augmentation](patch)), (patch.shape[1], len(patch))
    )


#: Absorption of red, green and blue by haematoxylin, by eosin, and by what is neither.
_STAINS = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [-0.33, -0.08, 0.94]])
#: The standard deviations of the jitter in a stain's log strength, and in its colour.
_STRENGTH, _HUE = 0.2, 0.04
_GLASS_SHARES, _GLASS_LEVELS, _JPEG = (0.1, 0.8), (225, 252), (70, 100)


def vary_patches(patches: Iterable[Pixels], seed: int = 0) -> Iterator[Pixels]:
    """An altered copy of each patch: alternately restained and compressed, or partly glass."""
    rng = np.random.default_rng(seed)
    for index, patch in enumerate(patches):
        yield (_beside_glass if index % 2 else _restained)(np.ascontiguousarray(patch), rng)


def jitter_stain(pixels: Pixels, rng: np.random.Generator) -> Pixels:
    """Change each stain's strength and colour a little, in optical density."""
    new = rng.lognormal(0, _STRENGTH, (3, 1)) * rng.normal(_STAINS, _HUE)
    return transform_optical_density(np.linalg.solve(_STAINS, new).T, pixels)


def turn_or_flip(image: Any, way: int) -> Pixels:
    """Apply one of the eight rotations and reflections of a square. ``way`` is from 0 to 7."""
    turned = cv2.transpose(image) if way >= 4 else image
    return np.asarray(cv2.flip(turned, way % 4 - 1) if way % 4 < 3 else turned)


def blank_glass(shape: tuple[int, ...], rng: np.random.Generator) -> Pixels:
    return (rng.integers(*_GLASS_LEVELS) + rng.integers(3, size=shape)).astype(np.uint8)


def _restained(patch: Pixels, rng: np.random.Generator) -> Pixels:
    stained = jitter_stain(patch, rng)
    Image.fromarray(stained).save(file := io.BytesIO(), "JPEG", quality=int(rng.integers(*_JPEG)))
    return np.asarray(Image.open(file))


def _beside_glass(patch: Pixels, rng: np.random.Generator) -> Pixels:
    down, across = np.indices(patch.shape[:2])
    depth = np.tensordot(rng.normal(size=2), [down, across], 1)
    glass = blank_glass(patch.shape, rng)
    is_glass = depth < np.quantile(depth, rng.uniform(*_GLASS_SHARES))
    return np.where(is_glass[..., None], glass, patch)
