"""From the scores of a slide's patches to its mask."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import chain
from typing import NamedTuple

import numpy as np

from tissuefit.common.types import Bools, Floats, Pixels, Size
from tissuefit.heads.linear import Head
from tissuefit.mapping import windows
from tissuefit.mapping.areas import AreaTally, BlockShares
from tissuefit.mapping.lattice import Axis, lay_windows
from tissuefit.mapping.options import MapOptions
from tissuefit.mapping.painting import PaintedRow, paint
from tissuefit.mapping.suggestions import Suggestion, suggest
from tissuefit.model.classifier import Classifier
from tissuefit.slides.raster import Window
from tissuefit.slides.slide import Box, Slide
from tissuefit.slides.survey import Survey
from tissuefit.slides.view import View


class Layout(NamedTuple):
    """Where the tissue is, at ``detail`` pixels to a patch's side, and the patches over it."""

    tissue: Bools
    detail: int
    x: Axis
    y: Axis
    wanted: Bools


class Painted(NamedTuple):
    #: The top class of each pixel, from 1, or 0 off the tissue.
    guesses: Pixels
    unfamiliar: Bools
    #: The guesses that count. It is ``guesses`` itself if all do.
    counted: Pixels
    #: How the tissue that counts divides among the classes, for weighted areas.
    shares: BlockShares
    #: If they were asked for, (tissue pixels, C) in the mask's order, of 255.
    probabilities: Pixels | None
    suggestions: list[Suggestion]
    #: The space inside the tissue that is in no class. Only a dense head finds it.
    empty: Bools | None = None


def damage_mask(damaged: Iterable[Box], slide_size: Size, shape: tuple[int, ...]) -> Bools:
    """Which pixels of a mask that spans a slide lie on these tiles."""
    mask = np.zeros(shape, bool)
    for window in _windows_of(damaged, slide_size, shape):
        mask[window] = True
    return mask


def erase_damage(tissue: Bools, slide: Slide) -> None:
    """Take the slide's tiles that were found damaged so far out of a mask that spans it."""
    for window in _windows_of(slide.damaged.copy(), slide.size, tissue.shape):
        tissue[window] = False


def _windows_of(boxes: Iterable[Box], slide_size: Size, shape: tuple[int, ...]) -> Iterator[Window]:
    scale = np.tile(np.divide(shape[::-1], slide_size), 2)
    for box in boxes:
        left, top, right, bottom = np.multiply(box, scale).round().clip(0).astype(int)
        yield slice(top, bottom), slice(left, right)


class WindowPainter:
    """Paints the tissue of one slide with a patch classifier.

    Attributes:
        shape: The rows and columns of the mask, which spans the slide.
        smallest_structure: The width of the smallest that it resolves, in the model's pixels.
        windows_run: How many patches went through the encoder.
    """

    def __init__(
        self, classifier: Classifier, view: View, options: MapOptions, survey: Survey
    ) -> None:
        self._classifier, self._view, self._options = classifier, view, options
        self._detail, self.shape = survey.detail, survey.tissue.shape
        self.smallest_structure: float = max(classifier.geometry.patch_size)
        self.windows_run = 0

    @property
    def runtime(self) -> str:
        return self._classifier.runner().name

    def paint(self, tissue: Bools) -> Painted:
        """``tissue`` has this painter's shape. Damaged tiles are taken out of it."""
        classifier, view, options = self._classifier, self._view, self._options
        x, y, wanted = lay_windows(view.size, classifier.geometry.patch_size, options.vote, tissue)
        self.windows_run = int(wanted.sum())

        def undamaged() -> Iterator[Floats]:
            # Reading runs ahead of painting, so a damaged tile is known before it is painted.
            for row in rows:
                erase_damage(tissue, view.slide)
                yield row

        with closing(windows.patch_rows(classifier, view, x, y, wanted)) as rows:
            layout = Layout(tissue, self._detail, x, y, wanted)
            return paint_mask(
                undamaged(), classifier.head, len(classifier.classes), layout, options
            )


def paint_mask(
    patch_rows: Iterator[Floats], head: Head, classes: int, layout: Layout, options: MapOptions
) -> Painted:
    """``patch_rows`` are as ``windows.patch_rows`` gives them."""
    tissue = layout.tissue
    guesses, unfamiliar = np.zeros(tissue.shape, np.uint8), np.zeros(tissue.shape, bool)
    tally, kept = AreaTally(tissue, layout.detail, classes), [np.zeros((0, classes), np.uint8)]
    rows = _rows(patch_rows, head, classes, layout, vote=bool(options.vote))
    for row, (evidence, fractions, unfamiliarity) in enumerate(rows):
        if len(evidence):
            guesses[row, tissue[row]] = evidence.argmax(1) + 1
            unfamiliar[row, tissue[row]] = strange = unfamiliarity > 1
            if not options.keep_unfamiliar:
                fractions[strange] = 0
            tally.add(row, fractions, np.column_stack([evidence, strange]))
            if options.probabilities:
                kept.append((255 * evidence.clip(0, 1)).round().astype(np.uint8))
    counted = guesses if options.keep_unfamiliar or not unfamiliar.any() else guesses * ~unfamiliar
    return Painted(
        guesses,
        unfamiliar,
        counted,
        tally.shares(),
        np.concatenate(kept) if options.probabilities else None,
        suggest(tally.evidence[..., :-1], tally.evidence[..., -1]),
    )


def _rows(
    patch_rows: Iterator[Floats], head: Head, classes: int, layout: Layout, *, vote: bool
) -> Iterator[PaintedRow]:
    tissue, _, x, y, wanted = layout
    if not wanted.any():
        return iter(())
    first = next(patch_rows)
    patch_rows, grid = chain([first], patch_rows), first.shape[1]
    if vote:
        return paint(windows.separate(patch_rows, wanted), head, classes, tissue, x, y, vote=True)
    x, y = x.subdivided(grid), y.subdivided(grid)
    return paint(windows.stitched(patch_rows, wanted), head, classes, tissue, x, y, vote=False)
