"""Mapping several slides into one folder, going on from whatever is already there."""

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple

from tissuefit.common import claims
from tissuefit.common.errors import OutputError, TissuefitError
from tissuefit.common.inputs import existing, is_folder
from tissuefit.common.outputs import destination
from tissuefit.common.types import PathLike
from tissuefit.data.slide_list import SUMMARY, Listed, list_slides
from tissuefit.mapping import results_folder
from tissuefit.mapping.batch import check_slides, finish_each, raise_failures, report_faults
from tissuefit.mapping.mapper import compile_for, map_slide, open_view, stamp_of
from tissuefit.mapping.options import MapOptions
from tissuefit.mapping.ratios import Ratio, parse_ratio
from tissuefit.mapping.results_folder import ResultsFolder
from tissuefit.mapping.scopes import pair_regions
from tissuefit.mapping.stamps import Stamp
from tissuefit.mapping.tables import Summary
from tissuefit.mapping.tissue_map import check_map_folder, is_whole
from tissuefit.model.classifier import Classifier
from tissuefit.runtime.workers import Workers

_log = logging.getLogger(__name__)


class Request(NamedTuple):
    """What all the slides of a run share."""

    classifier: Classifier
    options: MapOptions


class _Job(NamedTuple):
    slide: Path
    regions: tuple[Path, ...] | None
    folder: Path


def map_slides(
    request: Request,
    sources: Sequence[PathLike],
    folder: Path,
    regions: Path | None,
    ratios: Iterable[str],
    workers: Workers,
    *,
    overwrite: bool,
) -> dict[str, Summary]:
    """Check every slide and output, then map each. Returns the summaries by folder name."""
    classifier, options = request
    options.check(classifier)
    parsed = [parse_ratio(text, classifier.classes) for text in ratios]
    _check_not_replaced(sources, folder)
    listed = pair_regions(list_slides(sources), regions)
    if has_regions := any(slide.regions is not None for slide in listed):
        listed = [slide._replace(regions=slide.regions or ()) for slide in listed]
    slides = check_slides(
        listed, lambda path: open_view(path, classifier.geometry, options.scale, options.vote)
    )
    searched = [path for path in map(existing, sources) if is_folder(path)]
    with claims.claimed(folder):
        results = ResultsFolder(folder)
        naming = results.name(slides, searched)
        # Even if every slide fails, the row of one that has broken since must not stay as it was.
        if any(c.fingerprint for c in slides) or not results.has_changed_slide(naming.names):
            report_faults(slides)
        named = {naming.names[checked.slide.path]: checked for checked in slides}
        stamps = {
            name: stamp_of(*request, slide.path, fingerprint, slide.regions)
            for name, (slide, fingerprint, _) in named.items()
            if fingerprint
        }
        former = {new: old for old, new in naming.renamed.items()}
        done = _already_mapped(stamps, former, results, overwrite)
        if done:
            _log.info("Already mapped: %d of %d slides", len(done), len(slides))
        results.check_tables(overwrite=overwrite)
        others = results.others([*named, *naming.renamed, *naming.gone])
        _check_alike(folder, others, classifier, options.record(regions=has_regions))
        awaited = {name: stamp for name, stamp in stamps.items() if name not in done}
        if awaited and not workers.is_remote:
            compile_for(*request)  # What would stop every slide stops the run here.

        results.follow_renames(naming)
        results.mark_gone(naming.gone)
        results.retire(named)
        for name, checked in named.items():
            results.enter(name, checked, classifier.trained_on)
        for name, stamp in awaited.items():
            results.mark_unfinished(name, stamp)
        jobs = {name: _job(named[name].slide, folder / name, workers) for name in awaited}
        with claims.replacing(folder, overwrite):
            failures = _map_and_tabulate(request, jobs, results, parsed, workers)
        results.warn_of_duplicates()
    errors = [checked.error for checked in slides if checked.error] + [*failures.values()]
    raise_failures(
        errors, summaries := {n: results.summaries[n] for n in stamps if n not in failures}
    )
    return summaries


def _already_mapped(
    stamps: Mapping[str, Stamp], former: Mapping[str, str], results: ResultsFolder, overwrite: bool
) -> set[str]:
    """The slides that need not be mapped again. Refuses if a map made in another way would be lost.

    ``former`` gives the name under which a renamed slide's map still lies.
    """
    done = set()
    for name, stamp in stamps.items():
        folder = results.path / former.get(name, name)
        old = results.summaries.get(folder.name, {})
        is_done = stamp.is_of(old) and is_whole(folder, old)
        if is_done and claims.may_stand(results.path, folder / SUMMARY, overwrite):
            done.add(name)
        else:
            check_map_folder(folder, overwrite=overwrite or stamp.has_settings_of(old))
    return done


def _job(slide: Listed, folder: Path, workers: Workers) -> _Job:
    regions = slide.regions and tuple(map(workers.place, slide.regions))
    return _Job(workers.place(slide.path), regions, workers.place(folder))


def _map_and_tabulate(
    request: Request,
    jobs: Mapping[str, _Job],
    results: ResultsFolder,
    ratios: list[Ratio],
    workers: Workers,
) -> dict[str, str]:
    """Returns the error of each slide that failed."""
    model, failures = request.classifier.describe(), {}

    def tabulate() -> None:
        if results.has_tables or results.summaries:
            results.write_tables(model, ratios)
        else:
            results.discard_new_record()

    # A kill must lose no patient, and leave no table that shows an outdated map.
    if jobs and results.has_tables:
        results.write_tables(model, ratios)
    elif jobs:
        results.write_record()
    shared = request._replace(classifier=request.classifier.for_workers())
    try:
        with closing(finish_each(workers, _map_one, shared, jobs)) as outcomes:
            for name, outcome in outcomes:
                results.mark_ended(name, outcome)
                if isinstance(outcome, TissuefitError):
                    failures[name] = str(outcome)
    except BaseException:
        with suppress(OutputError):  # Even now, the tables agree with the folders.
            tabulate()
        raise
    tabulate()
    return failures


def _map_one(request: Request, job: _Job) -> Summary:
    result = map_slide(request.classifier, job.slide, request.options, job.regions)
    result.save(job.folder, overwrite=True)
    return result.summary()


def _check_not_replaced(sources: Iterable[PathLike], folder: Path) -> None:
    outputs = [
        file for name in results_folder.FILES if (file := destination(folder / name)).exists()
    ]
    for source in map(os.path.expanduser, sources):
        if os.path.exists(source) and any(file.samefile(source) for file in outputs):
            raise TissuefitError(f"{source}: is also an output. Choose another folder for -o.")


def _check_alike(
    folder: Path, others: Mapping[str, Summary], classifier: Classifier, settings: Mapping[str, Any]
) -> None:
    for name, summary in others.items():
        differ = any(
            (summary.get(key) or None) != (value or None) for key, value in settings.items()
        )
        if differ or summary["model"].get("identity") != classifier.identity:
            raise TissuefitError(
                f"{folder / name}: was mapped with another model or other options, and the tables "
                "would mix the two. Choose another output folder."
            )
