"""Fitting rows and columns to the pieces of tissue on a tissue microarray."""

from typing import NamedTuple

import numpy as np

from tissuefit.common.types import Floats, Ints
from tissuefit.measures.tma.pieces import TissuePieces

MAX_DEGREES = 10
#: The least share of a core's area that a piece needs, to help place the grid, and that the pieces
#: of a row or column need in all.
LEAST_PIECE, _LEAST_LINE = 0.1, 0.3
#: How far a piece may lie from its place, as a share of the distance between places.
_MAX_OFFSET = 0.4
#: Rows or columns are never closer than this share of their usual distance.
_LEAST_SPACING = 0.7
#: The blur of the profiles in which rows and columns are sought, in diameters of a core.
_BLUR = 0.15
#: With this many pieces and lines, the grid may bend.
_BENDS_FROM, _BENDS_LINES = 30, 4


class Lines(NamedTuple):
    """The rows or the columns that hold tissue.

    Attributes:
        normal: The unit vector across them.
        offsets: Where each lies along that vector, in rising order.
        pitch: The usual distance between neighbours.
    """

    normal: Floats
    offsets: Floats
    pitch: float

    def with_empty_lines(self, rounds_up_from: float) -> Floats:
        """The offsets, with a line for each whole row or column that is missing between them.

        A gap counts for one more line if its fraction of the pitch is at least ``rounds_up_from``.
        """
        steps = np.floor(np.diff(self.offsets) / self.pitch + 1 - rounds_up_from).clip(1)
        numbers = np.append(0, steps.cumsum())
        return np.asarray(np.interp(np.arange(numbers[-1] + 1), numbers, self.offsets))


class CoreGrid(NamedTuple):
    """The places of an array's cores.

    Attributes:
        centres: The x and y (rows, columns, 2) of each place.
        places: The row and column of each piece of tissue, or -1 for a piece that is in no place.
        fullness: The tissue in each place, as a share of a whole core.
    """

    centres: Floats
    places: Ints
    fullness: Floats


def fit_grids(pieces: TissuePieces) -> list[CoreGrid]:
    """The grid, and a second one if a gap between sectors may or may not be a row or column."""
    is_used = pieces.sizes >= LEAST_PIECE
    if not is_used.any():
        return []
    centres, weights = pieces.centres[is_used], pieces.sizes[is_used].clip(max=1)
    columns, rows = (_find_lines(centres, weights, pieces.diameter, axis) for axis in (0, 1))
    if not (len(columns.offsets) and len(rows.offsets)):
        return []
    grids = {}
    for across in (columns.with_empty_lines(0.65), columns.with_empty_lines(0.35)):
        for down in (rows.with_empty_lines(0.65), rows.with_empty_lines(0.35)):
            if (shape := (len(down), len(across))) not in grids:
                all_lines = columns._replace(offsets=across), rows._replace(offsets=down)
                grids[shape] = _place_pieces(pieces, *all_lines)
    return list(grids.values())


def _find_lines(centres: Floats, weights: Floats, diameter: float, axis: int) -> Lines:
    """The columns for axis 0, or the rows for axis 1. They need not be at right angles."""
    angles = np.radians(sorted(np.arange(-MAX_DEGREES, MAX_DEGREES + 0.1, 0.2), key=abs))
    angles += axis * np.pi / 2
    normals = np.column_stack([np.cos(angles), np.sin(angles)])
    profiles = [_profile(centres @ normal, weights, diameter) for normal in normals]
    best = int(np.argmax([np.square(heights).sum().round(2) for _, heights in profiles]))
    positions, heights = profiles[best]

    is_peak = (heights > np.roll(heights, 1)) & (heights >= np.roll(heights, -1))
    peaks = sorted(np.flatnonzero(is_peak & (heights >= _LEAST_LINE)), key=lambda at: -heights[at])
    strong = [positions[at] for at in peaks if heights[at] > 0.4 * heights.max()]
    gaps = np.diff(_spaced(strong, 0.9 * diameter))
    pitch = 1.5 * diameter
    if len(gaps):
        pitch = float(np.median(gaps[gaps < 1.4 * np.quantile(gaps, 0.25, method="lower")]))
    # Where the neighbouring lines are weak or missing, the strong ones are several pitches apart.
    least = min(_LEAST_SPACING * pitch, 1.5 * diameter)
    offsets = _spaced(positions[peaks].tolist(), max(least, 0.9 * diameter))
    if len(offsets) > 2:
        pitch = min(pitch, float(np.median(np.diff(offsets))))
    return Lines(normals[best], _spaced_by_pitch(offsets, positions[peaks], pitch), pitch)


