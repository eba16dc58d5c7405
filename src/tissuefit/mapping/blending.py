"""From windows to mask pixels: each pixel takes the weighted mean of the windows that cover it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tissuefit.common.types import Bools, Floats, Ints
from tissuefit.heads.linear import Head, project_to_simplex
from tissuefit.mapping.damage import ReadableTissue
from tissuefit.mapping.grid import WindowAxis, tissue_fractions
from tissuefit.mapping.stitching import WindowRow, WindowScores

#: Small enough that probabilities only settle ties between votes.
_TIE_BREAK = 1e-3
#: A window that is partly glass looks like fat, so each window is weighted by its tissue fraction
#: raised to this power.
COVER_POWER = 4


class MaskRow(NamedTuple):
    """The tissue pixels of one mask row, each with the mean scores of the windows that cover it.

    Attributes:
        probabilities: (pixels, C). If windows vote, these are the classes' shares of the votes.
        fractions: How much of the windows each class fills (pixels, C).
    """

    row: int
    columns: Ints
    probabilities: Floats
    fractions: Floats
    ood_scores: Floats


class _WeightedSums(NamedTuple):
    """For each mask column, sums over the windows of one row that cover it."""

    #: Packed as ``WindowScores`` are, with probabilities in place of class scores.
    channels: Floats
    weights: Floats


def blend_windows(
    rows: Iterator[WindowRow],
    head: Head,
    tissue: ReadableTissue,
    x: WindowAxis,
    y: WindowAxis,
    *,
    vote: bool,
) -> Iterator[MaskRow]:
    """Yield each row of the mask that has tissue.

    The time taken depends on the amount of tissue, and not on the slide's width.
    """
    (windows_over, is_real), spans = x.covering_windows(), x.spans()

    def sum_across(row: WindowRow, band: Bools) -> _WeightedSums:
        scores = WindowScores.unpack(row.channels)
        probabilities = head.probabilities(scores.class_scores, scores.ood_scores)
        weights = np.zeros(x.count, np.float32)
        if vote:
            votes = np.eye(probabilities.shape[1])[scores.class_scores.argmax(1)]
            probabilities, weights[row.present] = votes + _TIE_BREAK * probabilities, 1
        else:
            weights[row.present] = tissue_fractions(band, *spans)[row.present] ** COVER_POWER
        window_values = WindowScores(
            probabilities, project_to_simplex(scores.area_fractions), scores.ood_scores
        )
        weighted = np.zeros((x.count, row.channels.shape[1]), np.float32)
        weighted[row.present] = window_values.pack() * weights[row.present, None]

        sums = _WeightedSums(
            np.empty((x.pixels, weighted.shape[1]), np.float32), np.empty(x.pixels, np.float32)
        )
        needed = np.flatnonzero(band.any(0))
        sums.channels[needed] = (is_real[needed, None] @ weighted[windows_over[needed]])[:, 0]
        sums.weights[needed] = (is_real[needed] * weights[windows_over[needed]]).sum(1)
        return sums

    by_row: dict[int, _WeightedSums] = {}
    numbered_rows = enumerate(zip(rows, *y.spans(), strict=True))
    for index, (candidates, real) in enumerate(zip(*y.covering_windows(), strict=True)):
        if not tissue.mask[index].any():
            continue
        covering = candidates[real > 0].tolist()
        while covering[-1] not in by_row:
            number, (row, top, bottom) = next(numbered_rows)
            if number >= covering[0]:
                by_row[number] = sum_across(row, tissue.part(slice(top, bottom)))
        by_row = {number: sums for number, sums in by_row.items() if number >= covering[0]}
        if len(columns := np.flatnonzero(tissue.part(slice(index, index + 1)))):
            channels = np.sum([by_row[number].channels.take(columns, 0) for number in covering], 0)
            weights = np.sum([by_row[number].weights.take(columns) for number in covering], 0)
            yield MaskRow(index, columns, *WindowScores.unpack(channels / weights[:, None]))
