"""From windows to mask pixels: each pixel takes the mean of the windows that cover it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tissuefit.common.types import Bools, Floats
from tissuefit.heads.familiarity import trust
from tissuefit.heads.linear import Head, nearest_shares
from tissuefit.mapping.lattice import Axis, cover_of
from tissuefit.mapping.windows import WindowRow

#: Small enough that probabilities only settle ties between votes.
_TIE_BREAK = 1e-3
#: A window that is partly glass looks like fat, so it counts for much less than one of tissue.
COVER_POWER = 4


class PaintedRow(NamedTuple):
    """The tissue pixels of one row of the mask."""

    #: The mean probability (pixels, C) of the covering windows, or their votes' share.
    evidence: Floats
    #: How much of those windows each class fills (pixels, C).
    fractions: Floats
    unfamiliarity: Floats


def paint(
    rows: Iterator[WindowRow],
    head: Head,
    classes: int,
    tissue: Bools,
    x: Axis,
    y: Axis,
    *,
    vote: bool,
) -> Iterator[PaintedRow]:
    """Each row of the mask. The work follows the tissue, and not the width of the slide."""
    (columns, real_columns), spans = x.coverers(), x.spans()
    lines: dict[int, Floats] = {}
    numbered = enumerate(zip(rows, *y.spans(), strict=True))
    channels = 2 * classes + 2

    def parted(means: Floats) -> PaintedRow:
        return PaintedRow(means[:, :classes], means[:, classes:-1], means[:, -1])

    nothing = parted(np.zeros((0, channels - 1), np.float32))

    def spread(row: WindowRow, band: Bools) -> Floats:
        # The last channel sums the windows' weights.
        scores, areas, strange = parted(row.scores)
        evidence = head.probabilities(scores * trust(strange)[:, None])
        if vote:
            evidence = np.eye(classes)[scores.argmax(1)] + _TIE_BREAK * evidence
        found = np.column_stack([evidence, nearest_shares(areas), strange, np.ones(len(scores))])
        if not vote:
            found *= cover_of(band, *spans)[row.present, None] ** COVER_POWER
        values = np.zeros((x.count, channels), np.float32)
        values[row.present] = found
        line, needed = np.empty((x.pixels, channels), np.float32), np.flatnonzero(band.any(0))
        line[needed] = (real_columns[needed, None] @ values[columns[needed]])[:, 0]
        return line

    for on_tissue, over, real in zip(tissue, *y.coverers(), strict=True):
        if not on_tissue.any():
            yield nothing
            continue
        over = over[real > 0].tolist()
        while over[-1] not in lines:
            index, (row, top, bottom) = next(numbered)
            if index >= over[0]:
                lines[index] = spread(row, tissue[top:bottom])
        lines = {index: line for index, line in lines.items() if index >= over[0]}
        pixels = np.flatnonzero(on_tissue)
        totals = np.sum([lines[index].take(pixels, 0) for index in over], 0)
        yield parted(totals[:, :-1] / totals[:, -1:])
