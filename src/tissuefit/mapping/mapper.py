"""Mapping one slide: find its tissue, stream it through the model, and paint the result."""

import math
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from numbers import Integral

import numpy as np

from tissuefit.common.errors import TissuefitError
from tissuefit.common.types import Bools, Floats, PathLike, Pixels, Size
from tissuefit.mapping import windows
from tissuefit.mapping.areas import AreaTally
from tissuefit.mapping.lattice import Axis, tissue_cover
from tissuefit.mapping.painting import paint
from tissuefit.mapping.tissue_map import TissueMap
from tissuefit.model.classifier import Classifier
from tissuefit.slides.pixels import resample
from tissuefit.slides.readers import open_slide
from tissuefit.slides.scale import reconcile
from tissuefit.slides.tissue import find_tissue, is_brightfield
from tissuefit.slides.view import View, check_fills_patch, overview

MAX_WINDOWS = 20_000_000
_MASK_PIXELS_PER_PATCH = 14
_MAX_MASK_PIXELS = 50_000_000
_PICTURE_SIDE = 1600
#: Stands in for an unknown scale, only to judge the size of dust and of gaps in the tissue.
_USUAL_MPP = 0.5


@dataclass(frozen=True)
class MapOptions:
    mpp: float | None = None
    force_mpp: bool = False
    vote: int | None = None


@contextmanager
def open_view(classifier: Classifier, path: PathLike, options: MapOptions) -> Iterator[View]:
    """Open a slide at the model's scale, or say why it cannot be mapped."""
    patch = classifier.extractor.recipe.patch_size
    if options.vote is not None and not (
        isinstance(options.vote, Integral) and 1 <= options.vote <= min(patch)
    ):
        raise TissuefitError(
            f"--vote {options.vote}: give a whole number from 1 to the patch size, {min(patch)}."
        )
    with open_slide(path) as slide:
        view = View(
            slide, reconcile(path, slide.mpp, options.mpp, options.force_mpp), classifier.mpp
        )
        check_fills_patch(path, view.size, patch)
        count = math.prod(view.size) // (options.vote**2 if options.vote else math.prod(patch))
        if count > MAX_WINDOWS:
            raise TissuefitError(
                f"{path}: would need {count:,} windows, and the limit is {MAX_WINDOWS:,}. "
                "Check --mpp, or use a longer --vote stride."
            )
        yield view


def map_slide(classifier: Classifier, path: PathLike, options: MapOptions) -> TissueMap:
    patch = classifier.extractor.recipe.patch_size
    with open_view(classifier, path, options) as view:
        # Mask pixels along a patch's side: fewer only where the mask would not fit in memory.
        patches = math.prod(view.size) / math.prod(patch)
        detail = min(_MASK_PIXELS_PER_PATCH, math.isqrt(int(_MAX_MASK_PIXELS / patches)))
        pixel = math.sqrt(math.prod(patch)) / detail
        size = math.ceil(view.size[0] / pixel), math.ceil(view.size[1] / pixel)
        tissue, picture = _survey(view, size, pixel * (classifier.mpp or _USUAL_MPP))

        x, y = (
            Axis.covering(length, window, options.vote or window, pixels)
            for length, window, pixels in zip(view.size, patch, size, strict=True)
        )
        slide_id = view.slide.fingerprint()
        wanted = np.array([cover > 0 for cover in tissue_cover(tissue, x, y)])
        if wanted.any():
            mask, weighted = _classify(classifier, view, tissue, x, y, wanted, detail, options)
        else:
            warnings.warn(f"{path}: no tissue was found.", stacklevel=2)
            mask, weighted = np.zeros(tissue.shape, np.uint8), np.zeros(len(classifier.classes))
    return TissueMap(
        slide=view.slide.path,
        slide_size=view.slide.size,
        mpp=view.mpp,
        classes=classifier.classes,
        mask=mask,
        weighted_pixels=weighted,
        window_px=max(patch) * view.slide.size[0] / view.size[0],
        picture=picture,
        provenance={
            "slide_id": slide_id,
            "model": classifier.describe(),
            "vote_stride": int(options.vote) if options.vote else None,
            "windows_run": int(wanted.sum()),
            "runtime": classifier.extractor.runner.name if wanted.any() else None,
        },
    )


def _survey(view: View, mask_size: Size, microns: float) -> tuple[Bools, Pixels]:
    """The tissue at the mask's size, and a picture of the slide, from one reading of it."""
    width, height = view.slide.size
    shrink = max(width, height) / _PICTURE_SIDE
    picture_size = max(round(width / shrink), 1), max(round(height / shrink), 1)
    pixels = overview(view.slide, max(mask_size, min(picture_size, view.slide.size)))
    if not is_brightfield(pixels):
        raise TissuefitError(
            f"{view.slide.path}: is mostly black, as fluorescence is. Give a brightfield scan."
        )
    return find_tissue(resample(pixels, mask_size), microns), resample(pixels, picture_size)


def _classify(
    classifier: Classifier,
    view: View,
    tissue: Bools,
    x: Axis,
    y: Axis,
    wanted: Bools,
    detail: int,
    options: MapOptions,
) -> tuple[Pixels, Floats]:
    """The mask, and each class's probability-weighted area in its pixels."""
    grid = classifier.runner().grid
    patch_rows = windows.patch_rows(classifier, view, x, y, wanted)
    if options.vote:
        rows = windows.separate(patch_rows, wanted)
    else:
        rows, x, y = windows.stitched(patch_rows, wanted), x.subdivided(grid), y.subdivided(grid)
    mask = np.zeros(tissue.shape, np.uint8)
    tally = AreaTally(tissue, detail, len(classifier.classes))
    painted = paint(rows, classifier.head, tissue, x, y, vote=bool(options.vote))
    with closing(patch_rows):
        for row, (evidence, fractions) in enumerate(painted):
            if len(evidence):
                mask[row, tissue[row]] = evidence.argmax(1) + 1
                tally.add(row, fractions)
    return mask, tally.pixels()
