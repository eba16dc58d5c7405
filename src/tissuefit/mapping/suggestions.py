"""The regions of a map from which a label would teach the model most."""

from typing import NamedTuple

import cv2
import numpy as np

from tissuefit.common.types import Floats

COUNT = 10
#: The side of a suggestion, in patches. An area this large that is uncertain throughout is more
#: than just a border between two classes.
SUGGESTION_SIDE = 2
#: The minimum distance between suggestions, in patches.
_APART = 4
#: After each suggestion, the priority of regions with the same kind of doubt is multiplied by this.
#: The kinds are unfamiliar tissue, and each pair of rival classes.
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
        probabilities: Each patch-sized block's class probabilities (rows, columns, C), multiplied
            by the share of the block that is tissue.
        unfamiliar: The share of each block that is unfamiliar tissue.
        doubt: Each block's uncertainty, from 0 to 1. By default, it is higher the closer the
            block's two likeliest classes are.
    """
    ranked = np.argsort(-probabilities, -1)[..., :2]
    if doubt is None:
        first, second = np.moveaxis(np.take_along_axis(probabilities, ranked, -1), -1, 0)
        doubt = probabilities.sum(-1) - (first - second)
    doubt = np.maximum(doubt, unfamiliar).astype(np.float32)
    square = np.ones((SUGGESTION_SIDE, SUGGESTION_SIDE), np.uint8)
    priority = cv2.erode(doubt, square, anchor=(0, 0), borderValue=(0,))
    kinds = np.where(unfamiliar > 0.5, -1, np.sort(ranked) @ [probabilities.shape[-1], 1])
    suggestions: list[Suggestion] = []
    while len(suggestions) < count and priority.max() > _LEAST_WORTH:
        row, column = divmod(int(priority.argmax()), priority.shape[1])
        best, next_best = ranked[row, column].tolist()
        suggestions.append(Suggestion(row, column, bool(kinds[row, column] < 0), (best, next_best)))
        priority[kinds == kinds[row, column]] *= _AGAIN
        top, left = max(row - _APART + 1, 0), max(column - _APART + 1, 0)
        priority[top : row + _APART, left : column + _APART] = 0
    return suggestions
