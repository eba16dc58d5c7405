"""Scores for the windows of a slide, a row at a time: by running each, or by stitching.

The head is linear and so is average pooling, so a patch's score is the mean of its cells' scores.
Any window on the cell grid holds each within-patch position exactly once, so its mean has the
same share of padding effects as a training patch. One pass over patches that do not overlap thus
scores a window at every cell. With any other head, a patch is one cell.
"""

from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from tissuefit.common.progress import progress
from tissuefit.common.threads import prefetch
from tissuefit.common.types import Bools, Floats, Pixels
from tissuefit.heads.linear import LinearHead
from tissuefit.mapping.lattice import Axis, runs_of
from tissuefit.model.classifier import Classifier
from tissuefit.slides.view import View

#: About how many patches' worth of slide are read at once.
_STRIP_PATCHES = 8
#: Past this, a patch would make unfamiliar every window that only touches it.
MOST_UNFAMILIAR = 1.5


class WindowRow(NamedTuple):
    """Which windows of one row are ``present``, and their scores (present, channels)."""

    scores: Floats
    present: Bools


def read_windows(view: View, x: Axis, y: Axis, wanted: Bools) -> Generator[Pixels]:
    """The wanted windows' pixels, row by row. Close it before the slide, as threads read ahead."""
    runs = runs_of(wanted, _STRIP_PATCHES * x.window // x.stride)
    with closing(prefetch(lambda run: _read_strip(view, x, y, *run), runs)) as strips:
        yield from chain.from_iterable(strips)


def patch_rows(
    classifier: Classifier, view: View, x: Axis, y: Axis, wanted: Bools
) -> Generator[Floats]:
    """Run the wanted windows, and yield each row's cell scores as (wanted, G, G, 2 C + 1).

    The first C channels are the head's, and the next C the area head's. The last is the patch's
    unfamiliarity, which is not linear, and so is the same in all its cells.
    """
    runner, grid = classifier.runner(), classifier.grid
    head, area_head = classifier.head, classifier.area_head
    weights = np.hstack([head.weights, area_head.weights]) if isinstance(head, LinearHead) else None
    with (
        closing(read_windows(view, x, y, wanted)) as patches,
        progress(f"Mapping {view.slide.path.name}", int(wanted.sum())) as advance,
    ):
        results = runner.run(patches, weights)
        for count in wanted.sum(1).tolist():
            row = list(islice(results, count))
            features = np.array([e.features for e in row], np.float32).reshape(count, runner.width)
            if isinstance(head, LinearHead):
                scores = np.array([e.scores for e in row]).reshape(-1, 2 * len(head.bias))
                scores += np.hstack([head.bias, area_head.bias])
            else:
                scores = np.hstack([head.scores(features), area_head.scores(features)])
            strange = classifier.unfamiliarity(features).clip(max=MOST_UNFAMILIAR).repeat(grid**2)
            advance(count)
            yield np.column_stack([scores, strange]).reshape(count, grid, grid, scores.shape[1] + 1)


def separate(rows: Iterator[Floats], wanted: Bools) -> Iterator[WindowRow]:
    """Each window that was run, alone."""
    for row, present in zip(rows, wanted, strict=True):
        yield WindowRow(row.mean((1, 2)), present)


def stitched(rows: Iterator[Floats], wanted: Bools) -> Iterator[WindowRow]:
    """A window at every cell, wherever it lies wholly on patches that were run."""
    above: tuple[Floats, Bools] | None = None
    for row, ran in zip(rows, wanted, strict=True):
        count, grid, _, channels = row.shape
        by_cell = ran.repeat(grid)
        present = by_cell[: len(by_cell) - grid + 1] & by_cell[grid - 1 :]
        # The patches that were run lie side by side here, without the gaps between them.
        band = row.transpose(1, 0, 2, 3).reshape(grid, count * grid, channels)
        running = np.pad(band.cumsum(1, float), ((0, 0), (1, 0), (0, 0)))
        starts = by_cell.cumsum()[np.flatnonzero(present)] - 1
        # Row i of `down` sums the band's cell rows 0 to i, across each window's width.
        down = ((running[:, starts + grid] - running[:, starts]) / grid**2).cumsum(0)
        if above is not None:
            both = above[1] & present
            upper, lower = above[0][:, both[above[1]]], down[:, both[present]]
            for shift in range(grid - 1):
                yield WindowRow(upper[-1] - upper[shift] + lower[shift], both)
        yield WindowRow(down[-1], present)
        above = down, present


def _read_strip(view: View, x: Axis, y: Axis, row: int, column: int, count: int) -> list[Pixels]:
    stride = x.stride
    size = (count - 1) * stride + x.window, y.window
    strip = view.read(column * stride, row * y.stride, size)
    return [strip[:, index * stride : index * stride + x.window] for index in range(count)]
