"""Stain normalisation for labelled patches, measured once for each slide that they came from."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence

import numpy as np

from tissuefit.common.arguments import argument
from tissuefit.common.errors import TissuefitError
from tissuefit.common.types import Size
from tissuefit.data.example import Example, Scan, SlidePatch, name_of
from tissuefit.data.groups import group_key
from tissuefit.data.patches import ImageRequest, open_scan, read_patches
from tissuefit.slides import stain
from tissuefit.slides.stain import Stain, StainMethod
from tissuefit.slides.survey import measure_stain, survey_slide


def slide_keys(examples: Sequence[Example]) -> list[Hashable]:
    """A key for each example that is shared by those from one slide: its scan, or its group."""
    return [
        e.source.scan if isinstance(e.source, SlidePatch) else e.group and group_key(e.group)
        for e in examples
    ]


def normalise_stains(
    requests: Sequence[ImageRequest],
    slides: Sequence[Hashable],
    patch: Size,
    target: Stain | StainMethod,
    not_ink: Collection[str] = (),
) -> tuple[list[ImageRequest], Stain]:
    """Set each request to normalise its image's stain to the target.

    Args:
        slides: Each image's key from ``slide_keys``. An image whose key is None is left as it is,
            because one patch says too little about its stain.
        target: A stain, or only a method. With a method, the target is the slides' median stain.
        not_ink: The colours of pen that count as tissue.

    Returns:
        The changed requests, and the target.
    """
    by_slide = defaultdict(list)
    for request, slide in zip(requests, slides, strict=True):
        by_slide[slide].append(request)
    if isinstance(target, Stain):
        by_slide.pop(None, None)
    method = target.method if isinstance(target, Stain) else target
    measured = {
        slide: found
        for slide, of_slide in by_slide.items()
        if (found := _measure(slide, of_slide, patch, method, not_ink))
    }
    if not isinstance(target, Stain):
        if not measured:
            raise TissuefitError(
                f"{name_of(requests[0].source)}: this and the other images have too little stain "
                f"to measure. Leave out {argument('stain')}."
            )
        target = stain.median_stain(list(measured.values()))
    measured.pop(None, None)
    recolour = {slide: stain.recolouring(found, target) for slide, found in measured.items()}
    normalised = [
        request._replace(recolour=recolour.get(slide))
        for request, slide in zip(requests, slides, strict=True)
    ]
    return normalised, target


def _measure(
    slide: Hashable,
    requests: Sequence[ImageRequest],
    patch: Size,
    method: StainMethod,
    not_ink: Collection[str],
) -> Stain | None:
    if isinstance(slide, Scan):  # Measure all its tissue, as map will, and not only its labels.
        with open_scan(slide) as view:
            return measure_stain(view, survey_slide(view, patch, not_ink).tissue, patch, method)
    chosen = np.unique(np.linspace(0, len(requests) - 1, 2 * stain.SAMPLE_PATCHES).astype(int))
    return stain.measure(
        method, (cut.patches[0] for cut in read_patches([requests[i] for i in chosen], patch))
    )
