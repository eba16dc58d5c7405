"""The regions of a map from which a label would teach the model most."""

from typing import NamedTuple

import cv2
import numpy as np

from tissuefit.common.types import Floats

COUNT = 10
#: In patches. A region of this side that is doubtful throughout is no mere border of two classes.
SUGGESTION_SIDE = 2
#: In patches: how far apart suggestions are.
_APART = 4
#: Each suggestion multiplies the value of others with the same kind of doubt by this.
_AGAIN = 0.6
_LEAST_WORTH = 0.05


class Suggestion(NamedTuple):
    """A square of ``SUGGESTION_SIDE`` blocks."""

    row: int
    column: int
    unfamiliar: bool
    #: The two likeliest classes.
    rivals: tuple[int, int]


def suggest_regions(
    probabilities: Floats, unfamiliar: Floats, count: int = COUNT, doubt: Floats | None = None
) -> list[Suggestion]:
    """The regions most worth labelling, best first, spread over the slide and the kinds of doubt.

    Args:
        probabilities: Of each patch-sized block (rows, columns, C), times its share of tissue.
        unfamiliar: The share of each block that is unfamiliar tissue.
        doubt: From 0 to 1 for each block. By default, how close its two likeliest classes are.
    """
    ranked = np.argsort(-probabilities, -1)[..., :2]
    if doubt is None:
        first, second = np.moveaxis(np.take_along_axis(probabilities, ranked, -1), -1, 0)
        doubt = probabilities.sum(-1) - (first - second)
    doubt = np.maximum(doubt, unfamiliar).astype(np.float32)
    square = np.ones((SUGGESTION_SIDE, SUGGESTION_SIDE), np.uint8)
    worth = cv2.erode(doubt, square, anchor=(0, 0), borderValue=(0,))
    kinds = np.where(unfamiliar > 0.5, -1, np.sort(ranked) @ [probabilities.shape[-1], 1])
    found: list[Suggestion] = []
    while len(found) < count and worth.max() > _LEAST_WORTH:
        row, column = divmod(int(worth.argmax()), worth.shape[1])
        best, next_best = ranked[row, column].tolist()
        found.append(Suggestion(row, column, bool(kinds[row, column] < 0), (best, next_best)))
        worth[kinds == kinds[row, column]] *= _AGAIN
        top, left = max(row - _APART + 1, 0), max(column - _APART + 1, 0)
        worth[top : row + _APART, left : column + _APART] = 0
    return found
