"""What the map says at each of the user's points, and around it."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from tissuefit.cohort.slides import CohortSlide
from tissuefit.cohort.tables import CohortTables, users_column_name
from tissuefit.common.arguments import argument
from tissuefit.common.errors import TissuefitError
from tissuefit.common.threads import prefetch
from tissuefit.common.types import Bools, Floats, Ints
from tissuefit.data.classes import UNFAMILIAR
from tissuefit.mapping.summary import OK
from tissuefit.mapping.withholding import (
    DAMAGED,
    MAX_DAMAGED_SHARE,
    MAX_MOVE,
    MOSTLY_UNFAMILIAR,
    UNFAMILIAR_TISSUE,
    class_share,
)
from tissuefit.measures.discs import Discs
from tissuefit.measures.geometry import ConnectedRegions, distances_to
from tissuefit.measures.point_table import PointTable
from tissuefit.measures.sample import Sample

RADIUS, VISIUM_RADIUS, MAX_RADIUS = 50.0, 27.5, 2000.0
_NO_MAP, _NO_POSITION = "no map", "no position"
_OUTSIDE, _NO_TISSUE = "outside the map", "no tissue"
_STATUSES = [
    _NO_MAP,
    _NO_POSITION,
    _OUTSIDE,
    _NO_TISSUE,
    OK,
    UNFAMILIAR_TISSUE,
    MOSTLY_UNFAMILIAR,
    DAMAGED,
]


class PointMeasures:
    """Fills in the figures of the points, one slide at a time.

    Attributes:
        radius: In microns, or in pixels with no scale. For Visium it is known after a slide.
    """

    def __init__(
        self,
        points: PointTable,
        tables: CohortTables,
        radius: float | None,
        distance_to: Sequence[str],
    ) -> None:
        if tables.unit == "px" and points.in_microns:
            raise TissuefitError(
                f"{points.name}: is in microns, but the maps have no scale. Give x and y in pixels."
            )
        self._points, self._tables, self.radius = points, tables, radius
        self._ratios = [class_share(name, tables.classes) for name in tables.classes]
        self._ratios += tables.ratios
        unit = "um" if tables.unit == "mm2" else "px"
        self._distance_columns = {name: f"distance_{unit}_{name}" for name in distance_to}
        count = len(points.positions)
        self._labels = np.full(count, -1, np.int16)
        self._statuses = np.zeros(count, np.int8)
        self._owners = np.full(count, -1, np.int32)
        self._owner_slides: list[CohortSlide] = []
        columns = [*(ratio.name for ratio in self._ratios), *self._distance_columns.values()]
        self._partial = {column: np.full(count, np.nan) for column in columns}
        self._withheld = {column: np.zeros(count, bool) for column in columns}

    def add_failed(self, index: int, slide: CohortSlide) -> None:
        """Give the points of the slide at this index their patient, though it has no map."""
        self._own(np.flatnonzero(self._points.slides == index), slide)

    def add(
        self,
        index: int,
        whole: Sample,
        cores: Sequence[Sample],
        mapped: Bools | None,
        min_area: float,
    ) -> None:
        """Measure the points of the slide at this index. ``mapped`` is the part that has a map."""
        points = np.flatnonzero(self._points.slides == index)
        # The patients of a tissue microarray are those of its cores.
        self._own(points, whole.slide.without_patient() if cores else whole.slide)
        self._statuses[points] = _STATUSES.index(_OUTSIDE)
        pixel = whole.pixel_lengths if self._points.in_microns else whole.map.pixel_size
        positions, shape = self._points.positions[points] / pixel, whole.map.mask.shape
        self._statuses[points[np.isnan(positions).any(1)]] = _STATUSES.index(_NO_POSITION)
        is_inside = ((positions >= 0) & (positions < shape[::-1])).all(1)
        if 2 * np.count_nonzero(is_inside) < len(points):
            warnings.warn(
                f"{self._points.name}: most of its points lie outside {whole.map.slide.name}. "
                "Check that they are in that slide's full-resolution pixels.",
                stacklevel=2,
            )
        points, (columns, rows) = points[is_inside], positions[is_inside].astype(int).T
        if mapped is not None:
            points, rows, columns = (
                part[mapped[rows, columns]] for part in (points, rows, columns)
            )
        if not len(points):
            return
        if cores:
            self._assign_cores(points, rows, columns, cores)
        self._labels[points] = whole.map.mask[rows, columns].astype(np.int16) - 1
        self._add_shares(points, rows, columns, whole)
        owners = self._owners[points] - len(self._owner_slides) + len(cores)
        for number, sample in enumerate(cores or [whole]):
            if (own := np.flatnonzero(owners == number) if cores else np.arange(len(points))).size:
                at = rows[own] - sample.window[0].start, columns[own] - sample.window[1].start
                for name in self._distance_columns:
                    self._add_distances(points[own], at, sample, name, min_area)

    def frame(self, tables: CohortTables) -> pd.DataFrame:
        """The user's columns, followed by ours."""
        labels = [*self._tables.classes, UNFAMILIAR]
        ours: dict[str, object] = {"label": _categories(self._labels, labels)}
        for column, values in self._partial.items():
            ours[column] = np.where(self._withheld[column], np.nan, values)
        ours |= {f"partial_{column}": values for column, values in self._partial.items()}
        ours["status"] = _categories(self._statuses, _STATUSES)
        given = self._points.columns
        without_ratios = replace(tables, ratios=())
        rows = [without_ratios.in_context(slide, {}, {}) for slide in self._owner_slides]
        context = pd.DataFrame(rows, dtype=object)
        for title, of_owners in context.items():
            if title != "slide" or "slide" not in map(str.lower, given.columns):
                codes, texts = of_owners.factorize()
                name = users_column_name(str(title), ours)
                ours[name] = _categories(np.append(codes, -1)[self._owners], list(texts))
        titles: list[str] = []
        for title in given.columns:
            titles.append(users_column_name(title, [*ours, *titles]))
        renamed = given.set_axis(titles, axis=1)
        return pd.concat([renamed, pd.DataFrame(ours)], axis=1)

    def _own(self, points: Ints, slide: CohortSlide) -> None:
        self._owners[points] = len(self._owner_slides)
        self._owner_slides.append(slide)

    def _assign_cores(
        self, points: Ints, rows: Ints, columns: Ints, cores: Sequence[Sample]
    ) -> None:
        numbers = np.zeros(cores[0].map.mask.shape, np.uint16)
        for number, core in enumerate(cores, 1):
            numbers[core.window][core.inside] = number
        self._owners[points] += numbers[rows, columns]
        self._owner_slides += [core.slide for core in cores]

    def _radius_on(self, whole: Sample) -> float:
        if self.radius is None and (diameter := self._points.spot_diameter) is not None:
            self.radius = diameter / 2 * (whole.map.mpp[0] if whole.map.mpp else 1)
        elif self.radius is None:
            self.radius = VISIUM_RADIUS if self._points.is_visium and whole.map.mpp else RADIUS
        check_radius(self.radius)
        return self.radius

    def _add_shares(self, points: Ints, rows: Ints, columns: Ints, whole: Sample) -> None:
        """Shares are of the familiar tissue in each disc, and are withheld as a slide's are."""
        tissue_map, radius = whole.map, self._radius_on(whole)
        predictions, (width, height) = tissue_map.predictions, whole.pixel_lengths
        discs = Discs(rows, columns, (radius / width, radius / height), tissue_map.mask.shape)
        left_out = predictions.guesses - predictions.counted

        def count(value: int) -> tuple[Ints, Ints]:
            return discs.count(predictions.counted == value), discs.count(left_out == value)

        counts = np.array(list(prefetch(count, range(1, len(tissue_map.classes) + 1))))
        familiar, with_guesses = counts[:, 0], counts.sum(1)
        tissue, damaged = with_guesses.sum(0), tissue_map.measurer.damaged
        lost = 0 if damaged is None else discs.count(damaged)
        is_damaged = lost > MAX_DAMAGED_SHARE * (lost + tissue)
        is_unfamiliar = 2 * familiar.sum(0) < tissue
        is_unfamiliar |= whole.slide.fault == MOSTLY_UNFAMILIAR

        is_uncertain = np.zeros(len(points), bool)
        for ratio in self._ratios:
            above, below = (
                [tissue_map.classes.index(name) for name in names]
                for names in (ratio.numerator, ratio.denominator)
            )
            value, guess = (
                _divide(areas[above].sum(0), areas[below].sum(0))
                for areas in (familiar, with_guesses)
            )
            would_move = ~np.isnan(guess) & ~(np.abs(guess - value) <= MAX_MOVE)
            is_uncertain |= would_move
            self._partial[ratio.name][points] = value
            self._withheld[ratio.name][points] = would_move | is_damaged | is_unfamiliar
        causes = {
            DAMAGED: is_damaged,
            MOSTLY_UNFAMILIAR: is_unfamiliar,
            UNFAMILIAR_TISSUE: is_uncertain,
            _NO_TISSUE: self._labels[points] < 0,
        }
        codes = list(map(_STATUSES.index, causes))
        self._statuses[points] = np.select(list(causes.values()), codes, _STATUSES.index(OK))

    def _add_distances(
        self, points: Ints, at: tuple[Ints, Ints], sample: Sample, name: str, min_area: float
    ) -> None:
        """A distance is withheld if unfamiliar tissue, by its best guess, could shorten it.

        In a core, it is measured only to that core's own tissue.
        """
        predictions, value = sample.map.predictions, sample.map.classes.index(name) + 1
        found, guessed = (
            m[sample.window] == value for m in (predictions.counted, predictions.guesses)
        )
        if sample.slide.core and sample.inside is not None:
            found, guessed = found & sample.inside, guessed & sample.inside

        def distances(of_class: Bools) -> Floats:
            regions = ConnectedRegions.of(of_class)
            specks = regions.smaller_than(min_area / math.prod(sample.pixel_lengths))
            if not (targets := of_class & ~regions.pixels_of(specks)).any():
                return np.full(len(points), np.inf)
            return distances_to(targets, sample.pixel_lengths)[at].astype(float)

        known = distances(found)
        shortest = known if np.array_equal(found, guessed) else distances(guessed)
        would_move = shortest < (1 - MAX_MOVE) * known
        column = self._distance_columns[name]
        self._partial[column][points] = np.where(np.isinf(known), np.nan, known.round(1))
        self._withheld[column][points] = would_move | (sample.slide.fault == MOSTLY_UNFAMILIAR)
        is_explained = self._statuses[points] > _STATUSES.index(OK)
        self._statuses[points[would_move & ~is_explained]] = _STATUSES.index(UNFAMILIAR_TISSUE)


def check_radius(radius: float) -> None:
    if not 0 < radius <= MAX_RADIUS:
        raise TissuefitError(
            f"{argument('radius', radius)}: give over 0 and up to {MAX_RADIUS:,.0f} microns."
        )


def _categories(codes: Ints, names: Sequence[str]) -> object:
    """A column of text that takes a byte or two for each row. A code of -1 is missing."""
    categories: pd.Index[str] = pd.Index(np.array(names, object), dtype=object)
    return pd.Categorical.from_codes(codes, categories)


def _divide(above: Ints, below: Ints) -> Floats:
    return np.asarray(np.divide(above, below, out=np.full(len(above), np.nan), where=below > 0))
