"""The slides that a command was given: as files, in folders, or in a table with their patients."""

import os
import re
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from tissuefit.common.errors import TissuefitError
from tissuefit.common.inputs import existing, files_under, gather, is_folder, some
from tissuefit.common.types import PathLike
from tissuefit.data.groups import group_key
from tissuefit.data.mask_files import pair_masks
from tissuefit.data.table import PATH_COLUMNS, PATIENT_COLUMNS, TABLE_SUFFIXES, Table, read_table
from tissuefit.slides.annotations.pairing import barcodes_of
from tissuefit.slides.readers import SLIDE_SUFFIXES, is_slide, stem_of, without_parts

#: Two of the files that ``map`` writes for each slide, by which its folders are known.
MASK, SUMMARY = "mask.ome.tif", "summary.json"
_PERSON = re.compile(r"patient|subject|participant|donor|^case|^pid$|^pat_")


class Listed(NamedTuple):
    """A slide, which need not exist, and what a table says of it."""

    path: Path
    patient: str | None = None
    #: The table's other cells, by their titles.
    columns: tuple[tuple[str, str], ...] = ()
    #: The files in its ``annotations`` and ``regions`` columns. None if it has no such column.
    annotations: tuple[Path, ...] | None = None
    regions: tuple[Path, ...] | None = None
    table: Path | None = None


def is_map_folder(folder: Path) -> bool:
    return (folder / MASK).exists() and (folder / SUMMARY).exists()


def slides_among(files: Iterable[Path]) -> list[Path]:
    """Without the results of earlier maps, and without the pieces of other slides."""
    by_folder = defaultdict(list)
    for file in files:
        by_folder[file.parent].append(file)
    return [
        file
        for folder, its in by_folder.items()
        if not is_map_folder(folder)
        for file in without_parts(its)
    ]


def list_slides(sources: Iterable[PathLike]) -> list[Listed]:
    paths = [existing(s) for s in sources]
    tables = [path for path in paths if path.suffix.lower() in TABLE_SUFFIXES and path.is_file()]
    others = [path for path in paths if path not in tables]
    found = slides_among(gather(others, SLIDE_SUFFIXES, "slides", is_slide))
    paired = pair_masks(found, [path for path in paths if path.is_dir()])
    masks = {mask for its in paired.values() for mask in its} - set(paths)
    found = [file for file in found if file not in masks]
    slides = with_tables(found, [read_table(path) for path in tables])
    if not slides:
        raise TissuefitError("No slides were given, other than the files of earlier maps.")
    return slides


def with_tables(found: Sequence[Path], tables: Sequence[Table]) -> list[Listed]:
    """Each slide once: those of the tables, and then the rest of ``found``."""
    listed: dict[str, Listed] = {}
    spellings: dict[str, str] = {}
    for table in tables:
        for where, slide in _rows(table, found):
            earlier = listed.setdefault(os.path.realpath(slide.path), slide)
            if earlier.patient != slide.patient:
                raise TissuefitError(
                    f"{where}: {slide.path.name} was already given to the patient "
                    f"{earlier.patient}. Keep one row for it."
                )
            if earlier.table == slide.table and earlier[2:] != slide[2:]:
                raise TissuefitError(
                    f"{where}: {slide.path.name} has another row that differs. Keep one."
                )
            patient = slide.patient or ""
            if (other := spellings.setdefault(group_key(patient), patient)) != patient:
                raise TissuefitError(
                    f"{where}: the patients {other!r} and {patient!r} differ only in letter case, "
                    "spacing or zeros. Spell each patient one way."
                )
    for path in found:
        listed.setdefault(os.path.realpath(path), Listed(path))
    slides = list(listed.values())
    unknown = [slide.path.name for slide in slides if slide.patient is None]
    if 0 < len(unknown) < len(slides):
        warnings.warn(f"{tables[0].path}: gives no patient for {some(unknown)}.", stacklevel=2)
    return slides


def _rows(table: Table, found: Sequence[Path]) -> Iterator[tuple[str, Listed]]:
    column, patient = table.file_column(SLIDE_SUFFIXES), _patient_column(table)
    others = [
        name for name in table.titles if name not in {column, patient, "annotations", "regions"}
    ]
    by_name: dict[str, list[Path]] | None = None
    is_from_studio = (
        table.path.name == "labelled.csv" and table.path.with_name("studio.json").exists()
    )
    for row in table.rows:
        if not (cell := row.cells.get(column or "")):
            raise TissuefitError(f"{row.where}: names no slide. Fill it in, or remove the row.")
        path = table.file(cell)
        # A bare name, as in a clinical table, or a path on someone's Windows computer.
        if not _is_file(path) and (path.name == cell or PureWindowsPath(cell).drive):
            by_name = by_name or _by_name(found or _slides_under(table.path.parent))
            path, *more = by_name.get(path.name.casefold(), [path])
            if more:
                raise TissuefitError(
                    f"{row.where}: {cell} could be {path} or {more[0]}. Give its path."
                )
        annotations, regions = (
            tuple(map(table.file, filter(None, [row.value(name)])))
            if name in table.titles
            else None
            for name in ("annotations", "regions")
        )
        columns = tuple((table.titles[name], row.cells.get(name, "")) for name in others)
        stated = row.group(patient)
        if is_from_studio and stated in {stem_of(f) for f in (path, *(annotations or ()))}:
            stated = None  # Where no patient was known, release 0.3.0 wrote the slide's own name.
        yield row.where, Listed(path, stated, columns, annotations, regions, table.path)


def _is_file(path: Path) -> bool:
    return os.path.exists(path) and not is_folder(path)


def _patient_column(table: Table) -> str | None:
    found = table.column(PATIENT_COLUMNS)
    likelier = [title for name, title in table.titles.items() if _PERSON.search(name)]
    if found == "group" and likelier:  # In a clinical table, a group is as often a treatment.
        raise TissuefitError(
            f"{table.path}: either 'group' or {likelier[0]!r} could be the patient. Name that "
            "column patient."
        )
    if found is None and table.titles.keys() - {*PATH_COLUMNS, "annotations", "regions", "scanner"}:
        warnings.warn(
            f"{table.path}: has no patient column, so each slide stands alone. Name it patient.",
            stacklevel=2,
        )
    return found


def _slides_under(folder: Path) -> list[Path]:
    return slides_among(filter(is_slide, files_under(folder)))


def _by_name(slides: Iterable[Path]) -> dict[str, list[Path]]:
    by_name = defaultdict(list)
    for slide in slides:
        for name in {slide.name.casefold(), stem_of(slide).casefold(), *barcodes_of(slide)}:
            by_name[name].append(slide)
    return by_name
