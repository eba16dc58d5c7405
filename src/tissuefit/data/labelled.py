"""A set of labelled patches at one size and scale, from whatever was given as DATA."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

from tissuefit.common.colours import Colour
from tissuefit.common.errors import TissuefitError
from tissuefit.common.inputs import some
from tissuefit.common.types import Size
from tissuefit.data.annotated import AnnotatedSlide, read_slides
from tissuefit.data.classes import Merges, Renaming, check_distinct
from tissuefit.data.example import Example, SlidePatch, name_of
from tissuefit.data.layouts import MAGNIFICATION
from tissuefit.data.loose import read_loose
from tissuefit.data.patches import Item, check_patch_side, check_recorded_scale, typical_size
from tissuefit.data.slide_patches import cut_patches
from tissuefit.data.sources import Data, sort_sources
from tissuefit.slides.scale import StatedScale, check_stated, step_for

SLIDE_PATCH_SIDE, SLIDE_MPP = 224, 0.5
MAX_PER_CLASS = 500


class SelectionOptions(TypedDict, total=False):
    """The keyword arguments of every verb that reads labelled data.

    Attributes:
        mpp: The input's microns per pixel. Mapping a slide that has a scale needs it.
        force_mpp: Use ``mpp`` even for a slide whose file says otherwise.
        merge: Classes to join or rename, as in ``{"Tumor": ["tumour", "Tumor cells"]}``.
        ignore: Classes to leave out.
        max_per_class: The most patches that are cut from annotations for one class.
        magnification: For BreakHis, one of 40, 100, 200 and 400, or ``"all"`` to pool them.
        binary: For BreakHis, benign and malignant in place of the eight classes.
    """

    mpp: float | None
    force_mpp: bool
    merge: Merges | None
    ignore: str | Iterable[str] | None
    max_per_class: int
    magnification: int | str | None
    binary: bool


@dataclass(frozen=True)
class Selection:
    """Which labels to take, and the scale that the user states for the input."""

    scale: StatedScale = field(default_factory=StatedScale)
    merge: Merges | None = None
    ignore: str | Iterable[str] | None = None
    max_per_class: int = MAX_PER_CLASS
    magnification: int | str | None = None
    binary: bool = False
    #: Whether each class that is merged or ignored must occur, which catches a mistyped one.
    has_every_name: bool = True
    #: The classes of a model, which a merge may name even if the data lacks them.
    model_classes: Sequence[str] = ()
    #: Chooses the patches that are cut from annotations.
    seed: int = 0

    @classmethod
    def of(cls, *, mpp: float | None = None, force_mpp: bool = False, **rest: Any) -> Selection:
        return cls(StatedScale(mpp, force_mpp), **rest)


class Geometry(NamedTuple):
    """What a model sees: patches of this many pixels, at this scale if it has one."""

    patch_size: Size
    mpp: float | None


class LabelledSet(NamedTuple):
    where: str
    examples: list[Example]
    geometry: Geometry
    #: How many pixels of a loose image span one of the model's, or None if that was not stated.
    step: float | None
    #: The slides from which some of the examples were cut, with all their labels.
    slides: Sequence[AnnotatedSlide] = ()

    @property
    def class_colours(self) -> dict[str, Colour]:
        """The colours that the labels give to classes. The first slide to give one decides."""
        colours: dict[str, Colour] = {}
        for slide in self.slides:
            colours |= {name: its for name, its in slide.colours.items() if name not in colours}
        return colours

    def subset(self, rows: Iterable[int]) -> LabelledSet:
        """These examples, and the slides that they come from."""
        examples = [self.examples[row] for row in rows]
        scans = {e.source.scan for e in examples if isinstance(e.source, SlidePatch)}
        return self._replace(examples=examples, slides=[s for s in self.slides if s.scan in scans])

    def items(self) -> list[Item]:
        return [Item(example.source, self.step) for example in self.examples]


def read_labelled(
    data: Data,
    selection: Selection,
    geometry: Geometry | None = None,
    patch_side: int | None = None,
    target_mpp: float | None = None,
) -> LabelledSet:
    """At a model's ``geometry``, or else at the side and scale asked for or natural to the data."""
    if not (isinstance(selection.max_per_class, Integral) and selection.max_per_class > 0):
        raise TissuefitError(f"--max-per-class {selection.max_per_class}: give a number from 1.")
    check_stated(target_mpp, "--target-mpp")
    check_patch_side(patch_side)
    sources, rename = sort_sources(data), Renaming(selection.merge, selection.ignore)
    examples = read_loose(sources.loose, rename, selection.binary)
    examples = _at_magnification(examples, selection.magnification, sources.where)
    stated = selection.scale.mpp if examples else None
    mpp = (
        geometry.mpp
        if geometry
        else target_mpp or stated or (SLIDE_MPP if sources.slides else None)
    )
    if geometry and not stated:
        check_recorded_scale([example.source for example in examples], mpp)
    step = stated and step_for(name_of(examples[0].source), stated, mpp)
    if geometry is None:
        if examples and not patch_side:
            files = [example.source for example in examples if isinstance(example.source, Path)]
            size = typical_size(files, step or 1)
        else:
            size = (int(patch_side or SLIDE_PATCH_SIDE),) * 2
        geometry = Geometry(size, mpp and float(mpp))
        # Images of other sizes than the rest are worth a warning, unless a size was asked for.
        step = (step or 1) if patch_side else None if step == 1 else step
    slides = read_slides(sources.slides, selection.scale, mpp, rename) if sources.slides else []
    examples += cut_patches(slides, geometry.patch_size, selection.max_per_class, selection.seed)
    if selection.has_every_name:
        rename.check_all_found(sources.where, selection.model_classes)
    if not examples:
        raise TissuefitError(
            f"{sources.where}: has nothing labelled. Give each region a class (in QuPath, Set "
            "class) and export again, or ignore fewer classes."
        )
    check_distinct({example.label for example in examples}, sources.where)
    return LabelledSet(sources.where, examples, geometry, step, slides)


def magnifications(examples: Iterable[Example]) -> list[str]:
    """Those that occur, from the lowest."""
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
            f"{where}: has no image at --magnification {wanted}. It has "
            f"{', '.join(found) or 'none stated'}."
        )
    return [example for example in examples if _magnification(example) == text]


def undamaged(examples: Sequence[Example], digests: Sequence[bytes | None]) -> list[int]:
    """The rows that were read whole, which are those with a hash. Names the slides of the rest."""
    lost = [name_of(e.source) for e, digest in zip(examples, digests, strict=True) if not digest]
    if len(lost) == len(examples):
        raise TissuefitError(f"{lost[0]}: the slide is damaged. Copy or scan it again.")
    if lost:
        slides = some(sorted(set(lost)))
        warnings.warn(f"Left out {len(lost)} patches on damaged tiles of {slides}.", stacklevel=2)
    return [row for row, digest in enumerate(digests) if digest]
