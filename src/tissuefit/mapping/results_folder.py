"""A folder of maps: what it already holds, what each new slide is called, and areas.csv."""

import json
import warnings
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from tissuefit.common.outputs import destination, staged_file, write_csv
from tissuefit.mapping.tissue_map import MASK, OVERLAY, SUMMARY

AREAS = "areas.csv"
_MEASURES = (
    "area_mm2",
    "share",
    "weighted_area_mm2",
    "weighted_share",
    "area_px",
    "weighted_area_px",
)

Summary = dict[str, Any]


def is_map_file(path: Path) -> bool:
    return path.name in {MASK, OVERLAY} and (path.parent / SUMMARY).exists()


def read_summaries(folder: Path) -> dict[str, Summary]:
    """The maps in a folder, by name."""
    summaries = {}
    for file in sorted(destination(folder).glob(f"*/{SUMMARY}")):
        try:
            summary = json.loads(file.read_bytes())
            if {
                "tissuefit",
                "slide",
                "slide_id",
                "model",
                "classes",
                "vote_stride",
            } <= summary.keys():
                summaries[file.parent.name] = summary
        except (OSError, ValueError, AttributeError):
            warnings.warn(f"{file}: cannot be read, so it is left out of {AREAS}.", stacklevel=2)
    return summaries


def name_slides(slides: Mapping[Path, str], earlier: Mapping[str, Summary]) -> dict[str, Path]:
    """A folder name for each slide, given with its fingerprint.

    A slide that was mapped before keeps its name, and no slide takes the name of another, even
    where letter case is ignored.
    """
    known: dict[tuple[str, str], list[str]] = {}
    for name, summary in earlier.items():
        known.setdefault((summary["slide"], summary["slide_id"]), []).append(name)
    taken = {AREAS, *map(str.casefold, earlier)}
    uses = Counter(_stem(path).casefold() for path in slides)
    named = {}
    for path, fingerprint in slides.items():
        if names := known.get((path.name, fingerprint)):
            named[names.pop(0)] = path
            continue
        stem = _stem(path)
        if uses[stem.casefold()] > 1 or stem.casefold() in taken:
            stem = f"{path.absolute().parent.name}_{stem}_{path.suffix[1:]}"
        name, copies = stem, 1
        while name.casefold() in taken:
            copies += 1
            name = f"{stem}_{copies}"
        taken.add(name.casefold())
        named[name] = path
    return named


def write_areas(folder: Path, summaries: Mapping[str, Summary]) -> None:
    rows = [
        [slide, name, *("NA" if areas[key] is None else areas[key] for key in _MEASURES)]
        for slide, summary in summaries.items()
        for name, areas in summary["classes"].items()
    ]
    with staged_file(folder / AREAS, overwrite=True) as scratch:
        write_csv(scratch, ("slide", "class", *_MEASURES), rows)


def areas_are_redundant(folder: Path, summaries: Mapping[str, Summary]) -> bool:
    """Whether areas.csv holds only what the maps beside it say, so that rewriting loses nothing."""
    if not (table := destination(folder / AREAS)).is_file():
        return False
    with TemporaryDirectory() as scratch:
        write_areas(Path(scratch), summaries)
        expected = Path(scratch, AREAS).read_bytes()
    return set(table.read_bytes().splitlines()) <= set(expected.splitlines())


def _stem(path: Path) -> str:
    stem = Path(path.stem).stem if path.stem.lower().endswith(".ome") else path.stem
    # Windows drops trailing dots and spaces, and two dots would leave the folder.
    return stem.strip(". ") or "slide"
