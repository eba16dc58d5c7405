"""Reading labelled data of any kind as a set of patches at one size and scale."""

import warnings
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import NamedTuple

from tissuefit.common.arguments import argument
from tissuefit.common.colours import Colour
from tissuefit.common.errors import TissuefitError
from tissuefit.common.types import Size
from tissuefit.common.wording import short_list
from tissuefit.data.annotated import AnnotatedSlide, read_masked_images, read_slides
from tissuefit.data.classes import ClassRenaming, Merges, check_distinct
from tissuefit.data.example import Example, SlidePatch, name_of
from tissuefit.data.labelled_images import AnyLabelledData
from tissuefit.data.patch_folders import read_patch_examples
from tissuefit.data.patch_sampling import cut_patches
from tissuefit.data.patches import (
    ImageRequest,
    check_patch_side,
    check_recorded_scale,
    typical_size,
)
from tissuefit.data.public_sets import MAGNIFICATION
from tissuefit.data.sources import sort_sources
from tissuefit.slides.scale import StatedScale, check_mpp, downsample_for

SLIDE_PATCH_SIDE, SLIDE_MPP = 224, 0.5
MAX_PER_CLASS = 500


@dataclass(frozen=True)
class LabelSelection:
    """Which labels to take from the data. ``tissuefit.fit`` describes the first six fields.

    Attributes:
        seed: Chooses the patches that are cut from annotations.
        has_every_name: Whether each class that is merged or ignored must occur in the data. This
            catches a mistyped name.
        model_classes: The classes of a model, which a merge may name even if the data lacks them.
        spellings: The classes of a model, whose spelling the labels take.
    """

    scale: StatedScale = field(default_factory=StatedScale)
    merge: Merges | None = None
    ignore: str | Iterable[str] | None = None
    max_per_class: int = MAX_PER_CLASS
    magnification: int | str | None = None
    binary: bool = False
    seed: int = 0
    has_every_name: bool = True
    model_classes: Sequence[str] = ()
    spellings: Sequence[str] = ()

    def __post_init__(self) -> None:
        if not (isinstance(self.max_per_class, Integral) and self.max_per_class > 0):
            raise TissuefitError(
                f"{argument('max_per_class', self.max_per_class)}: give a number from 1."
            )


class PatchGeometry(NamedTuple):
    """What a model sees: patches of this many pixels, at this scale if it has one."""

    patch_size: Size
    mpp: float | None


class LabelledSet(NamedTuple):
    """Labelled patches at one size and scale. ``where`` names their source in messages."""

    where: str
    examples: list[Example]
    geometry: PatchGeometry
    #: How many pixels of a given patch span one of the model's, or None if that was not stated.
    downsample: float | None
    #: The slides from which some of the examples were cut, with all their labels.
    slides: Sequence[AnnotatedSlide] = ()
    #: The classes that were left out on request.
    ignored: Collection[str] = ()

    @property
    def class_colours(self) -> dict[str, Colour]:
        """The colours that the labels give to classes. The first slide to give one decides."""
        colours: dict[str, Colour] = {}
        for slide in self.slides:
            colours |= {
                name: colour for name, colour in slide.colours.items() if name not in colours
            }
        return colours

    def subset(self, rows: Iterable[int]) -> LabelledSet:
        """These examples, and the slides that they come from."""
        examples = [self.examples[row] for row in rows]
        scans = {e.source.scan for e in examples if isinstance(e.source, SlidePatch)}
        return self._replace(examples=examples, slides=[s for s in self.slides if s.scan in scans])

    def requests(self) -> list[ImageRequest]:
        return [ImageRequest(example.source, self.downsample) for example in self.examples]


