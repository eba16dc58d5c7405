"""A head's prediction for the part of a slide that is in view.

This repeats the arithmetic of ``mapping.stitching`` and ``mapping.blending``. They stream a whole
slide by rows, whereas this holds the whole view in memory, which is ten times quicker. A test
checks that the two agree.
"""

from typing import NamedTuple

import cv2
import numpy as np

from tissuefit.common.types import Bools, Floats, Pixels
from tissuefit.heads.linear import LinearHead
from tissuefit.heads.ood import OODDetector, confidence_factor
from tissuefit.mapping.blending import COVER_POWER
from tissuefit.slides.slide import Box
from tissuefit.studio.slide_state import EncodedSlide

#: With more patches than this in view, each gets one score, and not one for each position.
MAX_FINE_PATCHES = 10_000


class ViewportPrediction(NamedTuple):
    """Images that span ``box``, with ``grid`` pixels to a patch's side."""

    box: Box
    grid: int
    #: Each class's probability (C, rows, columns).
    probabilities: Floats
    ood_scores: Floats
    #: The share of each grid position that is tissue, or 0 until it is encoded.
    cover: Floats

    @property
    def guesses(self) -> Pixels:
        """Each grid position's top class, numbered from 0."""
        best, found = self.probabilities[0], np.zeros(self.cover.shape, np.uint8)
        for number, plane in enumerate(self.probabilities[1:], 1):
            found[plane > best] = number
            best = np.maximum(best, plane)
        return found

    @property
    def unfamiliar(self) -> Bools:
        return self.ood_scores > 1

    def by_patch(self, planes: Floats) -> Floats:
        """Average each plane over each patch, weighted by tissue, as (rows, columns, planes)."""
        size = self.cover.shape[1] // self.grid, len(self.cover) // self.grid
        shrunk = (cv2.resize(p * self.cover, size, interpolation=cv2.INTER_AREA) for p in planes)
        return np.dstack(list(shrunk))


def predict_viewport(
    encoded_slide: EncodedSlide,
    size: tuple[int, int],
    box: Box,
    head: LinearHead,
    detector: OODDetector | None,
) -> ViewportPrediction | None:
    """Predict the patches that a box touches and their neighbours. None if none is encoded."""
    within = encoded_slide.patches_in(box, border=1)
    ready = encoded_slide.store.ready[within].copy()
    if not ready.any():
        return None
    corner, ready_indices = (within[0].start, within[1].start), np.nonzero(ready)
    rows, columns = ready_indices[0] + corner[0], ready_indices[1] + corner[1]
    scores = encoded_slide.store.scores(
        rows, columns, head, by_position=ready.size <= MAX_FINE_PATCHES
    )
    grid = scores.shape[1]

    def laid(values: Floats | float) -> Floats:
        """Lay out the encoded patches' values (patches, G, G) as one image of grid positions."""
        plane = np.zeros((len(ready), grid, ready.shape[1], grid), np.float32)
        plane[ready_indices[0], :, ready_indices[1]] = values
        return plane.reshape(len(ready) * grid, -1)

    def mean(plane: Floats, anchor: int) -> Floats:
        """Average over G x G positions.

        An anchor of 0 averages the window that starts at each position. An anchor of G - 1 averages
        the windows that cover each position.
        """
        how = {"anchor": (anchor, anchor), "borderType": cv2.BORDER_CONSTANT}
        return np.asarray(cv2.blur(plane, (grid, grid), **how))  # type: ignore[call-overload]

    start, is_encoded = corner[::-1] * encoded_slide.patch, laid(1.0)
    cover = _cover(encoded_slide, size, start, grid, is_encoded.shape)
    weights = np.square(mean(cover, 0)) ** (COVER_POWER // 2) * (mean(is_encoded, 0) > 0.999)
    ood_scores = mean(laid(encoded_slide.ood_scores(detector, rows, columns)[:, None, None]), 0)
    logits = np.array([mean(laid(of_class), 0) for of_class in np.moveaxis(scores, -1, 0)])
    logits -= logits.max(0)
    odds = np.exp(logits * np.float32(head.inverse_temperature * confidence_factor(ood_scores)))
    odds *= weights / odds.sum(0)
    total = np.maximum(mean(weights, grid - 1), 1e-30)
    probabilities = np.array([mean(plane, grid - 1) for plane in odds]) / total
    end = start + ready.shape[::-1] * encoded_slide.patch
    box = *start.tolist(), *end.tolist()
    return ViewportPrediction(
        box, grid, probabilities, mean(ood_scores * weights, grid - 1) / total, cover * is_encoded
    )


def _cover(
    encoded_slide: EncodedSlide,
    size: tuple[int, int],
    start: Floats,
    grid: int,
    shape: tuple[int, ...],
) -> Floats:
    """The tissue's share of each grid position, from four points in it."""
    tissue, lines = encoded_slide.tissue, []
    for axis, count in zip((1, 0), shape, strict=True):
        centres = start[axis] + (np.arange(2 * count) + 0.5) * encoded_slide.patch[axis] / grid / 2
        lines.append((centres * tissue.shape[1 - axis] / size[axis]).astype(int))
    points = tissue.take(lines[0], 0, mode="clip").take(lines[1], 1, mode="clip")
    points[lines[0] >= len(tissue)] = points[:, lines[1] >= tissue.shape[1]] = False
    halved = cv2.resize(points.astype(np.float32), shape[::-1], interpolation=cv2.INTER_AREA)
    return np.asarray(halved)
