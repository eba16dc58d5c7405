"""What is to be measured, checked against the maps before any work is done."""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from msgspec.structs import replace

from tissuefit.cohort.tables import check_ratio_names
from tissuefit.common.arguments import argument
from tissuefit.common.errors import TissuefitError
from tissuefit.common.types import PathLike
from tissuefit.common.wording import joined_with_and
from tissuefit.mapping.options import MapOptions, check_class
from tissuefit.mapping.ratios import Ratio, parse_ratio
from tissuefit.mapping.summary import MapSettings
from tissuefit.measures.bands import BandSet, parse_bands
from tissuefit.measures.maps import FinishedMaps
from tissuefit.measures.point_table import PointTable, read_points
from tissuefit.measures.points import check_radius
from tissuefit.measures.tma.layout import Layout, read_layouts
from tissuefit.measures.tma.matching import check_orientation
from tissuefit.slides.annotations.files import is_annotation_file

#: The columns that only these tables have, which no ratio may replace.
_COLUMNS = "core", "row", "column", "x", "y", "label", "regions", "border_of", "from_um", "to_um"


class MeasureOptions(NamedTuple):
    """What the user asked for. ``measure`` describes each option."""

    regions: PathLike | None
    within: str | None
    margin: float | None
    ratios: Sequence[str]
    bands: Sequence[str]
    min_area: float | None
    tma: bool | PathLike | pd.DataFrame
    orientation: str | None
    points: PathLike | pd.DataFrame | None
    radius: float | None
    distance_to: Sequence[str]

    @property
    def files(self) -> list[Path]:
        given = self.regions, self.tma, self.points
        return [Path(path) for path in given if isinstance(path, str | Path)]


class MeasurePlan(NamedTuple):
    """The options, parsed, with what they leave out taken from the maps.

    Attributes:
        region_files: By slide. None keeps the regions that the maps were made with.
        min_area: The smallest connected region that counts.
        layouts: By slide, for tissue microarrays. Otherwise it is None.
    """

    options: MeasureOptions
    settings: MapSettings
    region_files: Mapping[str, tuple[Path, ...]] | None
    ratios: list[Ratio]
    bands: list[BandSet]
    min_area: float
    layouts: Mapping[str, Layout] | None
    points: PointTable | None

    @classmethod
    def of(cls, options: MeasureOptions, maps: FinishedMaps) -> MeasurePlan:
        tma, regions = options.tma, options.regions
        if regions is None and isinstance(tma, str | Path) and is_annotation_file(Path(tma)):
            regions = Path(tma)
            tma = True
        _check_dependent_options(options, maps.classes, has_layout=not isinstance(tma, bool))
        settings = _settings(options, maps, has_regions=regions is not None)
        ratios = [parse_ratio(text, maps.classes) for text in options.ratios] or maps.ratios
        distances = [f"distance_{unit}_{name}" for unit in ("um", "px") for name in maps.classes]
        check_ratio_names(ratios, maps.classes, maps.unit, [*_COLUMNS, *distances])
        has_region = bool(settings.within or settings.regions_given)
        bands = [parse_bands(text, maps.classes, has_region=has_region) for text in options.bands]
        layouts: Mapping[str, Layout] | None = {} if tma is True else None
        if not isinstance(tma, bool):
            layouts = read_layouts(tma, maps)
        points = None
        if options.points is not None:
            index_of = {slide.name: index for index, slide in enumerate(maps.slides)}
            indices = {spelling: index_of[name] for spelling, name in maps.slide_named().items()}
            points = read_points(options.points, indices)
        return cls(
            options,
            settings,
            None if regions is None else maps.region_files(Path(regions)),
            ratios,
            list(dict.fromkeys(bands)),
            _min_area(options.min_area, maps),
            layouts,
            points,
        )

    def describe(self, unit: str, radius: float | None) -> Iterator[str]:
        """Sentences for the methods paragraph. ``unit`` is that of lengths."""
        yield (
            f"Connected regions smaller than {self.min_area:g} {unit}² were not counted, and had "
            "no borders. Border lengths were estimated by the Cauchy-Crofton formula."
        )
        for bands in self.bands:
            edges = joined_with_and([f"{edge:g}" for edge in bands.edges])
            yield (
                f"Bands lay between {edges} {unit} from the border of "
                f"{bands.name or 'the measured region'}, with negative distances inside it; the "
                "edges of the tissue and of the scan were not borders."
            )
        if self.layouts is not None:
            origin = "outlined beforehand" if self.settings.regions_given else "found in the maps"
            matched = " and matched to the arrays' layouts" if self.layouts else ""
            yield f"The cores of the tissue microarrays were {origin}{matched}."
        if radius is not None:
            yield f"Class shares were measured within {radius:.3g} {unit} of each point."


def _settings(options: MeasureOptions, maps: FinishedMaps, *, has_regions: bool) -> MapSettings:
    """The maps' own settings, with those that were given in their place."""
    old = maps.settings
    within = old.within if options.within is None else options.within
    margin = old.margin if options.margin is None and within else options.margin
    chosen = MapOptions(within=within or None, margin=margin)
    chosen.check_within(maps.classes)
    new = chosen.settings(regions=has_regions or old.regions_given)
    return replace(old, within=new.within, margin=new.margin, regions_given=new.regions_given)


def _check_dependent_options(
    options: MeasureOptions, classes: Sequence[str], *, has_layout: bool
) -> None:
    if options.orientation is not None:
        if not has_layout:
            raise TissuefitError(
                f"{argument('orientation')}: says how a layout lies on the scan. Pass the layout "
                f"as {argument('tma')}."
            )
        check_orientation(options.orientation)
    if options.points is None and (options.radius is not None or options.distance_to):
        given = argument("distance_to" if options.distance_to else "radius")
        raise TissuefitError(f"{given}: is for a table of points. Pass {argument('points')} too.")
    if options.radius is not None:
        check_radius(options.radius)
    for name in options.distance_to:
        check_class(argument("distance_to", name), name, classes)


def _min_area(given: float | None, maps: FinishedMaps) -> float:
    """By default, the square of the smallest structure that the maps resolve."""
    if given is not None and not 0 <= given < math.inf:
        raise TissuefitError(f"{argument('min_area', given)}: give 0 or more square microns.")
    facts = next(slide.summary.map for slide in maps.slides if slide.summary)
    side = facts.smallest_structure_um or facts.smallest_structure_px
    return float(round(side) ** 2 if given is None else given)
