"""Mapping several slides into one folder, with one table of areas."""

import json
import os
import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from tissuefit.common.errors import TissuefitError
from tissuefit.common.inputs import gather
from tissuefit.common.outputs import check_writable, staged_file, write_csv
from tissuefit.common.types import PathLike
from tissuefit.mapping.mapper import MapOptions, map_slide, open_view
from tissuefit.mapping.tissue_map import MASK, OVERLAY, SUMMARY, check_map_folder
from tissuefit.model.classifier import Classifier
from tissuefit.slides.readers import SLIDE_SUFFIXES

AREAS = "areas.csv"
_MEASURES = (
    "area_mm2",
    "share",
    "weighted_area_mm2",
    "weighted_share",
    "area_px",
    "weighted_area_px",
)
_HEADER = ("slide", "class", *_MEASURES)

Summary = dict[str, Any]


def map_slides(
    classifier: Classifier,
    sources: Iterable[PathLike],
    folder: Path,
    options: MapOptions,
    *,
    overwrite: bool,
) -> dict[str, Summary]:
    """Check every slide and output, then map each. Returns the summaries by folder name."""
    found = gather(sources, SLIDE_SUFFIXES, "slides")
    slides = _named([path for path in found if not _is_output(path)])
    if not slides:
        raise TissuefitError("Only the files of earlier maps were given. Give slides to map.")
    for path in slides.values():
        with open_view(classifier, path, options):
            pass
    for name in slides:
        check_map_folder(folder / name, overwrite=overwrite)
    check_writable(folder / AREAS, overwrite=overwrite or _is_our_table(folder / AREAS))
    kept = {name: summary for name, summary in _earlier_maps(folder).items() if name not in slides}
    for name, summary in kept.items():
        if (summary["model"]["id"], summary["vote_stride"]) != (classifier.id, options.vote):
            raise TissuefitError(
                f"{folder / name}: was mapped with another model or --vote, and {AREAS} would mix "
                "the two. Choose another output folder."
            )

    summaries: dict[str, Summary] = {}
    try:
        for name, path in slides.items():
            result = map_slide(classifier, path, options)
            result.save(folder / name, overwrite=overwrite)
            summaries[name] = result.summary()
    finally:
        if summaries:  # Even after a failure, the table agrees with the folders.
            _write_areas(folder)
    return summaries


def _named(paths: Sequence[Path]) -> dict[str, Path]:
    """A distinct folder name for each slide, even where letter case is ignored."""
    unique = list({os.path.abspath(path): path for path in paths}.values())
    stems = [
        Path(path.stem).stem if path.stem.lower().endswith(".ome") else path.stem for path in unique
    ]
    uses = Counter(stem.casefold() for stem in stems)
    named: dict[str, Path] = {}
    taken = {AREAS}
    for stem, path in zip(stems, unique, strict=True):
        if uses[stem.casefold()] > 1:
            stem = f"{path.absolute().parent.name}_{stem}_{path.suffix[1:]}"
        # Windows drops trailing dots and spaces, and "..": would leave the folder.
        name, copies = (stem := stem.strip(". ") or "slide"), 1
        while name.casefold() in taken:
            copies += 1
            name = f"{stem}_{copies}"
        taken.add(name.casefold())
        named[name] = path
    return named


def _is_output(path: Path) -> bool:
    return path.name in {MASK, OVERLAY} and (path.parent / SUMMARY).exists()


def _is_our_table(path: Path) -> bool:
    """Whether the table holds only what its folder's maps say, so that nothing can be lost."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.readline(200).strip() == ",".join(_HEADER).encode()


def _earlier_maps(folder: Path) -> dict[str, Summary]:
    summaries = {}
    for file in sorted(folder.glob(f"*/{SUMMARY}")):
        try:
            summary = json.loads(file.read_bytes())
            if {"tissuefit", "model", "classes", "vote_stride"} <= summary.keys():
                summaries[file.parent.name] = summary
        except (OSError, ValueError, AttributeError):
            warnings.warn(f"{file}: cannot be read, so it is left out of {AREAS}.", stacklevel=2)
    return summaries


def _write_areas(folder: Path) -> None:
    rows = [
        [slide, name, *("NA" if areas[key] is None else areas[key] for key in _MEASURES)]
        for slide, summary in _earlier_maps(folder).items()
        for name, areas in summary["classes"].items()
    ]
    with staged_file(folder / AREAS, overwrite=True) as scratch:
        write_csv(scratch, _HEADER, rows)
