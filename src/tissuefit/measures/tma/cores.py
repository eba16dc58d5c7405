"""The cores of one tissue microarray, with their names, outlines and patients."""

import warnings
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import shapely
from msgspec.structs import replace

from tissuefit.cohort.slides import CohortSlide
from tissuefit.common.arguments import argument
from tissuefit.common.errors import TissuefitError
from tissuefit.common.types import Bools, Floats, Ints
from tissuefit.common.wording import counted
from tissuefit.mapping.result import TissueMap
from tissuefit.mapping.roi import Regions
from tissuefit.measures.sample import Sample
from tissuefit.measures.tma.grid import LEAST_PIECE, MAX_DEGREES, CoreGrid, fit_grids
from tissuefit.measures.tma.layout import Layout, LayoutCore
from tissuefit.measures.tma.matching import check_lost_lines, match_layout
from tissuefit.measures.tma.names import MAX_LINES, parse_place, place_name
from tissuefit.measures.tma.pieces import TissuePieces, find_pieces
from tissuefit.slides import raster, tracing
from tissuefit.slides.annotations.shapes import Area

#: A place with this share of a whole core surely holds one, and a piece of this size is no debris.
_SURELY_A_CORE = 0.25
_LEAST_CORES = 4
#: If more of the tissue than this is in no place, it is not an array.
_MAX_STRAY_SHARE = 0.25


class Core(NamedTuple):
    """One core. Its row and column count from 0, in the layout if there is one.

    Attributes:
        outline: In the slide's pixels. It is empty if the core is missing.
        centre: Where its place is on the slide, if that is known.
    """

    name: str
    row: int
    column: int
    outline: Area
    centre: tuple[float, float] | None
    patient: str | None = None
    columns: dict[str, str] = {}  # noqa: RUF012


class Microarray(NamedTuple):
    """The cores in the order of their rows, and the tissue whose place is in doubt."""

    cores: list[Core]
    strays: list[Area]


class _FoundGrid(NamedTuple):
    """The cores by their places on the scan, and which places surely hold one."""

    cores: dict[tuple[int, int], Core]
    has_core: Bools
    strays: list[Area]


def find_microarray(
    tissue_map: TissueMap, regions: Regions | None, layout: Layout | None, orientation: str | None
) -> Microarray:
    """Find the cores, or take them from ``regions``, and give each its entry in the layout."""
    slide = tissue_map.slide.name
    grids = _from_map(tissue_map) if regions is None else [_from_regions(regions, slide)]
    grid, cores = grids[0], list(grids[0].cores.values())
    if layout:
        placement = match_layout(layout, [grid.has_core for grid in grids], orientation, slide)
        grid = grids[placement.grid]
        if regions is None:
            check_lost_lines(layout, placement, grid.has_core, slide)
        pairs = zip(layout.cores.items(), placement.places.tolist(), strict=True)
        cores = [_listed(*listed, grid.cores.get((row, column))) for listed, (row, column) in pairs]
    if grid.strays:
        warnings.warn(
            f"{slide}: left out {counted(len(grid.strays), 'piece')} of tissue that could belong "
            "to more than one core, or to none. cores.png shows such pieces in red.",
            stacklevel=2,
        )
    return Microarray(sorted(cores, key=lambda core: (core.row, core.column)), grid.strays)


def cores_without_map(layout: Layout) -> list[Core]:
    return [_listed(place, layout.cores[place], None) for place in sorted(layout.cores)]


def as_slide(slide: CohortSlide, core: Core) -> CohortSlide:
    """A core as a row of the tables. It has its slide's columns, but its own patient."""
    columns = slide.entry.columns | core.columns
    entry = replace(slide.without_patient().entry, patient=core.patient, columns=columns)
    return slide._replace(entry=entry, core=core.name)


def core_samples(slide: CohortSlide, tissue_map: TissueMap, array: Microarray) -> list[Sample]:
    """The cores of a map whose regions they are."""
    areas = tissue_map.typed_summary.map.regions or {}
    return [
        Sample(
            as_slide(slide, core).with_areas(areas[core.name]),
            tissue_map,
            *raster.rasterise(core.outline, tissue_map.pixel_size, tissue_map.mask.shape),
        )
        for core in array.cores
    ]


def _listed(place: tuple[int, int], listed: LayoutCore, found: Core | None) -> Core:
    outline, centre = (found.outline, found.centre) if found else (shapely.Polygon(), None)
    return Core(listed.name, *place, outline, centre, listed.patient, listed.columns)


