"""Slides with the areas of their classes, from drawn outlines or from masks."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely

from tissuefit.common.colours import Colour
from tissuefit.common.errors import TissuefitError
from tissuefit.common.inputs import existing, some
from tissuefit.common.progress import progress
from tissuefit.common.threads import prefetch
from tissuefit.common.types import Size
from tissuefit.data.classes import Renaming, check_count
from tissuefit.data.example import Example, Scan, SlidePatch
from tissuefit.data.groups import group_key
from tissuefit.data.mask_files import is_mask
from tissuefit.data.masks import MaskReader
from tissuefit.data.slide_list import Listed
from tissuefit.data.table import column_name
from tissuefit.slides.annotations.files import read_annotations, untrained
from tissuefit.slides.annotations.layers import Layers, settle
from tissuefit.slides.annotations.shapes import Area, Shape, areas_of, is_ignored
from tissuefit.slides.glass import check_brightfield
from tissuefit.slides.readers import open_slide, stem_of
from tissuefit.slides.scale import StatedScale
from tissuefit.slides.view import View

#: Of a class's area. Less than this is the sliver between two outlines that were meant to meet.
_SLIVER = 0.001


class AnnotatedSlide(NamedTuple):
    """A slide and its labels.

    Attributes:
        size: The slide's width and height in the model's pixels.
        areas: Each class's area in the model's pixels. No two overlap.
        colours: The colours that the annotations or the legend give to classes.
        group: Its patient, or else a name for the slide itself.
        columns: The other cells of its row in a table.
    """

    scan: Scan
    size: Size
    areas: dict[str, Area]
    colours: dict[str, Colour]
    group: str
    has_patient: bool
    columns: tuple[tuple[str, str], ...]

    def example(self, label: str, left: int, top: int, size: Size) -> Example:
        """A labelled box on this slide."""
        box = SlidePatch(self.scan, left, top, size)
        return Example(box, label, self.group, self.columns, not self.has_patient)


class _Drawing(NamedTuple):
    """A slide's shapes in its own pixels, of which ``steps`` span one of the model's."""

    listed: Listed
    scan: Scan
    size: Size
    steps: tuple[float, float]
    shapes: list[Shape]


def read_slides(
    slides: Sequence[Listed], stated: StatedScale, model_mpp: float | None, rename: Renaming
) -> list[AnnotatedSlide]:
    """The slides that have any label. Warns of the shapes that were left unused."""
    files = [file for slide in slides for file in slide.annotations or ()]
    masks = MaskReader([existing(file) for file in files if is_mask(file)], rename)
    unused: dict[str, Counter[str]] = defaultdict(Counter)
    annotated = []
    drawings = (_read(slide, stated, model_mpp, rename, masks, unused) for slide in slides)
    with progress("Reading annotations", len(slides)) as advance:
        for group, (drawing, layers) in zip(
            _groups(slides), prefetch(_with_layers, drawings), strict=True
        ):
            _warn_of_conflicts(layers, drawing.listed.path)
            annotated.append(_annotated(drawing, layers.classes, group))
            advance(1)
    masks.check_any_labelled()
    for kind, counts in unused.items():
        warnings.warn(f"Left out {counts.total():,} {kind}, in {some(list(counts))}.", stacklevel=2)
    check_count({name for slide in annotated for name in slide.areas}, str(slides[0].path.parent))
    return _with_one_group_for_each_scan([slide for slide in annotated if slide.areas])


def _with_one_group_for_each_scan(slides: Sequence[AnnotatedSlide]) -> list[AnnotatedSlide]:
    """Copies of a scan share a group, so that one is never tested by a fold that learnt another."""
    firsts: dict[str, AnnotatedSlide] = {}
    for slide in sorted(slides, key=lambda slide: not slide.has_patient):
        first = firsts.setdefault(slide.scan.fingerprint, slide)
        if slide.has_patient and group_key(slide.group) != group_key(first.group):
            raise TissuefitError(
                f"{slide.scan.path}: is the same scan as {first.scan.path}, but they are given to "
                f"the patients {slide.group!r} and {first.group!r}. Correct the table."
            )
    return [
        slide._replace(group=first.group, has_patient=first.has_patient)
        for slide in slides
        for first in [firsts[slide.scan.fingerprint]]
    ]


def _read(
    listed: Listed,
    stated: StatedScale,
    model_mpp: float | None,
    rename: Renaming,
    masks: MaskReader,
    unused: dict[str, Counter[str]],
) -> _Drawing:
    files, shapes = listed.annotations or (), []
    with open_slide(listed.path) as slide:
        view = View(slide, stated.of(slide.path, slide.mpp), model_mpp)
        for file in map(existing, files):
            if is_mask(file):
                shapes += masks.shapes(file, listed, slide.size)
                continue
            annotations = read_annotations(file)
            placed = annotations.on(slide)
            outside = Counter({"shapes outside their slide": sum(s.area.is_empty for s in placed)})
            for kind, count in (annotations.unused + untrained(placed) + outside).items():
                unused[kind][file.name] += count
            shapes += [_renamed(shape, rename, file) for shape in placed if not shape.area.is_empty]
        _check_brightfield(view, shapes)
        scan = Scan(slide.path, view.mpp, model_mpp, slide.fingerprint())
    return _Drawing(listed, scan, view.size, view.steps, shapes)


def _with_layers(drawing: _Drawing) -> tuple[_Drawing, Layers]:
    files = drawing.listed.annotations or ()
    if len(files) == 1 and is_mask(files[0]):  # The classes of one mask cannot overlap.
        return drawing, Layers({str(shape.label): shape.area for shape in drawing.shapes}, {})
    return drawing, settle(drawing.shapes)


def _annotated(drawing: _Drawing, areas: dict[str, Area], group: str) -> AnnotatedSlide:
    listed, scan, size, steps, shapes = drawing
    return AnnotatedSlide(
        scan,
        size,
        {name: shapely.transform(area, lambda xy: xy / steps) for name, area in areas.items()},
        {s.label: s.colour for s in reversed(shapes) if s.colour and s.label and s.label in areas},
        group,
        bool(listed.patient),
        tuple((column_name(title), cell) for title, cell in listed.columns),
    )


def _warn_of_conflicts(layers: Layers, slide: Path) -> None:
    for pair, lost in layers.conflicts.items():
        if lost > _SLIVER * min(layers.classes[name].area for name in pair):
            warnings.warn(
                f"{slide}: {lost:,.0f} pixels are marked both {pair[0]!r} and {pair[1]!r}, "
                "with neither inside the other, and were left out.",
                stacklevel=2,
            )


def _renamed(shape: Shape, rename: Renaming, file: Path) -> Shape:
    if shape.label is None:
        return shape
    label = rename(shape.label, file)
    # An ignored shape stays, so that it still cuts a hole in the one around it.
    return shape._replace(label=label or shape.label + "*" * (not is_ignored(shape.label)))


def _check_brightfield(view: View, shapes: Sequence[Shape]) -> None:
    """From a few spots over the slide and in its shapes, as it may be slow to see whole."""
    spots = list(product(*(np.linspace(0, side, 6)[1:-1] for side in view.size)))
    inside = shapely.point_on_surface(areas_of(shapes[:: len(shapes) // len(spots) + 1]))
    spots += (shapely.get_coordinates(inside) / view.steps).tolist()
    corners = np.clip(spots, 0, np.subtract(view.size, 1)).astype(int).tolist()
    check_brightfield(view.slide.path, np.vstack([view.read(x, y, (16, 16)) for x, y in corners]))


def _groups(slides: Sequence[Listed]) -> list[str]:
    """Its patient, or else its name, with its folder and suffix where two share one."""
    keys = [group_key(stem_of(slide.path)) for slide in slides]
    uses = Counter(keys)
    return [
        slide.patient or (stem_of(slide.path) if uses[key] == 1 else str(slide.path))
        for slide, key in zip(slides, keys, strict=True)
    ]
