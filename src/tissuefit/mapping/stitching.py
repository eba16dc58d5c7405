"""Scores for the windows of a slide, a row at a time: by running each one, or by stitching.

A linear head commutes with average pooling, so a patch's score is the mean of the scores at its
G x G grid positions. A window that straddles neighbouring patches still covers each of the G x G
positions exactly once, so the encoder's padding affects it as much as it does a training patch.
Encoding patches that do not overlap is therefore enough to score a window at every grid position.
With a head that is not linear, G is 1.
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
from tissuefit.mapping.grid import STRIP_WINDOWS, WindowAxis, runs_of
from tissuefit.model.classifier import Classifier
from tissuefit.slides.view import View

#: Out-of-distribution scores are capped at this. A higher score would mark as unfamiliar every
#: window that merely touches its patch.
MAX_OOD_SCORE = 1.5


class WindowScores(NamedTuple):
    """The heads' outputs for some windows or grid positions.

    All three are averaged in the same way, so they are packed as the channels of one array until
    then.

    Attributes:
        class_scores: The patch classifier's scores (..., C).
        area_fractions: The area head's fractions (..., C).
        ood_scores: The out-of-distribution detector's scores (...).
    """

    class_scores: Floats
    area_fractions: Floats
    ood_scores: Floats

    def pack(self) -> Floats:
        return np.concatenate(
            [self.class_scores, self.area_fractions, self.ood_scores[..., None]], -1
        )

    @classmethod
    def unpack(cls, channels: Floats) -> WindowScores:
        classes = channels.shape[-1] // 2
        return cls(channels[..., :classes], channels[..., classes:-1], channels[..., -1])


class WindowRow(NamedTuple):
    """Which windows of one row are ``present``, and the packed ``WindowScores`` of those."""

    channels: Floats
    present: Bools


def read_windows(view: View, x: WindowAxis, y: WindowAxis, wanted: Bools) -> Generator[Pixels]:
    """The wanted windows' pixels, row by row. Close it before the slide, as threads read ahead."""
    runs = runs_of(wanted, STRIP_WINDOWS * x.window // x.stride)
    with closing(prefetch(lambda run: _read_strip(view, x, y, *run), runs)) as strips:
        yield from chain.from_iterable(strips)


def patch_rows(
    classifier: Classifier, view: View, x: WindowAxis, y: WindowAxis, wanted: Bools
) -> Generator[Floats]:
    """Encode the wanted windows, and yield each row's packed ``WindowScores`` (wanted, G, G, ...).

    The out-of-distribution score is not linear, so it is the same at all of a patch's positions.
    """
    runner, grid, classes = classifier.runner(), classifier.grid, len(classifier.classes)
    head, area_head = classifier.head, classifier.area_head
    weights = np.hstack([head.weights, area_head.weights]) if isinstance(head, LinearHead) else None
    with (
        closing(read_windows(view, x, y, wanted)) as patches,
        progress(f"Mapping {view.slide.source.name}", int(wanted.sum())) as advance,
    ):
        results = runner.run(patches, weights)
        for count in wanted.sum(1).tolist():
            row = list(islice(results, count))
            features = np.array([e.features for e in row], np.float32).reshape(count, runner.width)
            if isinstance(head, LinearHead):
                products = np.array([patch.scores for patch in row]).reshape(-1, 2 * classes)
                class_scores = products[:, :classes] + head.bias
                fractions = products[:, classes:] + area_head.bias
            else:
                class_scores, fractions = head.scores(features), area_head.scores(features)
            ood_scores = classifier.ood_scores(features).clip(max=MAX_OOD_SCORE).repeat(grid**2)
            channels = WindowScores(class_scores, fractions, ood_scores).pack()
            advance(count)
            yield channels.reshape(count, grid, grid, channels.shape[1])


def separate(rows: Iterator[Floats], wanted: Bools) -> Iterator[WindowRow]:
    """Yield rows of only the windows that were encoded, each with its own mean score."""
    for row, present in zip(rows, wanted, strict=True):
        yield WindowRow(row.mean((1, 2)), present)


def stitched(rows: Iterator[Floats], wanted: Bools) -> Iterator[WindowRow]:
    """Yield rows with a window at every grid position where it lies wholly on encoded patches."""
    previous_row: tuple[Floats, Bools] | None = None
    for row, is_encoded in zip(rows, wanted, strict=True):
        count, grid, _, channels = row.shape
        by_position = is_encoded.repeat(grid)
        present = by_position[: len(by_position) - grid + 1] & by_position[grid - 1 :]
        # In `band`, the encoded patches lie side by side, without the gaps between them.
        band = row.transpose(1, 0, 2, 3).reshape(grid, count * grid, channels)
        cumulative = np.pad(band.cumsum(1, float), ((0, 0), (1, 0), (0, 0)))
        starts = by_position.cumsum()[np.flatnonzero(present)] - 1
        # Row i of `down` sums the band's grid rows 0 to i, across each window's width.
        down = ((cumulative[:, starts + grid] - cumulative[:, starts]) / grid**2).cumsum(0)
        if previous_row is not None:
            both = previous_row[1] & present
            upper, lower = previous_row[0][:, both[previous_row[1]]], down[:, both[present]]
            for shift in range(grid - 1):
                yield WindowRow(upper[-1] - upper[shift] + lower[shift], both)
        yield WindowRow(down[-1], present)
        previous_row = down, present


def _read_strip(
    view: View, x: WindowAxis, y: WindowAxis, row: int, column: int, count: int
) -> list[Pixels]:
    stride = x.stride
    size = (count - 1) * stride + x.window, y.window
    strip = view.read(column * stride, row * y.stride, size)
    return [strip[:, index * stride : index * stride + x.window] for index in range(count)]
