"""Reading slides with the areas of their classes, from drawn outlines or from masks."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import product
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import shapely

from tissuefit.common.colours import Colour
from tissuefit.common.errors import TissuefitError
from tissuefit.common.inputs import existing_path
from tissuefit.common.progress import progress
from tissuefit.common.threads import prefetch
from tissuefit.common.types import Size
from tissuefit.common.wording import short_list
from tissuefit.data.classes import ClassRenaming, check_count
from tissuefit.data.example import Example, Scan, SlidePatch
from tissuefit.data.groups import group_key
from tissuefit.data.labelled_images import MaskedImage, MaskedImages
from tissuefit.data.mask_files import is_mask
from tissuefit.data.masks import MaskReader
from tissuefit.data.slide_list import ListedSlide
from tissuefit.data.table import column_name
from tissuefit.slides.annotations.files import count_unused_shapes, read_annotations
from tissuefit.slides.annotations.layers import Layers, resolve_overlaps
from tissuefit.slides.annotations.mask_image import MaskImage, as_mask_image, read_mask_image
from tissuefit.slides.annotations.shapes import Area, Shape, areas_of, is_ignored
from tissuefit.slides.glass import check_brightfield
from tissuefit.slides.readers import open_slide, stem_of
from tissuefit.slides.scale import StatedScale
from tissuefit.slides.slide import Slide
from tissuefit.slides.source import SlideSource
from tissuefit.slides.view import View

#: An overlap under this share of a class's area is a sliver between outlines that should meet.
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


class _SlideShapes(NamedTuple):
    """A slide's labels as they were drawn, in its full-resolution pixels.

    Attributes:
        size: The slide's width and height in the model's pixels.
        pixel_size: The width and height of one of the model's pixels, in the slide's.
        is_one_mask: Whether the shapes come from a single mask, whose classes cannot overlap.
    """

    scan: Scan
    size: Size
    pixel_size: tuple[float, float]
    shapes: list[Shape]
    is_one_mask: bool
    patient: str | None
    columns: tuple[tuple[str, str], ...] = ()

    @classmethod
    def of(cls, view: View, shapes: list[Shape], is_one_mask: bool, patient: str | None) -> Self:
        _check_brightfield(view, shapes)
        scan = Scan(view.slide.source, view.mpp, view.model_mpp, view.slide.fingerprint())
        return cls(scan, view.size, view.pixel_size, shapes, is_one_mask, patient)


def read_slides(
    slides: Sequence[ListedSlide],
    stated: StatedScale,
    model_mpp: float | None,
    rename: ClassRenaming,
) -> list[AnnotatedSlide]:
    """Read slides with their annotation and mask files. Warns of shapes that cannot train."""
    files = [file for slide in slides for file in slide.annotations or ()]
    mask_files = [existing_path(file) for file in files if is_mask(file)]
    masks = MaskReader(lambda: map(read_mask_image, mask_files), rename)
    unused: dict[str, Counter[str]] = defaultdict(Counter)

    def read(listed: ListedSlide) -> _SlideShapes:
        files, shapes = [existing_path(file) for file in listed.annotations or ()], []
        with open_slide(listed.path) as slide:
            view = View(slide, stated.of(slide.source, slide.mpp), model_mpp)
            for file in files:
                if is_mask(file):
                    shapes += masks.shapes_of_file(file, listed, slide)
                else:
                    shapes += _read_outlines(file, slide, rename, unused)
            is_one_mask = len(files) == 1 and is_mask(files[0])
            found = _SlideShapes.of(view, shapes, is_one_mask, listed.patient)
        return found._replace(columns=tuple((column_name(t), cell) for t, cell in listed.columns))

    annotated = _annotate_all(map(read, slides), [slide.path for slide in slides])
    masks.check_any_labelled()
    for kind, counts in unused.items():
        warnings.warn(
            f"Left out {counts.total():,} {kind}, in {short_list(list(counts))}.", stacklevel=2
        )
    check_count({name for slide in annotated for name in slide.areas}, str(slides[0].path.parent))
    return annotated


def read_masked_images(
    data: MaskedImages, stated: StatedScale, model_mpp: float | None, rename: ClassRenaming
) -> list[AnnotatedSlide]:
    """Read images whose masks were passed as a Python argument."""
    images, legend = data

    def mask_of(image: MaskedImage) -> MaskImage:
        return as_mask_image(image.mask, f"The mask of {image.source}")

    masks = MaskReader(lambda: map(mask_of, images), rename)
    if legend is None:
        raise TissuefitError(
            f"`masks` needs `classes`, to say what their values mean. {masks.describe_values()} "
            "Pass a dict such as classes={1: 'Tumor', 2: 'Stroma'}. Other values are unlabelled."
        )

    def read(image: MaskedImage) -> _SlideShapes:
        with open_slide(image.source) as slide:
            view = View(slide, stated.of(slide.source, slide.mpp), model_mpp)
            shapes = masks.shapes(mask_of(image), f"The mask of {image.source}", legend, slide)
            return _SlideShapes.of(view, shapes, True, image.group)

    annotated = _annotate_all(map(read, images), [image.source for image in images])
    masks.check_any_labelled()
    return annotated


def _read_outlines(
    file: Path, slide: Slide, rename: ClassRenaming, unused: dict[str, Counter[str]]
) -> list[Shape]:
    """A file's shapes on its slide. Those that cannot train are counted in ``unused``, by kind."""
    annotations = read_annotations(file)
    placed = annotations.on(slide)
    outside = Counter({"shapes outside their slide": sum(s.area.is_empty for s in placed)})
    for kind, count in (annotations.unused + count_unused_shapes(placed) + outside).items():
        unused[kind][file.name] += count
    return [_renamed(shape, rename, file) for shape in placed if not shape.area.is_empty]


