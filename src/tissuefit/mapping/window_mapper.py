"""Mapping a slide with a patch classifier, a window at a time."""

from collections.abc import Iterator
from contextlib import closing
from itertools import chain
from typing import NamedTuple

import numpy as np

from tissuefit.common.types import Bools, Floats
from tissuefit.heads.linear import Head
from tissuefit.mapping import stitching
from tissuefit.mapping.blending import MaskRow, blend_windows
from tissuefit.mapping.damage import ReadableTissue
from tissuefit.mapping.grid import WindowAxis, lay_windows
from tissuefit.mapping.options import MapOptions
from tissuefit.mapping.pixel_predictions import PixelPredictions, counted_guesses
from tissuefit.mapping.suggestions import suggest_regions
from tissuefit.mapping.weighted_areas import AreaTally
from tissuefit.model.classifier import Classifier
from tissuefit.slides.survey import Survey
from tissuefit.slides.view import View


class WindowLayout(NamedTuple):
    """The windows over a slide's tissue.

    Attributes:
        detail: The number of mask pixels along a patch's side.
        wanted: Which windows (rows, columns) hold any tissue.
    """

    tissue: ReadableTissue
    detail: int
    x: WindowAxis
    y: WindowAxis
    wanted: Bools


class WindowMapper:
    """Maps the tissue of one slide with a patch classifier.

    Attributes:
        shape: The rows and columns of the mask, which spans the slide.
        smallest_structure: The width of the smallest resolved structure, in the model's pixels.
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

    def predict(self, tissue: ReadableTissue) -> PixelPredictions:
        """Classify the tissue, whose mask has this mapper's ``shape``."""
        classifier, view, options = self._classifier, self._view, self._options
        x, y, wanted = lay_windows(
            view.size, classifier.geometry.patch_size, options.vote, tissue.mask
        )
        self.windows_run = int(wanted.sum())
        layout = WindowLayout(tissue, self._detail, x, y, wanted)
        with closing(stitching.patch_rows(classifier, view, x, y, wanted)) as rows:
            return predict_pixels(rows, classifier.head, len(classifier.classes), layout, options)


def predict_pixels(
    patch_rows: Iterator[Floats],
    head: Head,
    classes: int,
    layout: WindowLayout,
    options: MapOptions,
) -> PixelPredictions:
    """Turn the rows that ``stitching.patch_rows`` gives into a mask."""
    shape = layout.tissue.mask.shape
    guesses, unfamiliar = np.zeros(shape, np.uint8), np.zeros(shape, bool)
    tally = AreaTally(shape, layout.detail, classes)
    kept = [np.zeros((0, classes), np.uint8)]
    for pixels in _mask_rows(patch_rows, head, layout, vote=bool(options.vote)):
        is_unfamiliar = pixels.ood_scores > 1
        guesses[pixels.row, pixels.columns] = pixels.probabilities.argmax(1) + 1
        unfamiliar[pixels.row, pixels.columns] = is_unfamiliar
        is_counted = options.keep_unfamiliar | ~is_unfamiliar
        fractions = pixels.fractions * is_counted[:, None]
        tally.add(pixels.row, pixels.columns, fractions, pixels.probabilities, is_unfamiliar)
        if options.probabilities:
            kept.append((255 * pixels.probabilities.clip(0, 1)).round().astype(np.uint8))
    return PixelPredictions(
        guesses,
        unfamiliar,
        counted_guesses(guesses, unfamiliar, keep_unfamiliar=options.keep_unfamiliar),
        tally.shares(),
        np.concatenate(kept) if options.probabilities else None,
        suggest_regions(tally.probabilities, tally.unfamiliar),
    )


def _mask_rows(
    patch_rows: Iterator[Floats], head: Head, layout: WindowLayout, *, vote: bool
) -> Iterator[MaskRow]:
    tissue, _, x, y, wanted = layout
    if not wanted.any():
        return iter(())
    if vote:
        return blend_windows(stitching.separate(patch_rows, wanted), head, tissue, x, y, vote=True)
    first = next(patch_rows)
    windows, grid = stitching.stitched(chain([first], patch_rows), wanted), first.shape[1]
    return blend_windows(windows, head, tissue, x.subdivided(grid), y.subdivided(grid), vote=False)
