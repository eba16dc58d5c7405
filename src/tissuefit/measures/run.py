"""Measuring a folder of finished maps."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pandas as pd

from tissuefit.cohort.files import write_cohort_files
from tissuefit.cohort.methods_text import methods_text
from tissuefit.cohort.slides import CohortSlide
from tissuefit.cohort.tables import CohortTables
from tissuefit.common.cores import limit_library_threads, usable_cores
from tissuefit.common.inputs import as_list
from tissuefit.common.progress import progress
from tissuefit.common.types import PathLike
from tissuefit.common.wording import counted
from tissuefit.measures.maps import FinishedMaps
from tissuefit.measures.output import staged_measurements
from tissuefit.measures.plan import MeasureOptions, MeasurePlan
from tissuefit.measures.points import PointMeasures
from tissuefit.measures.result import Measurements
from tissuefit.measures.sample import Sample
from tissuefit.measures.shapes import ClassShapes, measure_shapes
from tissuefit.measures.slide import (
    OpenedSlide,
    measure_all_bands,
    open_slide_map,
    write_bands,
    write_pictures,
)
from tissuefit.measures.tables import MeasuredSample, build_frames
from tissuefit.measures.tma.cores import as_slide, cores_without_map


def measure(
    maps: PathLike,
    folder: PathLike | None = None,
    *,
    regions: PathLike | None = None,
    within: str | None = None,
    margin: float | None = None,
    ratios: str | Iterable[str] = (),
    bands: str | Iterable[str] = (),
    min_area: float | None = None,
    tma: bool | PathLike | pd.DataFrame = False,
    orientation: str | None = None,
    points: PathLike | pd.DataFrame | None = None,
    radius: float | None = None,
    distance_to: str | Iterable[str] = (),
    overwrite: bool = False,
) -> Measurements:
    """Measure finished maps, without their slides or their model.

    The regions, ``within``, ``margin`` and ratios that the maps were made with still apply,
    unless others are given. For maps with no scale, distances are in the slide's pixels.

    Args:
        maps: A folder that ``Model.map_all`` or ``TissueMap.save`` wrote. It is left untouched.
        folder: Where to write the tables, pictures and outlines. By default nothing is written.
        regions: An annotation file or mask, or a folder of them that are named after their slides.
        within: Measure only around this class, as in a tumour bed. ``""`` measures everywhere.
        margin: How far around ``within`` to measure, in microns. The default is 250.
        ratios: Ratios for the tables, such as ``"TSR=Stroma/(Tumor+Stroma)"``.
        bands: Bands of distance from a class's border, such as ``"Tumor:-100,0,100"``. Their
            edges are in microns, and negative inside. ``"within:-500,0,500"`` measures from the
            border of the measured region.
        min_area: The smallest connected region that counts, in square microns. The default is the
            square of the smallest structure that the maps resolve.
        tma: True to find the cores of tissue microarrays, or a layout that also gives their
            patients. With ``regions``, those are the cores.
        orientation: The corner of the scan at which the layout's first core lies, such as
            ``"top-left"``. It is needed unless the layout's blank places show that.
        points: A table with ``x`` and ``y`` in slide pixels, or Visium's tissue positions.
        radius: How far around each point to measure shares, in microns. The default is 50, or the
            radius of a Visium spot.
        distance_to: The classes to which each point's distance is given.
        overwrite: Whether to replace earlier measurements in ``folder``.

    Returns:
        The tables, which ``to_frame`` gives, and a methods paragraph.

    Raises:
        TissuefitError: If an input cannot be used, or a layout does not fit its array beyond
            doubt. Nothing is then written.

    Example:
        >>> maps = model.map_all(cohort, "maps", keep_unfamiliar=True)
        >>> measured = tissuefit.measure("maps", "margins", bands="Tumor:-50,0,50")
        >>> measured.to_frame("patient_bands")["share_Tumor"].round().tolist()
        [1.0, 0.0, 1.0, 0.0]
    """
    options = MeasureOptions(
        regions,
        within,
        margin,
        as_list(ratios),
        as_list(bands),
        min_area,
        tma,
        orientation,
        points,
        radius,
        as_list(distance_to),
    )
    limit_library_threads()
    finished = FinishedMaps.read(maps)
    plan = MeasurePlan.of(options, finished)
    if folder is None:
        return _measure_maps(finished, plan, None)
    with staged_measurements(Path(folder), options.files, overwrite=overwrite) as scratch:
        return _measure_maps(finished, plan, scratch)


def _measure_maps(maps: FinishedMaps, plan: MeasurePlan, folder: Path | None) -> Measurements:
    """Only one map is held in memory at a time."""
    tables, options = CohortTables((), maps.classes, maps.unit, plan.ratios), plan.options
    points = plan.points and PointMeasures(plan.points, tables, options.radius, options.distance_to)
    slides, samples = [], []
    with progress("Measuring", len(maps.slides)) as advance:
        for index, slide in enumerate(maps.slides):
            if slide.summary:
                opened = open_slide_map(slide, maps.folders[slide.name], plan)
                slide = opened.whole.slide
                samples += _measure_slide(opened, plan, folder and folder / slide.name)
                if points:
                    points.add(index, opened.whole, opened.cores, opened.mapped, plan.min_area)
                del opened
            else:
                samples += _failed_samples(slide, plan)
                if points:
                    points.add_failed(index, slide)
            slides.append(slide)
            advance(1)

    tables = replace(tables, slides=slides, cores=[s.slide for s in samples if s.core])
    frames = build_frames(tables, samples, plan)
    users_columns = {title for s in (*slides, *tables.cores) for title in s.entry.columns}
    if points and plan.points:
        frames["points"] = points.frame(tables)
        users_columns.update(plan.points.text_columns)
    radius = points.radius if points else None
    sentences = list(plan.describe("µm" if maps.unit == "mm2" else "px", radius))
    if folder:
        write_cohort_files(folder, tables, frames, maps.model, sentences)
    methods = methods_text(tables, maps.model, sentences)
    return Measurements(frames, users_columns, methods, _describe(tables, plan))


def _measure_slide(
    opened: OpenedSlide, plan: MeasurePlan, folder: Path | None
) -> list[MeasuredSample]:
    """Shapes are measured and pictures are drawn in another thread, while bands are measured."""

    def shapes_of(sample: Sample) -> ClassShapes | None:
        return measure_shapes(sample, plan.min_area) if sample.slide.measured_areas else None

    with ThreadPoolExecutor(max(min(usable_cores() - 1, 2), 1)) as helpers:
        shapes = helpers.map(shapes_of, opened.samples)
        if folder:
            write_pictures(folder, opened)
        bands = [measure_all_bands(s, plan, outlines=bool(folder)) for s in opened.samples]
        if folder and plan.bands:
            write_bands(folder, opened, bands, plan)
        cores = opened.microarray.cores if opened.microarray else [None]
        return [
            MeasuredSample(sample.slide, core, its_shapes, tuple(band.areas for band in its_bands))
            for sample, core, its_shapes, its_bands in zip(
                opened.samples, cores, shapes, bands, strict=True
            )
        ]


def _failed_samples(slide: CohortSlide, plan: MeasurePlan) -> list[MeasuredSample]:
    """The rows of a slide with no map. Its cores withhold their patients' figures."""
    if plan.layouts and (layout := plan.layouts.get(slide.name)):
        return [MeasuredSample(as_slide(slide, core), core) for core in cores_without_map(layout)]
    return [MeasuredSample(slide)]


def _describe(tables: CohortTables, plan: MeasurePlan) -> str:
    mapped = sum(bool(slide.summary) for slide in tables.slides)
    lines = [f"Measured {counted(mapped, 'slide')}."]
    if failed := len(tables.slides) - mapped:
        lines.append(f"Figures are NA for {counted(failed, 'slide')} with no map.")
    if tables.cores:
        found = sum(bool(core.measured_areas) for core in tables.cores)
        lines.append(
            f"Tissue was measured in {found:,} of {counted(len(tables.cores), 'core')}. Check "
            "their names in each slide's cores.png."
        )
    if plan.points:
        lines.append(f"The table has {counted(len(plan.points.positions), 'point')}.")
    return "\n".join(lines)
