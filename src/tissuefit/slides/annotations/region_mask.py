"""An image that says which parts of a slide to measure: 0 outside, and a value for each region."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np

from tissuefit.common.errors import TissuefitError
from tissuefit.common.types import Bools, Size
from tissuefit.slides.pixels import open_image

_MAX_VALUES = 64
#: If all of a mask's values are below this, they are region numbers and not grey levels.
_LEAST_SHADE = 64
#: A value with less than this share of its pixels among equal neighbours lies only along edges.
_LEAST_FLAT_SHARE = 0.1


def read_region_mask(path: Path, size: Size) -> Any:
    """Each pixel's value. A mask of one region may be smoothed, or compressed as JPEG.

    ``size`` is that of its slide.
    """
    with open_image(path) as image:
        is_lossy = "jpeg" in f"{image.format} {image.info.get('compression')}".lower()
        if len(image.getbands()) == 1:
            values = np.asarray(image)
            shades, has_shades = values[..., None], image.mode != "P"
        else:
            colours = np.asarray(image.convert("RGBA"))
            shades, has_shades = colours[..., :3] * (colours[..., 3:] > 0), True
            values = np.pad(shades, ((0, 0), (0, 0), (0, 1))).view("<u4")[..., 0]
    height, width = values.shape
    if abs(height - width * size[1] / size[0]) > max(2, 0.02 * height):
        raise TissuefitError(
            f"{path}: at {width} x {height} pixels it is not the shape of its slide, which is "
            f"{size[0]} x {size[1]}. Give a mask that spans the whole slide."
        )
    found, counts = np.unique(values, return_counts=True)
    has_shades &= bool(shades.max() >= _LEAST_SHADE)
    has_too_many = np.count_nonzero(found) > _MAX_VALUES
    if not (is_lossy or has_too_many or (has_shades and _is_smoothed(values, found, counts))):
        return values
    if not has_shades or (inside := _only_region(shades)) is None:
        raise TissuefitError(
            f"{path}: has {len(found)} values, so it is a picture, or a mask that was smoothed or "
            f"compressed as JPEG. Give a PNG with 0 outside and up to {_MAX_VALUES} values for "
            "the regions."
        )
    return inside


def _is_smoothed(values: Any, found: Any, counts: Any) -> bool:
    """Whether half of its values or more lie only along edges."""
    codes = np.searchsorted(found, values).astype(np.uint8)
    is_flat = cv2.morphologyEx(codes, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) == 0
    flat_shares = np.bincount(codes[is_flat], minlength=len(found)) / counts
    along_edges = flat_shares[found != 0] < _LEAST_FLAT_SHARE
    return len(along_edges) > 1 and along_edges.mean() >= 0.5


def _only_region(shades: Any) -> Bools | None:
    """The bright part, if away from its edges the image is one colour on black."""
    brightness = shades.max(-1)
    top = float(brightness.max())
    inside: Bools = brightness > top / 2
    for part in (inside, ~inside):
        core = shades[cv2.erode(part.view(np.uint8), np.ones((7, 7), np.uint8)) > 0]
        if not len(core):
            return None
        low, high = np.percentile(core[:: len(core) // 1_000_000 + 1], [0.5, 99.5], 0)
        if np.max(high - low if part is inside else high) > top / 8:
            return None
    return inside
