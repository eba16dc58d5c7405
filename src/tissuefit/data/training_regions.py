"""Sampling a limited number of regions of annotated slides, for a dense head to train on."""

import math
import warnings
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np
import shapely

from tissuefit.common.progress import progress
from tissuefit.common.threads import prefetch
from tissuefit.common.types import Ints, Pixels, Size
from tissuefit.common.wording import short_list
from tissuefit.data.annotated import AnnotatedSlide
from tissuefit.data.example import Scan
from tissuefit.data.label_raster import UNLABELLED, LabelRaster
from tissuefit.data.patches import open_scan
from tissuefit.slides.pixels import pad_to
from tissuefit.slides.raster import Window
from tissuefit.slides.stain import Recolour
from tissuefit.slides.view import View

#: The side of a training crop, in the dense head's pixels. No grid square is larger.
CROP_SIDE = 224
MAX_REGIONS = 600
_REGION_SIDE = 336


class TrainingRegion(NamedTuple):
    """One square of a grid over a slide, with the tissue around it, in the dense head's pixels.

    Attributes:
        labels: Each pixel's class, or ``UNLABELLED``.
        square: The grid square within ``pixels``. The squares of two regions never overlap.
        slide: An index into the slides that were sampled.
        corner: Where ``pixels`` starts on the slide.
        weight: How many of the labelled squares this one stands for.
    """

    pixels: Pixels
    labels: Pixels
    square: Window
    slide: int
    corner: tuple[int, int]
    weight: float


class GridSquare(NamedTuple):
    """A square to read. Its fields are as in ``TrainingRegion``."""

    slide: int
    box: tuple[int, int, int, int]
    weight: float


def sample_regions(
    slides: Sequence[AnnotatedSlide],
    classes: Sequence[str],
    downsample: float,
    recolourings: Mapping[Scan, Recolour | None],
    rng: np.random.Generator,
) -> list[TrainingRegion]:
    """Every labelled square of the slides, or a sample of ``MAX_REGIONS`` if there are more.

    ``downsample`` is how many of the model's pixels span one of the dense head's.
    """
    return read_regions(slides, _choose(slides, downsample, rng), classes, downsample, recolourings)


def read_regions(
    slides: Sequence[AnnotatedSlide],
    squares: Sequence[GridSquare],
    classes: Sequence[str],
    downsample: float,
    recolourings: Mapping[Scan, Recolour | None],
) -> list[TrainingRegion]:
    """Read these squares, in slide order. Those near damaged tiles are left out with a warning."""
    regions, damaged = [], []
    with progress("Reading the labelled tissue", len(squares)) as advance:
        for index, on_slide in groupby(sorted(squares), lambda square: square.slide):
            slide = slides[index]
            with open_scan(slide.scan) as view:
                view.recolour = recolourings.get(slide.scan)
                raster, scaled = (
                    LabelRaster(slide.areas, classes),
                    view.resized(_size(slide, downsample)),
                )
                for region in prefetch(partial(_read, scaled, raster, slide.size), on_slide):
                    if region:
                        regions.append(region)
                    else:
                        damaged.append(str(slide.scan.source))
                    advance(1)
    if damaged:
        warnings.warn(
            f"Left out the labels near damaged tiles of {short_list(sorted(set(damaged)))}.",
            stacklevel=2,
        )
    return regions


def _size(slide: AnnotatedSlide, downsample: float) -> Size:
    return max(round(slide.size[0] / downsample), 1), max(round(slide.size[1] / downsample), 1)


def _choose(
    slides: Sequence[AnnotatedSlide], downsample: float, rng: np.random.Generator
) -> list[GridSquare]:
    """A stratified sample of the labelled squares.

    Each combination of classes is a stratum. Squares are taken from the strata in turn, and within
    a stratum from the slides in turn. A square with several classes holds a border, so borders and
    rare classes get their share.
    """
    strata: dict[frozenset[str], dict[int, list[Ints]]] = defaultdict(lambda: defaultdict(list))
    for index in rng.permutation(len(slides)).tolist():
        for box, names in _labelled_squares(slides[index], downsample, rng):
            strata[names][index].append(box)
    queues = {
        names: sorted(
            ((index, turn) for index, boxes in by_slide.items() for turn in range(len(boxes))),
            key=lambda item: item[1],
        )
        for names, by_slide in strata.items()
    }
    turns = [(names, turn) for names, queue in queues.items() for turn in range(len(queue))]
    taken = Counter(n for n, _ in sorted(turns, key=lambda item: item[1])[:MAX_REGIONS])
    squares = []
    for names, count in taken.items():
        by_slide, chosen = strata[names], queues[names][:count]
        counts = Counter(index for index, _ in chosen)
        for_other_slides = len(queues[names]) / sum(len(by_slide[index]) for index in counts)
        for index, turn in chosen:
            left, top, right, bottom = by_slide[index][turn].tolist()
            weight = for_other_slides * len(by_slide[index]) / counts[index]
            squares.append(GridSquare(index, (left, top, right, bottom), weight))
    return squares


def grid_over(slide: AnnotatedSlide, downsample: float) -> tuple[Ints, shapely.STRtree]:
    """The boxes of a slide's grid squares, and a tree that finds the squares under a label."""
    size = _size(slide, downsample)
    xs, ys = (np.linspace(0, side, math.ceil(side / CROP_SIDE) + 1).astype(int) for side in size)
    corners = np.dstack(np.meshgrid(xs, ys))
    boxes = np.dstack([corners[:-1, :-1], corners[1:, 1:]]).reshape(-1, 4)
    # A shape that only touches a square's edge has no pixel in it.
    inner = (boxes + np.array([0.5, 0.5, -0.5, -0.5])) * np.tile(np.divide(slide.size, size), 2)
    return boxes, shapely.STRtree(shapely.box(*inner.T))


def _labelled_squares(
    slide: AnnotatedSlide, downsample: float, rng: np.random.Generator
) -> list[tuple[Ints, frozenset[str]]]:
    """The grid squares that hold any label, with their classes, in random order."""
    boxes, tree = grid_over(slide, downsample)
    names = defaultdict(set)
    for name, area in slide.areas.items():
        for row in np.unique(tree.query(shapely.get_parts(area), "intersects")[1]).tolist():
            names[row].add(name)
    return [(boxes[row], frozenset(names[row])) for row in rng.permutation(sorted(names))]


def _read(
    view: View, raster: LabelRaster, model_size: Size, square: GridSquare
) -> TrainingRegion | None:
    """Read a square with its surroundings, or return None if any of that is damaged."""
    start, end = np.reshape(square.box, (2, 2))
    size = np.minimum(_REGION_SIDE, view.size)
    corner = ((start + end - size) // 2).clip(0, view.size - size)
    (left, top), (width, height) = corner.tolist(), size.tolist()
    padded = max(width, CROP_SIDE), max(height, CROP_SIDE)
    pixels = np.ascontiguousarray(view.read_on_glass(left, top, padded))
    if view.is_damaged(left, top, (width, height)):
        return None
    x, y = np.divide(model_size, view.size).tolist()
    box = left * x, top * y, (left + width) * x, (top + height) * y
    labels = pad_to(raster.draw(box, (width, height)), padded, UNLABELLED)
    (x0, y0), (x1, y1) = (start - corner).tolist(), (end - corner).tolist()
    return TrainingRegion(
        pixels, labels, np.s_[y0:y1, x0:x1], square.slide, (left, top), square.weight
    )