def _spaced_by_pitch(offsets: Floats, by_strength: Floats, pitch: float) -> Floats:
    """Drop the weaker of any two lines that are too close, as a core out of line makes one."""
    return _spaced([at for at in by_strength if at in offsets], _LEAST_SPACING * pitch)


def _profile(offsets: Floats, weights: Floats, diameter: float) -> tuple[Floats, Floats]:
    """Positions along a direction, and how much tissue is centred near each."""
    blur = _BLUR * diameter
    positions = np.arange(offsets.min() - diameter, offsets.max() + diameter, blur / 3)
    return positions, np.exp(-0.5 * np.square((positions[:, None] - offsets) / blur)) @ weights


def _spaced(candidates: list[float], least: float) -> Floats:
    """The candidates in rising order, less any that is too near one that comes before it."""
    kept: list[float] = []
    for candidate in candidates:
        if all(abs(candidate - other) >= least for other in kept):
            kept.append(candidate)
    return np.sort(kept)


def _place_pieces(pieces: TissuePieces, columns: Lines, rows: Lines) -> CoreGrid:
    """Give each piece its nearest place, letting the grid follow a section that was stretched."""
    normals, pitches = np.array([columns.normal, rows.normal]), (columns.pitch, rows.pitch)
    found = pieces.centres @ normals.T
    shape = len(rows.offsets), len(columns.offsets)
    straight = np.stack(np.meshgrid(columns.offsets, rows.offsets), -1).reshape(-1, 2)
    x, y = ((straight - straight.mean(0)) / (np.ptp(straight, axis=0) + 1)).T
    terms = np.column_stack([np.ones_like(x), x, y, x * y, x * x, y * y])
    bends, places = np.zeros((len(terms.T), 2)), straight
    for _ in range(3):
        places, unbent = straight + terms @ bends, found.copy()
        for _ in range(2):
            nearest = _nearest(unbent, columns, rows)
            unbent = found - (places - straight)[nearest]
        offsets = np.abs((found - places[nearest]) / pitches).max(1)
        is_sure = (offsets < _MAX_OFFSET / 1.5) & (pieces.sizes > 0.5)
        if is_sure.sum() < _BENDS_FROM or min(shape) < _BENDS_LINES:
            break
        bends = np.linalg.lstsq(terms[nearest[is_sure]], (found - straight[nearest])[is_sure])[0]

    is_placed = offsets < _MAX_OFFSET
    # Two cores in one place cannot both belong there, and either could be the stray.
    is_placed &= (np.bincount(nearest, pieces.sizes.clip(max=1) * is_placed) < 1.5)[nearest]
    fullness = np.bincount(nearest, pieces.sizes * is_placed, len(straight))
    return CoreGrid(
        (places @ np.linalg.inv(normals.T)).reshape(*shape, 2),
        np.where(is_placed[:, None], np.column_stack(np.unravel_index(nearest, shape)), -1),
        fullness.reshape(shape),
    )


def _nearest(points: Floats, columns: Lines, rows: Lines) -> Ints:
    """The flat index of the crossing that is nearest to each point."""
    column, row = (
        np.searchsorted((lines.offsets[1:] + lines.offsets[:-1]) / 2, along)
        for lines, along in zip((columns, rows), points.T, strict=True)
    )
    return np.asarray(row * len(columns.offsets) + column)
