"""Mapping several slides into one folder."""

from collections.abc import Iterable
from pathlib import Path

from tissuefit.common.errors import TissuefitError
from tissuefit.common.inputs import gather
from tissuefit.common.outputs import check_writable
from tissuefit.common.types import PathLike
from tissuefit.mapping import results_folder
from tissuefit.mapping.mapper import MapOptions, map_slide, open_view
from tissuefit.mapping.results_folder import AREAS, Summary
from tissuefit.mapping.tissue_map import check_map_folder
from tissuefit.model.classifier import Classifier
from tissuefit.slides.readers import SLIDE_SUFFIXES


def map_slides(
    classifier: Classifier,
    sources: Iterable[PathLike],
    folder: Path,
    options: MapOptions,
    *,
    overwrite: bool,
) -> dict[str, Summary]:
    """Check every slide and output, then map each. Returns the summaries by folder name."""
    slides = _plan(classifier, sources, folder, options, overwrite)
    classifier.runner()  # What would stop every slide stops the run here.
    summaries: dict[str, Summary] = {}
    failures = []
    try:
        for name, path in slides.items():
            try:
                result = map_slide(classifier, path, options)
            except TissuefitError as failure:
                failures.append(str(failure))
                continue
            result.save(folder / name, overwrite=overwrite)
            summaries[name] = result.summary()
    finally:
        if summaries:  # Even after an interruption, the table agrees with the folders.
            results_folder.write_areas(folder, results_folder.read_summaries(folder))
    if failures:
        others = [f"{len(summaries)} of {len(slides)} slides were mapped."] if summaries else []
        raise TissuefitError(" ".join(failures + others))
    return summaries


def _plan(
    classifier: Classifier,
    sources: Iterable[PathLike],
    folder: Path,
    options: MapOptions,
    overwrite: bool,
) -> dict[str, Path]:
    """The slides by folder name, if all can be opened and nothing would be lost."""
    distinct: dict[object, tuple[Path, str]] = {}
    for path in gather(sources, SLIDE_SUFFIXES, "slides"):
        if not results_folder.is_map_file(path):
            with open_view(classifier, path, options) as view:
                key = view.slide.series or path.resolve()
                distinct.setdefault(key, (path, view.slide.fingerprint()))
    if not distinct:
        raise TissuefitError("No slides were given, other than the files of earlier maps.")

    earlier = results_folder.read_summaries(folder)
    slides = results_folder.name_slides(dict(distinct.values()), earlier)
    for name in slides:
        check_map_folder(folder / name, overwrite=overwrite)
    replaceable = overwrite or results_folder.areas_are_redundant(folder, earlier)
    check_writable(folder / AREAS, overwrite=replaceable)
    for name in earlier.keys() - slides.keys():
        if (earlier[name]["model"]["id"], earlier[name]["vote_stride"]) != (
            classifier.id,
            options.vote,
        ):
            raise TissuefitError(
                f"{folder / name}: was mapped with another model or --vote, and {AREAS} would mix "
                "the two. Choose another output folder."
            )
    return slides