def _from_regions(regions: Regions, slide: str) -> _FoundGrid:
    """Cores that QuPath found, whose names give their places."""
    cores: dict[tuple[int, int], Core] = {}
    for name, area in regions.items():
        if (place := parse_place(name)) is None or place in cores:
            raise TissuefitError(
                f"{slide}: its region {name!r} is not named for a place of its own, such as A-1. "
                "Give a file that holds only the cores, under QuPath's names for them."
            )
        centre = None if area.is_empty else area.centroid.coords[0]
        cores[place] = Core(name, *place, area, centre)
    if not cores:
        raise TissuefitError(f"{slide}: has no region file with its cores. Export them too.")
    cores = _as_on_the_scan(cores)
    has_core = np.zeros(np.max(list(cores), 0) + 1, bool)
    for place, core in cores.items():
        has_core[place] = not core.outline.is_empty
    return _FoundGrid(cores, has_core, [])


def _as_on_the_scan(cores: dict[tuple[int, int], Core]) -> dict[tuple[int, int], Core]:
    """Number the places from the scan's top left corner, wherever their names start."""
    places = np.array(list(cores))
    known = np.array([(*place, *core.centre) for place, core in cores.items() if core.centre])
    if len(known) > 1:
        known -= known.mean(0)
        # How far y and x move with each step in the row and in the column.
        steps = np.linalg.lstsq(known[:, :2], known[:, :1:-1])[0]
        if np.abs(np.diag(steps)).sum() < np.abs(np.diag(steps[::-1])).sum():
            places, steps = places[:, ::-1], steps[::-1]
        places = np.where(np.diag(steps) < 0, places.max(0) - places, places)
    return dict(zip(map(tuple, places.tolist()), cores.values(), strict=True))


def _from_map(tissue_map: TissueMap) -> list[_FoundGrid]:
    predictions = tissue_map.predictions
    tissue = predictions.guesses > 0
    if predictions.empty is not None:
        tissue |= predictions.empty
    if tissue.any():
        pieces = find_pieces(tissue)
        if grids := [grid for grid in fit_grids(pieces) if _is_array(grid, pieces)]:
            scale = np.multiply(tissue_map.pixel_size, pieces.step)
            return [_outlined(grid, pieces, scale) for grid in grids]
    raise TissuefitError(
        f"{tissue_map.slide.name}: no grid of cores was found. It needs {_LEAST_CORES} or more, in "
        f"up to {MAX_LINES} rows and columns that are turned by up to {MAX_DEGREES} degrees. "
        f"Otherwise find the cores in QuPath, and pass them as {argument('regions')}."
    )


def _is_array(grid: CoreGrid, pieces: TissuePieces) -> bool:
    stray_share = pieces.sizes[grid.places[:, 0] < 0].sum() / pieces.sizes.sum()
    cores = int(np.count_nonzero(grid.fullness >= _SURELY_A_CORE))
    is_small_enough = max(grid.fullness.shape) <= MAX_LINES
    return bool(cores >= _LEAST_CORES and stray_share <= _MAX_STRAY_SHARE and is_small_enough)


def _outlined(grid: CoreGrid, pieces: TissuePieces, scale: Floats) -> _FoundGrid:
    rows, columns = np.nonzero(pieces.labels)
    of_pixel = pieces.labels[rows, columns] - 1
    order = np.argsort(of_pixel, kind="stable")
    pixels = np.split(np.column_stack([columns, rows])[order], np.bincount(of_pixel).cumsum()[:-1])
    by_place: dict[tuple[int, ...], list[Ints]] = defaultdict(list)
    strays = []
    for place, size, own in zip(grid.places.tolist(), pieces.sizes, pixels, strict=True):
        if place[0] >= 0:
            by_place[tuple(place)].append(own)
        elif size >= _SURELY_A_CORE:
            strays.append(_trace(own, scale))
    cores = {}
    for row, column in np.ndindex(grid.fullness.shape):
        outline = shapely.Polygon()
        if grid.fullness[row, column] >= LEAST_PIECE:
            outline = _trace(np.vstack(by_place[row, column]), scale)
        x, y = (grid.centres[row, column] * scale).tolist()
        cores[row, column] = Core(place_name(row, column), row, column, outline, (x, y))
    return _FoundGrid(cores, grid.fullness >= _SURELY_A_CORE, strays)


def _trace(pixels: Ints, scale: Floats) -> Area:
    """The outline, in the slide's pixels, of some pixels (x, y) of the coarse map."""
    corner = pixels.min(0)
    region = np.zeros((pixels.max(0) - corner + 1)[::-1], bool)
    region[*(pixels - corner).T[::-1]] = True
    outline = shapely.multipolygons(tracing.polygons(region))
    return shapely.transform(outline, lambda points: (points + corner) * scale)
