"""Measuring one slide's map, and writing its pictures and outlines."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tissuefit.cohort.slides import CohortSlide
from tissuefit.common.arguments import argument
from tissuefit.common.colours import class_colours
from tissuefit.common.errors import TissuefitError
from tissuefit.common.types import Bools
from tissuefit.mapping import geojson, roi
from tissuefit.mapping.figure_warnings import warn_about_figures
from tissuefit.mapping.result import TissueMap
from tissuefit.mapping.stored import read_map
from tissuefit.mapping.writers import OVERLAY
from tissuefit.measures.bands import MeasuredBand, measure_bands
from tissuefit.measures.plan import MeasurePlan
from tissuefit.measures.sample import Sample
from tissuefit.measures.tma.cores import Microarray, core_samples, find_microarray
from tissuefit.measures.tma.picture import draw_cores
from tissuefit.slides.annotations.shapes import merged

MEASURED, BANDS, CORES = "measured.geojson", "bands.geojson", "cores.png"
#: A new region may stray by this share of its area from the regions that were mapped.
_MAX_UNMAPPED = 0.01


class OpenedSlide(NamedTuple):
    """A map with the plan's regions in place.

    Attributes:
        mapped: The pixels that were mapped, unless the whole slide was.
    """

    whole: Sample
    cores: list[Sample]
    microarray: Microarray | None
    mapped: Bools | None

    @property
    def samples(self) -> list[Sample]:
        return self.cores or [self.whole]


def open_slide_map(slide: CohortSlide, folder: Path, plan: MeasurePlan) -> OpenedSlide:
    assert slide.summary is not None
    stored = read_map(folder, slide.summary)
    regions, files, microarray = stored.given_regions, None, None
    if plan.region_files is not None:
        files = plan.region_files[slide.name]
        regions = roi.read_regions(files, stored.frame)
        _check_mapped(stored, regions, folder)
    if plan.layouts is not None:
        layout = plan.layouts.get(slide.name)
        microarray = find_microarray(stored, regions, layout, plan.options.orientation)
        regions = {core.name: core.outline for core in microarray.cores}
    tissue_map = replace(
        stored, given_regions=regions, settings=plan.settings, regions_are_cores=bool(microarray)
    )
    warn_about_figures(tissue_map, has_no_region_file=files == ())
    slide = slide._replace(summary=tissue_map.typed_summary)
    return OpenedSlide(
        Sample(slide, tissue_map, inside=tissue_map.inside_given_regions),
        core_samples(slide, tissue_map, microarray) if microarray else [],
        microarray,
        stored.inside_given_regions,
    )


def measure_all_bands(sample: Sample, plan: MeasurePlan, *, outlines: bool) -> list[MeasuredBand]:
    """The bands of every set in the plan, in order. There are none if the sample has no tissue."""
    if not sample.slide.measured_areas:
        return []
    return [
        band
        for bands in plan.bands
        for band in measure_bands(sample, bands, plan.min_area, outlines=outlines)
    ]


def write_pictures(folder: Path, opened: OpenedSlide) -> None:
    """Write the overlay, and the outlines and cores that were measured."""
    tissue_map = opened.whole.map
    folder.mkdir()
    tissue_map.overlay().save(folder / OVERLAY, compress_level=1)
    if regions := tissue_map.regions:
        features = geojson.outline_features(regions, tissue_map.typed_summary.map.regions or {})
        geojson.write_for_qupath(folder / MEASURED, features, tissue_map.frame.scenes)
    if opened.microarray:
        draw_cores(tissue_map, opened.microarray).save(folder / CORES, compress_level=1)


def write_bands(
    folder: Path, opened: OpenedSlide, measured: list[list[MeasuredBand]], plan: MeasurePlan
) -> None:
    """Write each band of each sample as one annotation, which carries the band's figures."""
    tissue_map = opened.whole.map
    unit = "µm" if tissue_map.mpp else "px"
    titles = [
        f"{bands.border_of} {start:g} to {end:g} {unit}"
        for bands in plan.bands
        for start, end in bands.ranges
    ]
    outlines, figures, colours = {}, {}, {}
    for sample, bands in zip(opened.samples, measured, strict=True):
        for title, band, colour in zip(titles, bands, class_colours(len(titles)), strict=False):
            name = f"{sample.slide.core}: {title}" if sample.slide.core else title
            outlines[name], figures[name], colours[name] = band.outline, band.areas, colour
    features = geojson.outline_features(outlines, figures, colours)
    geojson.write_for_qupath(folder / BANDS, features, tissue_map.frame.scenes)


def _check_mapped(stored: TissueMap, regions: roi.Regions, folder: Path) -> None:
    """Refuse a region whose tissue the map may lack."""
    if stored.given_regions is None:
        return
    mapped = merged(np.array(list(stored.given_regions.values()), object))
    for name, area in regions.items():
        if area.difference(mapped).area > _MAX_UNMAPPED * area.area:
            raise TissuefitError(
                f"{folder}: only some regions of this slide were mapped, and {name!r} reaches "
                f"outside them. Map it again without {argument('regions')}."
            )
