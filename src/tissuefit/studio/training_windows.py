"""The patch-sized training windows that are sampled from the areas drawn on the slides."""

import math
from collections import Counter
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import shapely

from tissuefit.common.types import Bools, Floats, Ints
from tissuefit.slides.annotations.shapes import Area
from tissuefit.studio.drawings import Drawing
from tissuefit.studio.slide_state import EncodedSlide, SlideState

#: The most windows per class, over all slides. Every region gets one before any gets a second.
MAX_WINDOWS = 1000
#: The spacing of a region's windows, in grid positions.
_APART = 3
#: A region's windows must lie wholly inside it if more than this share of it is at least half a
#: window from its edge. Otherwise only their centres must.
_DEEP_ENOUGH = 0.25


class LabelledWindow(NamedTuple):
    """A window that starts at a grid position, with its region and its class's number."""

    slide_state: SlideState
    top: int
    left: int
    region: int
    number: int

    @property
    def encoded_slide(self) -> EncodedSlide:
        assert self.slide_state.encoded_slide
        return self.slide_state.encoded_slide

    @property
    def nearest_patch(self) -> tuple[int, int]:
        grid = self.encoded_slide.store.grid
        return (self.top + grid // 2) // grid, (self.left + grid // 2) // grid


class TrainingWindows:
    """The windows of some drawings, on the slides whose tissue has been found."""

    def __init__(self, drawn: Mapping[SlideState, Drawing]) -> None:
        slides_per_class = Counter(number for areas in drawn.values() for number in areas)
        #: For each slide, rows of a window's top, left, region and class.
        self._places = {
            (slide_state, encoded_slide): np.vstack(
                [
                    np.insert(
                        _windows(encoded_slide, area)[: -(-MAX_WINDOWS // slides_per_class[n])],
                        3,
                        n,
                        1,
                    )
                    for n, area in areas.items()
                ]
            )
            for slide_state, areas in drawn.items()
            if areas and (encoded_slide := slide_state.encoded_slide)
        }

    def waiting(self, slide_state: SlideState) -> Bools | None:
        """The patches of a slide that its windows still need."""
        if (
            not (encoded_slide := slide_state.encoded_slide)
            or (slide_state, encoded_slide) not in self._places
        ):
            return None
        needed = np.zeros_like(encoded_slide.wanted)
        needed[_corners(encoded_slide, self._places[slide_state, encoded_slide])] = True
        return needed & encoded_slide.waiting

    def ready(self) -> list[LabelledWindow]:
        return [
            LabelledWindow(slide_state, *place)
            for (slide_state, encoded_slide), places in self._places.items()
            for place in places[
                encoded_slide.store.ready[_corners(encoded_slide, places)].all((1, 2))
            ].tolist()
        ]


@lru_cache(50_000)
def projection_of(encoded_slide: EncodedSlide, top: int, left: int) -> Floats:
    return encoded_slide.store.window(top, left)


def _corners(encoded_slide: EncodedSlide, places: Ints) -> tuple[Ints, Ints]:
    """An index of the patches (windows, 2, 2) under each window's corners."""
    grid = encoded_slide.store.grid
    ends: Ints = np.array([0, grid - 1])
    rows, columns = ((places[:, axis, None] + ends) // grid for axis in (0, 1))
    return rows[:, :, None], columns[:, None]


def _windows(encoded_slide: EncodedSlide, area: Area) -> Ints:
    by_region = [
        _in_region(encoded_slide, region) for region in shapely.to_wkb(shapely.get_parts(area))
    ]
    rank_in_region = np.concatenate([np.arange(len(places)) for places in by_region])
    regions = np.arange(len(by_region)).repeat([len(places) for places in by_region])
    return np.column_stack([np.vstack(by_region), regions])[
        np.argsort(rank_in_region, kind="stable")
    ]


@lru_cache(50_000)
def _in_region(encoded_slide: EncodedSlide, outline: bytes) -> Ints:
    """Windows (n, 2) that are centred in a region and lie on tissue, in a random order."""
    grid = encoded_slide.store.grid
    position_size = encoded_slide.patch / grid
    region = shapely.transform(shapely.from_wkb(outline), lambda xy: xy / position_size - grid / 2)
    inner = region.simplify(0.5).buffer(-grid / 2, quad_segs=2)
    region = inner if inner.area > _DEEP_ENOUGH * region.area else region
    step = math.ceil(math.sqrt(region.area / MAX_WINDOWS) / _APART / 2) or 1
    left, top, right, bottom = np.round(region.bounds).astype(int)
    points = np.mgrid[top : bottom + 1 : step, left : right + 1 : step].reshape(2, -1).T
    points = points[shapely.contains_xy(region, *points.T[::-1])]
    points = np.vstack([np.round(region.point_on_surface().coords[0][::-1]).astype(int), points])
    points = points.clip(0, np.subtract(encoded_slide.wanted.shape, 1) * grid)
    points = points[encoded_slide.wanted[_corners(encoded_slide, points)].all((1, 2))]
    spread = points[np.unique(points // _APART @ [1 << 24, 1], return_index=True)[1]]
    return np.asarray(np.random.default_rng(0).permutation(spread)[:MAX_WINDOWS])
