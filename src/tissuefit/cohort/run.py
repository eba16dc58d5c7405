"""Mapping several slides into one folder, and resuming from the maps that are already there."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from tissuefit.cohort import resume
from tissuefit.cohort.batch import check_slides, raise_failures, report_unreadable, run_each_slide
from tissuefit.cohort.result import CohortMaps
from tissuefit.cohort.resume import ResultsFolder
from tissuefit.cohort.tables import check_ratio_names
from tissuefit.common import locks
from tissuefit.common.errors import OutputError, TissuefitError
from tissuefit.common.inputs import is_folder
from tissuefit.common.outputs import resolve_path
from tissuefit.data.slide_list import (
    SUMMARY,
    ListedSlide,
    SlideListSource,
    list_slides,
    paths_among,
)
from tissuefit.mapping.mapper import compile_for, map_slide, open_view, provenance_of
from tissuefit.mapping.options import MapOptions
from tissuefit.mapping.provenance import ResultProvenance
from tissuefit.mapping.ratios import Ratio, parse_ratio
from tissuefit.mapping.roi import pair_regions
from tissuefit.mapping.summary import MapSettings, MapSummary
from tissuefit.mapping.writers import check_map_folder, has_all_files
from tissuefit.model.classifier import Classifier
from tissuefit.runtime.workers import Workers

_log = logging.getLogger(__name__)


class MapRequest(NamedTuple):
    """What all the slides of a run share."""

    classifier: Classifier
    options: MapOptions


class _Job(NamedTuple):
    slide: Path
    regions: tuple[Path, ...] | None
    folder: Path


def map_slides(
    request: MapRequest,
    sources: Sequence[SlideListSource],
    folder: Path,
    regions: Path | None,
    ratios: Iterable[str],
    workers: Workers,
    *,
    overwrite: bool,
) -> CohortMaps:
    """Check every slide and output, and then map each slide that has no up-to-date map."""
    parsed = check_request(request, ratios)
    _check_not_replaced(sources, folder)
    listed = pair_regions(list_slides(sources), regions)
    searched = [path for path in paths_among(sources) if is_folder(path)]
    return map_listed_slides(
        request, listed, folder, parsed, workers, searched, overwrite=overwrite
    )


def check_request(request: MapRequest, ratios: Iterable[str]) -> list[Ratio]:
    """Refuse options that the model cannot take. Returns the parsed ratios."""
    classifier, options = request
    options.check(classifier)
    parsed = [parse_ratio(text, classifier.classes) for text in ratios]
    check_ratio_names(parsed, classifier.classes, "mm2" if classifier.mpp else "px")
    return parsed


def map_listed_slides(
    request: MapRequest,
    listed: Sequence[ListedSlide],
    folder: Path,
    ratios: list[Ratio],
    workers: Workers,
    searched: Sequence[Path] = (),
    *,
    overwrite: bool,
) -> CohortMaps:
    """Map slides that are already listed. ``searched`` are the folders in which they were found."""
    classifier, options = request
    if has_regions := any(slide.regions is not None for slide in listed):
        listed = [slide._replace(regions=slide.regions or ()) for slide in listed]
    slides = check_slides(
        listed, lambda path: open_view(path, classifier.geometry, options.scale, options.vote)
    )
    with locks.lock_folder(folder):
        results = ResultsFolder(folder)
        naming = results.name_slides(slides, searched)
        # Stop here if no slide opens, unless one of them has changed since it was mapped. The run
        # must then go on, so that the tables do not keep that slide's outdated row.
        if any(c.fingerprint for c in slides) or not results.has_changed_slide(naming.names):
            report_unreadable(slides)
        named = {naming.names[checked.slide.path]: checked for checked in slides}
        provenances = {
            name: provenance_of(*request, slide.path, fingerprint, slide.regions)
            for name, (slide, fingerprint, _) in named.items()
            if fingerprint
        }
        old_names = {new: old for old, new in naming.renamed.items()}
        done = _already_mapped(provenances, old_names, results, overwrite)
        if done:
            _log.info("Already mapped: %d of %d slides", len(done), len(slides))
        results.check_tables(overwrite=overwrite)
        others = results.others([*named, *naming.renamed, *naming.gone])
        _check_alike(folder, others, classifier, options.settings(regions=has_regions))
        awaited = {name: provenance for name, provenance in provenances.items() if name not in done}
        if awaited and not workers.is_remote:
            compile_for(*request)  # Compile now, so that a bad model fails only once.

        results.follow_renames(naming)
        results.mark_gone(naming.gone)
        results.drop_unlisted(named)
        for name, checked in named.items():
            results.record_slide(name, checked, classifier.trained_on)
        for name, provenance in awaited.items():
            results.mark_unfinished(name, provenance)
        jobs = {name: _job(named[name].slide, folder / name, workers) for name in awaited}
        with locks.resumable_overwrite(folder, overwrite):
            failures = _map_and_tabulate(request, jobs, results, ratios, workers)
        results.warn_of_duplicates()
    errors = [checked.error for checked in slides if checked.error] + [*failures.values()]
    summaries = {name: results.summaries[name] for name in provenances if name not in failures}
    maps = CohortMaps(summaries, results.tables(classifier, ratios))
    raise_failures(errors, maps)
    return maps


def _already_mapped(
    provenances: Mapping[str, ResultProvenance],
    former: Mapping[str, str],
    results: ResultsFolder,
    overwrite: bool,
) -> set[str]:
    """The slides whose maps are up to date.

    A map that was made with another model or other settings is refused unless ``overwrite`` is set.
    ``former`` gives the old name of each renamed slide, which its map's folder still has.
    """
    done = set()
    for name, provenance in provenances.items():
        folder = results.path / former.get(name, name)
        old = results.summaries.get(folder.name)
        is_done = old and old.provenance == provenance and has_all_files(folder, old)
        if is_done and locks.can_keep_result(results.path, folder / SUMMARY, overwrite):
            done.add(name)
        else:
            has_same_settings = (
                old is not None and old.provenance.settings_id == provenance.settings_id
            )
            check_map_folder(folder, overwrite=overwrite or has_same_settings)
    return done


def _job(slide: ListedSlide, folder: Path, workers: Workers) -> _Job:
    regions = slide.regions and tuple(map(workers.shared_path, slide.regions))
    return _Job(workers.shared_path(slide.path), regions, workers.shared_path(folder))


def _map_and_tabulate(
    request: MapRequest,
    jobs: Mapping[str, _Job],
    results: ResultsFolder,
    ratios: list[Ratio],
    workers: Workers,
) -> dict[str, str]:
    """Map the slides and write the tables. Returns the error of each slide that failed."""
    model, failures = request.classifier, {}

    def tabulate() -> None:
        if results.has_tables or results.summaries:
            results.write_tables(model, ratios)
        else:
            results.discard_new_record()

    # Write first, so that a killed run loses no slide's patient and leaves no outdated table.
    if jobs and results.has_tables:
        results.write_tables(model, ratios)
    elif jobs:
        results.write_record()
    shared = request._replace(classifier=request.classifier.for_workers())
    try:
        with closing(run_each_slide(workers, _map_one, shared, jobs)) as outcomes:
            for name, outcome in outcomes:
                results.mark_ended(name, outcome)
                if isinstance(outcome, TissuefitError):
                    failures[name] = str(outcome)
    except BaseException:
        with suppress(OutputError):  # Even after an interruption, the tables must match the maps.
            tabulate()
        raise
    tabulate()
    return failures


def _map_one(request: MapRequest, job: _Job) -> MapSummary:
    result = map_slide(request.classifier, job.slide, request.options, job.regions)
    result.save(job.folder, overwrite=True)
    return result.typed_summary


def _check_not_replaced(sources: Iterable[SlideListSource], folder: Path) -> None:
    outputs = [file for name in resume.FILES if (file := resolve_path(folder / name)).exists()]
    for source in paths_among(sources):
        if any(file.samefile(source) for file in outputs):
            raise TissuefitError(f"{source}: is also an output. Choose another output folder.")


def _check_alike(
    folder: Path, others: Mapping[str, MapSummary], classifier: Classifier, settings: MapSettings
) -> None:
    """Refuse to put maps of different models or settings into one table."""
    for name, summary in others.items():
        if not summary.is_like(classifier.identity, settings):
            raise TissuefitError(
                f"{folder / name}: was mapped with another model or other options, and the tables "
                "would mix the two. Choose another output folder."
            )
