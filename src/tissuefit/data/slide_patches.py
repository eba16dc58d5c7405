"""Labelled patches of annotated slides, for the classifiers that give a patch one class."""

from collections.abc import Sequence

import numpy as np
import shapely

from tissuefit.common.errors import TissuefitError
from tissuefit.common.types import Size
from tissuefit.data.annotated import AnnotatedSlide
from tissuefit.data.example import Example, SlidePatch
from tissuefit.data.label_raster import UNLABELLED, LabelRaster
from tissuefit.data.sampling import ENOUGH, Spot, sample

#: The side of the small image in which a patch's classes are counted.
_COUNTED_SIDE = 32


def cut_patches(
    slides: Sequence[AnnotatedSlide], patch: Size, limit: int, seed: int
) -> list[Example]:
    """Up to ``limit`` patches of each class, in slide order.

    A patch around a small region also shows its surroundings. If those are mostly of another
    class, the patch is used only where its own class is short of patches.
    """
    classes = sorted({name for slide in slides for name in slide.areas})
    rasters = [LabelRaster(slide.areas, classes) for slide in slides]

    def purity(spot: Spot, label: int) -> float:
        if spot.size == patch:
            return 1
        slide = slides[spot.slide]
        left, top = SlidePatch(slide.scan, *spot[1:]).corner_of_patch(patch, slide.size)
        box = left, top, left + patch[0], top + patch[1]
        labels = rasters[spot.slide].draw(box, (_COUNTED_SIDE, _COUNTED_SIDE))
        return float(np.sum(labels == label) / max(np.sum(labels != UNLABELLED), 1))

    chosen = []
    for label, name in enumerate(classes):
        areas = [slide.areas.get(name, shapely.Polygon()) for slide in slides]
        spots = sample(areas, patch, limit, seed)
        if not spots:
            path = next(slide.scan.path for slide in slides if name in slide.areas)
            raise TissuefitError(
                f"{path}: no region of {name!r} is left once overlaps are taken out. Draw it apart "
                f'from the other classes, or pass --ignore "{name}".'
            )
        purities = np.array([purity(spot, label) for spot in spots])
        count = max(np.count_nonzero(purities > 0.5), ENOUGH)
        chosen += [(spots[row], name) for row in np.argsort(-purities, kind="stable")[:count]]
    chosen.sort(key=lambda item: (item[0].slide, item[0].top, item[0].left))
    return [slides[spot.slide].example(name, *spot[1:]) for spot, name in chosen]