def read_labelled(
    data: AnyLabelledData,
    selection: LabelSelection,
    geometry: PatchGeometry | None = None,
    patch_side: int | None = None,
    target_mpp: float | None = None,
) -> LabelledSet:
    """Read any kind of labelled data as patches.

    Args:
        geometry: The patch size and scale of an existing model. Without it, they are ``patch_side``
            and ``target_mpp``, or else they are taken from the data.
    """
    check_mpp(target_mpp, "target_mpp")
    check_patch_side(patch_side)
    sources = sort_sources(data)
    rename = ClassRenaming(selection.merge, selection.ignore, selection.spellings)
    examples = read_patch_examples(sources.patch_sources, rename, selection.binary)
    examples = _at_magnification(examples, selection.magnification, sources.where)

    patches_mpp = selection.scale.mpp if examples else None
    if geometry:
        model_mpp = geometry.mpp
        if not patches_mpp:
            check_recorded_scale([example.source for example in examples], model_mpp)
    else:
        has_slides = sources.slides or sources.masked_images
        model_mpp = target_mpp or patches_mpp or (SLIDE_MPP if has_slides else None)
    downsample = patches_mpp and downsample_for(name_of(examples[0].source), patches_mpp, model_mpp)
    if geometry is None:
        size = _patch_size(examples, patch_side, downsample or 1)
        geometry = PatchGeometry(size, model_mpp and float(model_mpp))
        # With no downsample, images of another size get a warning. A stated size needs none.
        if patch_side:
            downsample = downsample or 1
        elif downsample == 1:
            downsample = None

    slides = []
    if sources.slides:
        slides = read_slides(sources.slides, selection.scale, model_mpp, rename)
    elif sources.masked_images:
        slides = read_masked_images(sources.masked_images, selection.scale, model_mpp, rename)
    examples += cut_patches(slides, geometry.patch_size, selection.max_per_class, selection.seed)

    if selection.has_every_name:
        rename.check_all_found(sources.where, selection.model_classes)
    if not examples:
        raise TissuefitError(
            f"{sources.where}: has nothing labelled. Give each region a class (in QuPath, Set "
            "class) and export again, or ignore fewer classes."
        )
    check_distinct({example.label for example in examples}, sources.where)
    return LabelledSet(sources.where, examples, geometry, downsample, slides, rename.ignored)


def _patch_size(examples: Sequence[Example], side: int | None, downsample: float) -> Size:
    """The side that was asked for, or else the typical size of the given patches."""
    if side or not examples:
        side = int(side or SLIDE_PATCH_SIDE)
        return side, side
    images = [e.source for e in examples if not isinstance(e.source, SlidePatch)]
    return typical_size(images, downsample)


def magnifications(examples: Iterable[Example]) -> list[str]:
    """The BreakHis magnifications that occur, from the lowest."""
    found = {_magnification(example) for example in examples} - {""}
    return sorted(found, key=lambda text: (len(text), text))


def _magnification(example: Example) -> str:
    return dict(example.columns).get(MAGNIFICATION, "").lower().strip("x")


def _at_magnification(
    examples: list[Example], wanted: int | str | None, where: str
) -> list[Example]:
    if wanted is None or (text := str(wanted).lower().strip("x")) == "all":
        return examples
    if text not in (found := magnifications(examples)):
        raise TissuefitError(
            f"{where}: has no image at {argument('magnification', wanted)}. It has "
            f"{', '.join(found) or 'none stated'}."
        )
    return [example for example in examples if _magnification(example) == text]


def undamaged_rows(examples: Sequence[Example], digests: Sequence[bytes | None]) -> list[int]:
    """The rows whose pixels were read whole, which are those with a digest. Warns of the rest."""
    damaged = [name_of(e.source) for e, digest in zip(examples, digests, strict=True) if not digest]
    if len(damaged) == len(examples):
        raise TissuefitError(f"{damaged[0]}: the slide is damaged. Copy or scan it again.")
    if damaged:
        slides = short_list(sorted(set(damaged)))
        warnings.warn(
            f"Left out {len(damaged)} patches on damaged tiles of {slides}.", stacklevel=2
        )
    return [row for row, digest in enumerate(digests) if digest]
