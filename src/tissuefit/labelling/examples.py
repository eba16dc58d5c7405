"""The windows of a slide that stand for what is drawn on it."""

import math
from collections import Counter
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import shapely

from tissuefit.common.types import Bools, Floats, Ints
from tissuefit.labelling.drawings import Drawing
from tissuefit.labelling.sheet import Sheet, Surveyed
from tissuefit.slides.annotations.shapes import Area

#: For a class, over all slides. Every region gives one before any gives two.
MAX_WINDOWS = 1000
#: In cells: how far apart a region's windows are.
_APART = 3
#: A region keeps its windows wholly inside it, if this share of it is so far from its edge.
_DEEP_ENOUGH = 0.25


class Window(NamedTuple):
    """It starts at this cell, and is drawn as this class, in this one of its regions."""

    sheet: Sheet
    top: int
    left: int
    region: int
    number: int

    @property
    def surveyed(self) -> Surveyed:
        assert self.sheet.surveyed
        return self.sheet.surveyed

    @property
    def nearest_patch(self) -> tuple[int, int]:
        grid = self.surveyed.store.grid
        return (self.top + grid // 2) // grid, (self.left + grid // 2) // grid


class Examples:
    """What some drawings ask for, on the slides that have been surveyed."""

    def __init__(self, drawn: Mapping[Sheet, Drawing]) -> None:
        slides = Counter(number for areas in drawn.values() for number in areas)
        #: For each slide, rows of a window's top, left, region and class.
        self._places = {
            (sheet, surveyed): np.vstack(
                [
                    np.insert(_windows(surveyed, area)[: -(-MAX_WINDOWS // slides[n])], 3, n, 1)
                    for n, area in areas.items()
                ]
            )
            for sheet, areas in drawn.items()
            if areas and (surveyed := sheet.surveyed)
        }

    def waiting(self, sheet: Sheet) -> Bools | None:
        """The patches of a slide that its windows still need."""
        if not (surveyed := sheet.surveyed) or (sheet, surveyed) not in self._places:
            return None
        needed = np.zeros_like(surveyed.wanted)
        needed[_corners(surveyed, self._places[sheet, surveyed])] = True
        return needed & surveyed.waiting

    def ready(self) -> list[Window]:
        return [
            Window(sheet, *place)
            for (sheet, surveyed), places in self._places.items()
            for place in places[
                surveyed.store.ready[_corners(surveyed, places)].all((1, 2))
            ].tolist()
        ]


@lru_cache(50_000)
def code_of(surveyed: Surveyed, top: int, left: int) -> Floats:
    return surveyed.store.window(top, left)


def _corners(surveyed: Surveyed, places: Ints) -> tuple[Ints, Ints]:
    """An index of the patches (windows, 2, 2) under each window's corners."""
    grid = surveyed.store.grid
    ends: Ints = np.array([0, grid - 1])
    rows, columns = ((places[:, axis, None] + ends) // grid for axis in (0, 1))
    return rows[:, :, None], columns[:, None]


def _windows(surveyed: Surveyed, area: Area) -> Ints:
    found = [_in_region(surveyed, region) for region in shapely.to_wkb(shapely.get_parts(area))]
    turns = np.concatenate([np.arange(len(places)) for places in found])
    regions = np.arange(len(found)).repeat([len(places) for places in found])
    return np.column_stack([np.vstack(found), regions])[np.argsort(turns, kind="stable")]


@lru_cache(50_000)
def _in_region(surveyed: Surveyed, outline: bytes) -> Ints:
    """Windows (n, 2) that are centred in a region and lie on tissue, in a random order."""
    grid = surveyed.store.grid
    cell = surveyed.patch / grid
    region = shapely.transform(shapely.from_wkb(outline), lambda xy: xy / cell - grid / 2)
    inner = region.simplify(0.5).buffer(-grid / 2, quad_segs=2)
    region = inner if inner.area > _DEEP_ENOUGH * region.area else region
    step = math.ceil(math.sqrt(region.area / MAX_WINDOWS) / _APART / 2) or 1
    left, top, right, bottom = np.round(region.bounds).astype(int)
    points = np.mgrid[top : bottom + 1 : step, left : right + 1 : step].reshape(2, -1).T
    points = points[shapely.contains_xy(region, *points.T[::-1])]
    points = np.vstack([np.round(region.point_on_surface().coords[0][::-1]).astype(int), points])
    points = points.clip(0, np.subtract(surveyed.wanted.shape, 1) * grid)
    points = points[surveyed.wanted[_corners(surveyed, points)].all((1, 2))]
    spread = points[np.unique(points // _APART @ [1 << 24, 1], return_index=True)[1]]
    return np.asarray(np.random.default_rng(0).permutation(spread)[:MAX_WINDOWS])
