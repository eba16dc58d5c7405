"""Mapping several slides into one folder, going on from whatever is already there."""

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple

from tissuefit.common import claims
from tissuefit.common.errors import OutputError, TissuefitError
from tissuefit.common.outputs import destination
from tissuefit.common.types import PathLike
from tissuefit.data.slide_list import SUMMARY, Listed, list_slides
from tissuefit.mapping import results_folder
from tissuefit.mapping.batch import Checked, check_slides, finish_each, raise_failures
from tissuefit.mapping.mapper import compile_for, map_slide, open_view, stamp_of
from tissuefit.mapping.options import MapOptions
from tissuefit.mapping.ratios import Ratio, parse_ratio
from tissuefit.mapping.results_folder import ResultsFolder
from tissuefit.mapping.scopes import pair_regions
from tissuefit.mapping.tables import UNFINISHED, Summary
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
    with claims.claimed(folder):
        results = ResultsFolder(folder)
        results.retire(listed)
        names = results.name(slides)
        named = {names[checked.slide.path]: checked for checked in slides}
        finished = _finished(request, named, results, overwrite)
        results.check_tables(overwrite=overwrite)
        _check_alike(folder, results.others(named), classifier, options.record(regions=has_regions))
        with claims.replacing(folder, overwrite):
            errors = _map_rest(request, named, finished, results, parsed, workers)
    summaries = {name: finished[name] for name in named if name in finished}
    raise_failures(errors, summaries)
    return summaries


def _finished(
    request: Request, slides: Mapping[str, Checked], results: ResultsFolder, overwrite: bool
) -> dict[str, Summary]:
    """The maps that need not be made again. Refuses if another would be lost."""
    finished = {}
    for name, (slide, fingerprint, _) in slides.items():
        if fingerprint:
            old, folder = results.summaries.get(name, {}), results.path / name
            stamp = stamp_of(*request, slide.path, fingerprint, slide.regions)
            is_done = stamp.is_of(old) and is_whole(folder, old)
            if is_done and claims.may_stand(results.path, folder / SUMMARY, overwrite):
                finished[name] = old
            else:
                check_map_folder(folder, overwrite=overwrite or stamp.is_like(old))
    if finished:
        _log.info("Already mapped: %d of %d slides", len(finished), len(slides))
    return finished


def _map_rest(
    request: Request,
    slides: Mapping[str, Checked],
    finished: dict[str, Summary],
    results: ResultsFolder,
    ratios: list[Ratio],
    workers: Workers,
) -> list[str]:
    """Adds to ``finished``, and returns the errors."""
    classifier = request.classifier

    def note(name: str, error: str | None) -> None:
        slide = slides[name].slide
        trained = bool(slide.patient) and classifier.trained_on.has_group(slide.patient or "")
        results.note(name, slide, finished.get(name), error, trained)

    def job(name: str, slide: Listed) -> _Job:
        regions = slide.regions and tuple(map(workers.place, slide.regions))
        return _Job(workers.place(slide.path), regions, workers.place(results.path / name))

    for name, checked in slides.items():
        note(name, None if name in finished else checked.error or UNFINISHED)
    errors = [checked.error for checked in slides.values() if checked.error]
    jobs = {n: job(n, c.slide) for n, c in slides.items() if not (c.error or n in finished)}
    if jobs and not workers.is_remote:
        compile_for(*request)  # What would stop every slide stops the run here.
    shared = request._replace(classifier=classifier.for_workers())
    try:
        with closing(finish_each(workers, _map_one, shared, jobs)) as outcomes:
            for name, outcome in outcomes:
                if isinstance(outcome, TissuefitError):
                    errors.append(str(outcome))
                else:
                    finished[name] = outcome
                note(name, None if name in finished else errors[-1])
    except BaseException:
        if finished:
            with suppress(OutputError):  # Even now, the tables agree with the folders.
                results.write_tables(classifier.describe(), ratios)
        raise
    if finished:
        results.write_tables(classifier.describe(), ratios)
    return errors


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
        if differ or summary["model"]["id"] != classifier.id:
            raise TissuefitError(
                f"{folder / name}: was mapped with another model or other options, and the tables "
                "would mix the two. Choose another output folder."
            )
