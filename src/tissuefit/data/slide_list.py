"""The slides that a command was given: as files, in folders, or in a table with their patients."""

import os
import re
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING, NamedTuple

from tissuefit.common.errors import TissuefitError
from tissuefit.common.frames import is_dataframe
from tissuefit.common.inputs import existing_path, files_under, find_files, is_folder
from tissuefit.common.types import PathLike
from tissuefit.common.wording import short_list
from tissuefit.data.groups import group_key
from tissuefit.data.mask_files import pair_masks
from tissuefit.data.table import PATH_COLUMNS, PATIENT_COLUMNS, TABLE_SUFFIXES, Table, read_table
from tissuefit.slides.annotations.pairing import barcodes_of
from tissuefit.slides.readers import SLIDE_SUFFIXES, is_slide, stem_of, without_parts

if TYPE_CHECKING:
    import pandas as pd

#: A slide, a folder of slides, or a table of them.
type SlideListSource = PathLike | pd.DataFrame

#: Two of the files that ``map`` writes for each slide. They identify a folder as a map's.
MASK, SUMMARY = "mask.ome.tif", "summary.json"
_PERSON = re.compile(r"patient|subject|participant|donor|^case|^pid$|^pat_")


class ListedSlide(NamedTuple):
    """A slide, which need not exist, and what a table says of it."""

    path: Path
    patient: str | None = None
    #: The table's other cells, by their titles.
    columns: tuple[tuple[str, str], ...] = ()
    #: The files in its ``annotations`` and ``regions`` columns. None if it has no such column.
    annotations: tuple[Path, ...] | None = None
    regions: tuple[Path, ...] | None = None
    #: The file of the table that lists it. A DataFrame has none.
    table: Path | None = None
    is_in_table: bool = False


def is_map_folder(folder: Path) -> bool:
    return (folder / MASK).exists() and (folder / SUMMARY).exists()


def slides_among(files: Iterable[Path]) -> list[Path]:
    """The files that are slides of their own, and not earlier maps or parts of other slides."""
    by_folder = defaultdict(list)
    for file in files:
        by_folder[file.parent].append(file)
    return [
        file
        for folder, in_folder in by_folder.items()
        if not is_map_folder(folder)
        for file in without_parts(in_folder)
    ]


def paths_among(sources: Iterable[SlideListSource]) -> list[Path]:
    """The files and folders among the sources. Each must exist."""
    return [existing_path(source) for source in sources if not is_dataframe(source)]


def list_slides(sources: Sequence[SlideListSource]) -> list[ListedSlide]:
    """Each slide once, from files, folders and tables. Masks and earlier maps are left out."""
    paths = paths_among(sources)
    tables = [path for path in paths if path.suffix.lower() in TABLE_SUFFIXES and path.is_file()]
    others = [path for path in paths if path not in tables]
    found = slides_among(find_files(others, SLIDE_SUFFIXES, "slides", is_slide))
    paired = pair_masks(found, [path for path in paths if path.is_dir()])
    masks = {mask for of_slide in paired.values() for mask in of_slide} - set(paths)
    found = [file for file in found if file not in masks]
    frames = [source for source in sources if is_dataframe(source)]
    slides = join_with_tables(found, [*map(read_table, tables), *map(read_table, frames)])
    if not slides:
        raise TissuefitError("No slides were given, other than the files of earlier maps.")
    return slides


def join_with_tables(found: Sequence[Path], tables: Sequence[Table]) -> list[ListedSlide]:
    """Each slide once: first those that the tables list, and then the rest of ``found``."""
    listed: dict[str, ListedSlide] = {}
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
        listed.setdefault(os.path.realpath(path), ListedSlide(path))
    slides = list(listed.values())
    unknown = [slide.path.name for slide in slides if slide.patient is None]
    if 0 < len(unknown) < len(slides):
        warnings.warn(
            f"{tables[0].name}: gives no patient for {short_list(unknown)}.", stacklevel=2
        )
    return slides


def _rows(table: Table, found: Sequence[Path]) -> Iterator[tuple[str, ListedSlide]]:
    column, patient = table.file_column(SLIDE_SUFFIXES), _patient_column(table)
    others = [
        name for name in table.titles if name not in {column, patient, "annotations", "regions"}
    ]
    by_name: dict[str, list[Path]] | None = None
    is_from_studio = (
        Path(table.name).name == "labelled.csv" and (table.folder / "studio.json").exists()
    )
    for row in table.rows:
        if not (cell := row.cells.get(column or "")):
            raise TissuefitError(f"{row.where}: names no slide. Fill it in, or remove the row.")
        path = table.file(cell)
        # A bare name, as in a clinical table, or a path on someone's Windows computer.
        if not _is_file(path) and (path.name == cell or PureWindowsPath(cell).drive):
            by_name = by_name or _by_name(found or _slides_under(table.folder))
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
        yield row.where, ListedSlide(path, stated, columns, annotations, regions, table.path, True)


def _is_file(path: Path) -> bool:
    return os.path.exists(path) and not is_folder(path)


def _patient_column(table: Table) -> str | None:
    found = table.column(PATIENT_COLUMNS)
    candidates = [title for name, title in table.titles.items() if _PERSON.search(name)]
    if found == "group" and candidates:  # In a clinical table, a group is as often a treatment.
        raise TissuefitError(
            f"{table.name}: either 'group' or {candidates[0]!r} could be the patient. Name that "
            "column patient."
        )
    if found is None and table.titles.keys() - {*PATH_COLUMNS, "annotations", "regions", "scanner"}:
        warnings.warn(
            f"{table.name}: has no patient column, so each slide stands alone. Name it patient.",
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
