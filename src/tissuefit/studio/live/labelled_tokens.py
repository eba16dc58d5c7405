"""Choosing the tokens that stand for a slide's labels, and for the rest of its tissue."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import shapely

from tissuefit.common.types import Floats, Ints
from tissuefit.studio.labels.strokes import Drawing
from tissuefit.studio.live.encoded_slide import EncodedSlide

_MAX_A_REGION, _MAX_CANDIDATES = 1000, 20_000
_UNLABELLED = 2500
#: Windows must lie wholly inside a region if more than this share of it is at least half a window
#: from its edge. Otherwise only their centres must.
_DEEP_ENOUGH = 0.25


class LabelledTokens(NamedTuple):
    """Tokens under a slide's labels.

    Attributes:
        points: Each one's row and column (n, 2).
        numbers: Its class's number.
        regions: Which of its class's connected regions it lies in.
    """

    points: Ints
    numbers: Ints
    regions: Ints

    @classmethod
    def of(cls, slide: EncodedSlide, drawing: Drawing, per_class: int) -> LabelledTokens:
        """Up to ``per_class`` of each class. Every region gets one before any gets a second."""
        rows = [np.zeros((0, 4), int)]
        for number, area in drawing.items():
            outlines = shapely.to_wkb(shapely.get_parts(area))[:per_class]
            by_region = [_in_region(slide, outline) for outline in outlines]
            ranks = np.concatenate([np.arange(len(points)) for points in by_region])
            regions = np.arange(len(by_region)).repeat([len(points) for points in by_region])
            table = np.column_stack([np.vstack(by_region), np.full_like(regions, number), regions])
            rows.append(table[np.argsort(ranks, kind="stable")[:per_class]])
        table = np.vstack(rows)
        return cls(table[:, :2], table[:, 2], table[:, 3])


class UnlabelledTokens(NamedTuple):
    """A random sample of the tokens in those of a slide's sample blocks that have been read.

    Attributes:
        points: Each one's row and column on the slide (n, 2).
        in_blocks: Its block, and its row and column there (n, 3).
    """

    features: Floats
    points: Ints
    in_blocks: Ints

    @classmethod
    def of(cls, slide: EncodedSlide, count: int = _UNLABELLED) -> UnlabelledTokens:
        grid, (down, across) = slide.layout.grid, slide.layout.first_tokens
        in_blocks = np.argwhere(np.ones((len(slide.sample_blocks), 2 * grid, 2 * grid), bool))
        count //= math.isqrt(slide.window)
        in_blocks = np.random.default_rng(0).permutation(in_blocks)[:count]
        tiles = slide.sample_blocks[in_blocks[:, 0], *(in_blocks[:, 1:] // grid).T]
        points = np.column_stack([down[tiles[:, 0]], across[tiles[:, 1]]]) + in_blocks[:, 1:] % grid
        features, is_read = slide.features(points)
        return cls(features, points[is_read], in_blocks[is_read])


@lru_cache(20_000)
def _in_region(slide: EncodedSlide, outline: bytes) -> Ints:
    """The tokens (n, 2) under a region, in random order. Even the thinnest region has one."""
    size = slide.layout.token_size
    region = shapely.transform(shapely.from_wkb(outline), lambda xy: xy[:, ::-1] / size)
    if slide.window > 1:
        inner = region.simplify(0.5).buffer(-slide.window / 2, quad_segs=2)
        region = inner if inner.area > _DEEP_ENOUGH * region.area else region
    step = math.ceil(math.sqrt(region.envelope.area / _MAX_CANDIDATES))
    top, left, bottom, right = np.floor(region.bounds).astype(int)
    centres = np.mgrid[top : bottom + 1 : step, left : right + 1 : step].reshape(2, -1).T + 0.5
    points = centres[shapely.contains_xy(region, *centres.T)]
    if region.area < region.length / 2:  # It is under a token wide, and so misses many centres.
        points = np.vstack([points, shapely.get_coordinates(shapely.segmentize(region, 1))])
    points = np.vstack([points, region.point_on_surface().coords]).astype(int)
    return np.random.default_rng(0).permutation(np.unique(points, axis=0))[:_MAX_A_REGION]
