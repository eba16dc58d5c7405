"""From windows to mask pixels: each pixel takes the mean of the windows that cover it."""

from collections.abc import Iterator

import numpy as np

from tissuefit.common.types import Bools, Floats
from tissuefit.heads.linear import LinearHead, nearest_shares
from tissuefit.mapping.lattice import Axis, tissue_cover
from tissuefit.mapping.windows import WindowRow

#: Small enough that probabilities only settle ties between votes.
_TIE_BREAK = 1e-3
#: A window that is partly glass looks like fat, so it counts for much less than one of tissue.
_COVER_POWER = 4


def paint(
    rows: Iterator[WindowRow], head: LinearHead, tissue: Bools, x: Axis, y: Axis, *, vote: bool
) -> Iterator[tuple[Floats, Floats]]:
    """For each mask row, the evidence for each class and the fraction it fills (tissue pixels, C).

    Evidence is the mean probability of the covering windows, or with ``vote`` their votes' share.
    """
    classes = len(head.bias)
    columns, real_columns = x.coverers()
    lines: dict[int, Floats] = {}
    numbered = enumerate(zip(rows, tissue_cover(tissue, x, y), strict=True))

    def spread(row: WindowRow, cover: Floats) -> Floats:
        # The last channel sums the windows' weights.
        values = np.zeros((x.count, 2 * classes + 1), np.float32)
        scores, areas = np.hsplit(row.scores[row.present], 2)
        evidence = head.probabilities(scores)
        if vote:
            evidence = np.eye(classes)[scores.argmax(1)] + _TIE_BREAK * evidence
        values[row.present] = np.column_stack(
            [evidence, nearest_shares(areas), np.ones(len(scores))]
        )
        if not vote:
            values *= cover[:, None] ** _COVER_POWER
        return np.asarray(real_columns[:, None] @ values[columns])[:, 0]

    for on_tissue, over, real in zip(tissue, *y.coverers(), strict=True):
        over = over[real > 0].tolist()
        while over[-1] not in lines:
            index, row = next(numbered)
            lines[index] = spread(*row)
        lines = {index: line for index, line in lines.items() if index >= over[0]}
        totals = np.sum([lines[index] for index in over], 0)[on_tissue]
        means = totals[:, :-1] / totals[:, -1:]
        yield means[:, :classes], means[:, classes:]