def _annotate_all(
    drawn: Iterable[_SlideShapes], sources: Sequence[SlideSource]
) -> list[AnnotatedSlide]:
    """The slides that have any label, with overlaps resolved and with their groups."""
    annotated = []
    with progress("Reading annotations", len(sources)) as advance:
        resolved = prefetch(_with_layers, drawn)
        for name, (shapes, layers) in zip(_distinct_names(sources), resolved, strict=True):
            _warn_of_conflicts(layers, shapes.scan.source)
            if layers.classes:
                annotated.append(_at_model_scale(shapes, layers.classes, name))
            advance(1)
    return _with_one_group_for_each_scan(annotated)


def _with_layers(drawn: _SlideShapes) -> tuple[_SlideShapes, Layers]:
    if drawn.is_one_mask:
        return drawn, Layers({str(shape.label): shape.area for shape in drawn.shapes}, {})
    return drawn, resolve_overlaps(drawn.shapes)


def _at_model_scale(drawn: _SlideShapes, areas: dict[str, Area], name: str) -> AnnotatedSlide:
    colours: dict[str, Colour] = {}
    for shape in drawn.shapes:
        if shape.colour and shape.label in areas:
            colours.setdefault(shape.label, shape.colour)
    return AnnotatedSlide(
        drawn.scan,
        drawn.size,
        {n: shapely.transform(area, lambda xy: xy / drawn.pixel_size) for n, area in areas.items()},
        colours,
        group=drawn.patient or name,
        has_patient=bool(drawn.patient),
        columns=drawn.columns,
    )


def _with_one_group_for_each_scan(slides: Sequence[AnnotatedSlide]) -> list[AnnotatedSlide]:
    """Give copies of a scan one group, so that no fold trains on one copy and tests another."""
    originals: dict[str, AnnotatedSlide] = {}
    for slide in sorted(slides, key=lambda slide: not slide.has_patient):
        original = originals.setdefault(slide.scan.fingerprint, slide)
        if slide.has_patient and group_key(slide.group) != group_key(original.group):
            raise TissuefitError(
                f"{slide.scan.source}: is the same scan as {original.scan.source}, but they are "
                f"given to the patients {slide.group!r} and {original.group!r}. Give both to one "
                "patient."
            )
    grouped = []
    for slide in slides:
        original = originals[slide.scan.fingerprint]
        grouped.append(slide._replace(group=original.group, has_patient=original.has_patient))
    return grouped


def _distinct_names(sources: Sequence[SlideSource]) -> list[str]:
    """Each slide's name without its suffix, or its whole path if another slide shares that."""
    stems = [stem_of(Path(source.name)) for source in sources]
    uses = Counter(map(group_key, stems))
    return [
        stem if uses[group_key(stem)] == 1 else str(source)
        for stem, source in zip(stems, sources, strict=True)
    ]


def _warn_of_conflicts(layers: Layers, slide: SlideSource) -> None:
    for pair, lost_area in layers.conflicts.items():
        if lost_area > _SLIVER * min(layers.classes[name].area for name in pair):
            warnings.warn(
                f"{slide}: {lost_area:,.0f} pixels are marked both {pair[0]!r} and {pair[1]!r}, "
                "with neither inside the other, and were left out.",
                stacklevel=2,
            )


def _renamed(shape: Shape, rename: ClassRenaming, file: Path) -> Shape:
    if shape.label is None:
        return shape
    label = rename(shape.label, file)
    # An ignored shape stays, so that it still cuts a hole in the one around it.
    return shape._replace(label=label or shape.label + "*" * (not is_ignored(shape.label)))


def _check_brightfield(view: View, shapes: Sequence[Shape]) -> None:
    """Check that a slide is brightfield, from a few points over it and inside its shapes.

    Reading the whole slide could be slow.
    """
    spots = list(product(*(np.linspace(0, side, 6)[1:-1] for side in view.size)))
    inside = shapely.point_on_surface(areas_of(shapes[:: len(shapes) // len(spots) + 1]))
    spots += (shapely.get_coordinates(inside) / view.pixel_size).tolist()
    corners = np.clip(spots, 0, np.subtract(view.size, 1)).astype(int).tolist()
    check_brightfield(view.slide.source, np.vstack([view.read(x, y, (16, 16)) for x, y in corners]))
