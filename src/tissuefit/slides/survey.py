"""A first look at a whole slide: where its tissue is, and how it is stained."""

import math
import warnings
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from tissuefit.common.threads import prefetch
from tissuefit.common.types import Bools, Pixels, Size
from tissuefit.slides import stain
from tissuefit.slides.glass import check_brightfield
from tissuefit.slides.pixels import resample
from tissuefit.slides.tissue import find_tissue, find_wide_spaces
from tissuefit.slides.view import View, overview

MASK_PIXELS_PER_PATCH = 14
_MAX_MASK_PIXELS = 50_000_000
#: A picture has the slide's own size, unless its longer side would be outside this range.
_PICTURE_SIDES = 256, 1600
#: Stands in for an unknown scale, only to judge the size of dust and of gaps in the tissue.
_USUAL_MPP = 0.5
#: The microns per pixel at which the membranes of fat still show.
_MEMBRANE_MICRONS = 8


class Survey(NamedTuple):
    #: The tissue mask of the whole slide, with ``detail`` pixels along a patch's side.
    tissue: Bools
    detail: int
    #: How many of the mask's pixels are under pen marks.
    ink: int
    #: A thumbnail of the slide, for display.
    picture: Pixels


def survey_slide(
    view: View, patch: Size, stains: Collection[str] = (), *, lumens: bool = False
) -> Survey:
    """Find a slide's tissue and pen marks, and make its thumbnail. The slide is read once.

    Args:
        stains: The colours that are not to be taken for ink.
        lumens: Count wide spaces in and beside the tissue as a part of it.
    """
    patch_count = math.prod(view.size) / math.prod(patch)
    detail = max(min(MASK_PIXELS_PER_PATCH, math.isqrt(int(_MAX_MASK_PIXELS / patch_count))), 1)
    mask_pixel = math.sqrt(math.prod(patch)) / detail
    size = math.ceil(view.size[0] / mask_pixel), math.ceil(view.size[1] / mask_pixel)

    width, height = view.slide.size
    shrink = max(width, height) / float(np.clip(max(width, height), *_PICTURE_SIDES))
    picture_size = max(round(width / shrink), 1), max(round(height / shrink), 1)
    microns = mask_pixel * (view.model_mpp or _USUAL_MPP)
    # A coarse model's mask would not show the membranes of fat, so tissue is sought more finely.
    max_finer = min(mask_pixel, math.sqrt(_MAX_MASK_PIXELS / math.prod(size)))
    finer = max(int(min(microns / _MEMBRANE_MICRONS, max_finer)), 1)
    fine_size = size[0] * finer, size[1] * finer
    pixels = overview(view.slide, max(fine_size, min(picture_size, view.slide.size)))
    check_brightfield(view.slide.source, pixels)
    small = resample(pixels, fine_size)
    tissue, ink = find_tissue(small, microns / finer, stains)
    if lumens:
        tissue |= find_wide_spaces(small, tissue, microns / finer)
    if finer > 1:
        tissue = resample(tissue * np.uint8(255), size) > 127
    ink_pixels = int(np.count_nonzero(ink)) // finer**2
    return Survey(tissue, detail, ink_pixels, resample(pixels, picture_size))


def measure_stain(
    view: View, tissue: Bools, patch: Size, method: stain.StainMethod
) -> stain.Stain | None:
    """Measure a slide's stain from patches spread over its tissue, at the model's scale."""
    spots = np.flatnonzero(tissue)
    chosen = np.random.default_rng(0).choice(spots, min(stain.SAMPLE_PATCHES, len(spots)), False)
    centres = (np.column_stack(np.unravel_index(np.sort(chosen), tissue.shape))[:, ::-1] + 0.5) * (
        np.divide(view.size, tissue.shape[::-1])
    )
    corners = (centres - np.divide(patch, 2)).clip(0).astype(int).tolist()
    found = stain.measure(method, prefetch(lambda xy: view.read(xy[0], xy[1], patch), corners))
    if found is None and corners:
        warnings.warn(
            f"{view.slide.source}: has too little stain to measure, so it was not normalised.",
            stacklevel=2,
        )
    return found
