"""From the scores of a slide's patches to its mask."""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from tissuefit.common.types import Bools, Floats, Pixels
from tissuefit.heads.linear import Head
from tissuefit.mapping import windows
from tissuefit.mapping.areas import AreaTally, BlockShares
from tissuefit.mapping.lattice import Axis
from tissuefit.mapping.options import MapOptions
from tissuefit.mapping.painting import PaintedRow, paint
from tissuefit.mapping.suggestions import Suggestion, suggest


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
