"""A model's predictions for each pixel of a slide's mask. Both kinds of mapper return these."""

from typing import NamedTuple

from tissuefit.common.types import Bools, Pixels
from tissuefit.mapping.suggestions import Suggestion
from tissuefit.mapping.weighted_areas import BlockShares


class PixelPredictions(NamedTuple):
    """Arrays of the mask's size, and the other results of mapping.

    Attributes:
        guesses: Each pixel's top class, numbered from 1. It is 0 outside the tissue.
        unfamiliar: Which pixels are out of distribution.
        counted: The guesses that count towards areas. If all do, it is ``guesses`` itself.
        shares: How the counted tissue divides among the classes, for weighted areas.
        probabilities: If they were asked for, (tissue pixels, C) from 0 to 255, in row order.
        suggestions: Where a label would teach the model most.
        empty: The space inside the tissue that is in no class. Only a dense head finds it.
    """

    guesses: Pixels
    unfamiliar: Bools
    counted: Pixels
    shares: BlockShares
    probabilities: Pixels | None
    suggestions: list[Suggestion]
    empty: Bools | None = None


def counted_guesses(guesses: Pixels, unfamiliar: Bools, *, keep_unfamiliar: bool) -> Pixels:
    """The guesses, with 0 for unfamiliar pixels unless those are to be kept."""
    return guesses if keep_unfamiliar or not unfamiliar.any() else guesses * ~unfamiliar
