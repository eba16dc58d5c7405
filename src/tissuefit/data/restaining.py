"""Stain normalisation for labelled patches, measured once for each slide that they came from."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence

import numpy as np

from tissuefit.common.errors import TissuefitError
from tissuefit.common.types import Size
from tissuefit.data.example import Example, Scan, SlidePatch, name_of
from tissuefit.data.groups import group_key
from tissuefit.data.patches import Item, cuts, open_scan
from tissuefit.slides import stain
from tissuefit.slides.stain import Method, Stain
from tissuefit.slides.survey import measure_stain, survey


def slides_of(examples: Sequence[Example]) -> list[Hashable]:
    """For each example, what stands for its slide: the slide itself, or else its group."""
    return [
        e.source.scan if isinstance(e.source, SlidePatch) else e.group and group_key(e.group)
        for e in examples
    ]


def normalise(
    items: Sequence[Item],
    slides: Sequence[Hashable],
    patch: Size,
    target: Stain | Method,
    stains: Collection[str] = (),
) -> tuple[list[Item], Stain]:
    """Items that read in the target's colours. Given only a method, the target is their typical.

    An item whose slide is None is left as it is, since one patch says too little of its stain.
    """
    members = defaultdict(list)
    for item, slide in zip(items, slides, strict=True):
        members[slide].append(item)
    method = target.method if isinstance(target, Stain) else target
    measured = {
        slide: found
        for slide, its in members.items()
        if slide is not None or not isinstance(target, Stain)
        if (found := _measure(slide, its, patch, method, stains))
    }
    if not isinstance(target, Stain):
        if not measured:
            raise TissuefitError(
                f"{name_of(items[0].source)}: this and the other images have too little stain to "
                "measure. Leave out --stain."
            )
        target = stain.typical(list(measured.values()))
    changes = {
        s: stain.recolouring(found, target) for s, found in measured.items() if s is not None
    }
    return [
        item._replace(recolour=changes.get(s)) for item, s in zip(items, slides, strict=True)
    ], target


def _measure(
    slide: Hashable, items: Sequence[Item], patch: Size, method: Method, stains: Collection[str]
) -> Stain | None:
    if isinstance(slide, Scan):  # As map will measure it, and not only where it was annotated.
        with open_scan(slide) as view:
            return measure_stain(view, survey(view, patch, stains).tissue, patch, method)
    chosen = np.unique(np.linspace(0, len(items) - 1, 2 * stain.SAMPLE_PATCHES).astype(int))
    return stain.measure(
        method, (cut.patches[0] for cut in cuts([items[i] for i in chosen], patch))
    )
