"""Margins: the tissue in bands of distance from a border."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import shapely

from tissuefit.common.arguments import argument
from tissuefit.common.errors import TissuefitError
from tissuefit.common.types import Bools, Floats
from tissuefit.mapping.geojson import MAX_POINTS
from tissuefit.mapping.options import check_class
from tissuefit.mapping.summary import NO_BORDER, NO_REGION, TissueAreas
from tissuefit.measures.geometry import ConnectedRegions, distances_to, touching
from tissuefit.measures.sample import Sample
from tissuefit.slides.annotations.shapes import Area
from tissuefit.slides.tracing import polygons, subsampled

WITHIN = "within"
MAX_BANDS = 50
_NOWHERE = slice(0, 0), slice(0, 0)
#: How much further the border is than the centre of the nearest pixel beside it, in pixels. It is
#: a half for a border along a row, and a little more for one that slants.
_BEYOND_LAST_PIXEL = 0.6
#: A pixel's distance is moved by one of these shares of its width, in turn along any border.
_DITHER = (np.arange(17, dtype=np.float32) * 7 % 17 - 8) / 17


class BandSet(NamedTuple):
    """Bands around the border of a class or, with None, around that of the measured region."""

    name: str | None
    edges: tuple[float, ...]

    @property
    def border_of(self) -> str:
        return self.name or WITHIN

    @property
    def ranges(self) -> list[tuple[float, float]]:
        return list(pairwise(self.edges))


class MeasuredBand(NamedTuple):
    areas: TissueAreas
    #: In the slide's pixels. It is empty unless outlines were asked for.
    outline: Area


def parse_bands(text: str, classes: Sequence[str], *, has_region: bool) -> BandSet:
    """Parse ``CLASS:EDGES``. With ``within`` or no name, the border is the measured region's."""
    name, _, numbers = (part.strip() for part in text.rpartition(":"))
    option = argument("bands", text)
    try:
        edges = tuple(map(float, numbers.split(",")))
    except ValueError:
        edges = ()
    if not (2 <= len(edges) <= MAX_BANDS + 1 and all(a < b for a, b in pairwise(edges))):
        raise TissuefitError(
            f"{option}: give a class and 2 to {MAX_BANDS + 1} rising distances in microns, as in "
            f"{classes[0]}:-100,0,100."
        )
    if name in classes or name not in {"", WITHIN}:
        check_class(option, name, classes)
        return BandSet(name, edges)
    if not has_region:
        raise TissuefitError(
            f"{option}: there is no region to measure from. Name a class, or pass "
            f"{argument('within')} or {argument('regions')}."
        )
    return BandSet(None, edges)


def measure_bands(
    sample: Sample, bands: BandSet, min_area: float, *, outlines: bool
) -> list[MeasuredBand]:
    """The areas in each band. If the sample has no such border, they are all missing."""
    distances = _signed_distances(sample, bands, min_area)
    fault = sample.slide.fault
    if distances is None:
        areas = TissueAreas(status=fault or NO_BORDER)
        return [MeasuredBand(areas, shapely.Polygon())] * len(bands.ranges)
    # Probabilities are kept only for blocks of a patch's size, which are wider than many a band.
    measurer, counted = sample.map.measurer._replace(weighs=False), sample.inside
    if bands.name is None:  # These bands reach outside the region.
        measurer = measurer._replace(bed=None)
        counted = sample.inside if sample.map.bed or sample.slide.core else None

    def in_each_band(counted: Bools | None) -> Iterator[Bools]:
        for start, end in bands.ranges:
            in_band = (distances >= start) & (distances < end)
            yield in_band if counted is None else in_band & counted

    traced = [shapely.Polygon()] * len(bands.ranges)
    if outlines:
        drawn = sample.map.predictions.guesses[sample.window] > 0
        drawn &= measurer.bed.found[sample.window] if measurer.bed else True
        drawn &= True if counted is None else counted
        traced = [_outline(sample, band, len(traced)) for band in in_each_band(drawn)]
    _dither(distances, math.sqrt(math.prod(sample.pixel_lengths)))
    measured = [measurer.measure(sample.window, band, fault) for band in in_each_band(counted)]
    zeros = measurer._replace(bed=None).measure(_NOWHERE, None, fault)
    measured = [zeros if areas.status == NO_REGION else areas for areas in measured]
    return list(map(MeasuredBand, measured, traced, strict=True))


def _signed_distances(sample: Sample, bands: BandSet, min_area: float) -> Floats | None:
    """Each pixel's distance from the border, negative inside. None if there is no border.

    A border runs only where tissue meets tissue. Unfamiliar tissue counts by its best guess, so
    that it falls into the bands, and withholds their figures if it could change them.
    """
    tissue_map, window = sample.map, sample.window
    guesses = tissue_map.predictions.guesses[window]
    tissue = guesses > 0
    if sample.slide.core and sample.inside is not None:
        tissue &= sample.inside
    if bands.name is not None:
        inside = guesses == tissue_map.classes.index(bands.name) + 1
    elif tissue_map.bed:
        inside = tissue_map.bed.found[window]
    else:
        assert sample.inside is not None
        inside = sample.inside
    inner, outer = tissue & inside, tissue & ~inside
    if bands.name is not None:
        smallest = min_area / math.prod(sample.pixel_lengths)
        outer |= _specks_beside(inner, outer, smallest)
        outer &= ~_specks_beside(outer, tissue & ~outer, smallest)
        inner = tissue & ~outer
    beside_border = touching(inner, outer) | touching(outer, inner)
    if not beside_border.any():
        return None
    distances = distances_to(beside_border, sample.pixel_lengths)
    distances += _BEYOND_LAST_PIXEL * math.sqrt(math.prod(sample.pixel_lengths))
    return np.asarray(np.negative(distances, out=distances, where=inner | (inside & ~tissue)))


def _specks_beside(mask: Bools, other: Bools, smallest: float) -> Bools:
    """The regions of a mask that have fewer pixels than ``smallest``, and touch the other mask."""
    regions = ConnectedRegions.of(mask)
    is_beside = np.zeros(len(regions.sizes), bool)
    is_beside[regions.labels[touching(mask, other)]] = True
    return regions.pixels_of(is_beside & regions.smaller_than(smallest))


def _dither(distances: Floats, pixel_length: float) -> None:
    """Share the pixels that a band's edge cuts between both bands, in proportion.

    Otherwise a band along a row of pixels could be up to a whole pixel too wide or too narrow.
    """
    for row in range(len(_DITHER)):
        shifts = np.resize(np.roll(_DITHER, 5 * row), distances.shape[1])
        distances[row :: len(_DITHER)] += shifts * pixel_length


def _outline(sample: Sample, band: Bools, bands: int) -> Area:
    cores = len(sample.map.given_regions or ()) if sample.slide.core else 1
    coarse, step = subsampled(band, max(MAX_POINTS // bands // cores, 100))
    corner = sample.window[1].start, sample.window[0].start
    return shapely.transform(
        shapely.multipolygons(polygons(coarse)),
        lambda points: (
            (np.minimum(points * step, band.shape[::-1]) + corner) * sample.map.pixel_size
        ),
    )
