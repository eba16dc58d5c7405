"""Reading the lab's layout of a tissue microarray, as a grid or as a list."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

import pandas as pd

from tissuefit.common.errors import TissuefitError
from tissuefit.common.inputs import existing_path, files_under
from tissuefit.common.types import PathLike
from tissuefit.common.wording import short_list
from tissuefit.data import table
from tissuefit.measures.maps import FinishedMaps
from tissuefit.measures.tma.layout_grid import NO_PATIENT, are_labels, cells_of_grid
from tissuefit.measures.tma.names import MAX_LINES, parse_place, place_name
from tissuefit.slides.annotations.pairing import pair

_NAME_COLUMNS = ("core", "position", "core_id", "tma_core", "spot")
_COLUMN_COLUMNS = ("column", "col")
_SLIDE_COLUMNS = ("slide", "slide_id", "image", "file", "tma")
_LIST = table.TableKind(
    (*_NAME_COLUMNS, "row"),
    {*_NAME_COLUMNS, "row", *_COLUMN_COLUMNS, *table.PATIENT_COLUMNS},
    "Start it with core,patient or with row,column,patient.",
)
_BLANK = {*table.MISSING, "x", "blank", "empty", "gap", "spacer", "0"}


class LayoutCore(NamedTuple):
    """One core that the layout lists. A control or a marker has no patient."""

    name: str
    patient: str | None
    columns: dict[str, str]


class Layout(NamedTuple):
    """The cores of one array, by their rows and columns from 0. ``name`` is for messages."""

    name: str
    cores: dict[tuple[int, int], LayoutCore]


def read_layouts(source: PathLike | pd.DataFrame, maps: FinishedMaps) -> dict[str, Layout]:
    """Each slide's layout: from one file, a list with a slide column, or a folder of files."""
    given = source if isinstance(source, pd.DataFrame) else existing_path(source)
    where = "The DataFrame" if isinstance(given, pd.DataFrame) else str(given)
    if isinstance(given, Path) and given.is_dir():
        layouts = _read_folder(given, maps)
    else:
        by_slide = _read_layout(given)
        if None in by_slide and len(maps.slides) > 1:
            raise TissuefitError(
                f"{where}: does not say which of the {len(maps.slides):,} slides it is for. Give "
                "a list with a slide column, or a folder with a layout named after each slide."
            )
        names = {cell: _slide_in(cell, maps) if cell else maps.slides[0].name for cell in by_slide}
        if unknown := [repr(cell) for cell, name in names.items() if name is None]:
            raise TissuefitError(
                f"{where}: names {short_list(unknown)}, which no map is of, so its patients would "
                "lack those cores. Map that slide, correct its name, or remove its rows."
            )
        if len(set(names.values())) < len(names):
            raise TissuefitError(f"{where}: writes one slide's name in two ways. Choose one.")
        layouts = {name: by_slide[cell] for cell, name in names.items() if name}
    if missing := [slide.name for slide in maps.slides if slide.name not in layouts]:
        raise TissuefitError(
            f"{where}: has no layout for {short_list(missing)}. Add one, under the slide's name."
        )
    return layouts


def _slide_in(cell: str, maps: FinishedMaps) -> str | None:
    return maps.slide_named().get(PureWindowsPath(cell).name.casefold())


def _read_folder(folder: Path, maps: FinishedMaps) -> dict[str, Layout]:
    paths = maps.stand_in_paths()
    layouts: dict[str, Layout] = {}
    files = {f: f.stem for f in files_under(folder) if f.suffix.lower() in table.TABLE_SUFFIXES}
    paired = pair(paths.values(), files)
    for name, path in paths.items():
        found = []
        for file in paired.get(path, ()):
            for cell, layout in _read_layout(file).items():
                if cell and _slide_in(cell, maps) != name:
                    raise TissuefitError(
                        f"{file}: is named after {name}, but lists {cell!r}. Correct one of them."
                    )
                found.append(layout)
        if len(found) > 1:
            raise TissuefitError(f"{folder}: has {len(found)} layouts for {name}. Keep one.")
        layouts |= {name: found[0]} if found else {}
    return layouts


def _read_layout(source: Path | pd.DataFrame) -> dict[str | None, Layout]:
    """The layouts in a file, by the slides that it names, or under None."""
    if isinstance(source, Path):
        name, lines = (
            str(source),
            [cells for _, cells in table.read_lines(source, table.HEADERLESS)],
        )
        headers = lines[:50]
    else:
        name, headers = "The DataFrame", [list(map(str, source.columns))]
        filled = source.astype(object).where(source.notna(), None)
        lines = [list(map(table.as_text, row)) for row in filled.to_numpy()]
    if any(map(_is_list_header, headers)):
        layouts = _from_list(table.read_table(source, _LIST))
    else:
        if isinstance(source, pd.DataFrame):
            lines = _labels_of_frame(headers[0]) + lines
        cores = {place: _core(own, text, {}) for place, own, text in cells_of_grid(name, lines)}
        layouts = {None: Layout(name, {place: core for place, core in cores.items() if core})}
    if not layouts or any(len(layout.cores) < 2 for layout in layouts.values()):
        raise TissuefitError(
            f"{name}: has under two cores. Give a grid of patients, or a list with core and "
            "patient columns."
        )
    return layouts


def _is_list_header(cells: Sequence[str]) -> bool:
    names = set(map(table.column_name, cells))
    return len(names.intersection(_LIST.known)) >= 2 or (
        bool(names.intersection(_NAME_COLUMNS)) and not are_labels(list(cells[1:]))
    )


def _labels_of_frame(columns: list[str]) -> list[list[str]]:
    """The line of labels that a DataFrame's columns make, or no line if they only count from 0."""
    if columns == list(map(str, range(len(columns)))):
        return []
    if are_labels(columns) or are_labels(columns[1:]):
        return [columns]
    raise TissuefitError(
        f"The DataFrame: its columns {short_list(columns)} could be a row of the array. Read the "
        "grid with header=None, or give the file itself."
    )


def _core(name: str, patient: str, columns: dict[str, str]) -> LayoutCore | None:
    """The core in a place, or None if the place is blank."""
    if patient.lower() in _BLANK:
        return None
    return LayoutCore(name, None if NO_PATIENT.search(patient) else patient, columns)


def _from_list(listed: table.Table) -> dict[str | None, Layout]:
    name_column, patient = listed.column(_NAME_COLUMNS), listed.column(table.PATIENT_COLUMNS)
    slide, across = listed.column(_SLIDE_COLUMNS), listed.column(_COLUMN_COLUMNS)
    has_lines = across is not None and "row" in listed.titles
    if patient is None or not (name_column or has_lines):
        raise TissuefitError(
            f"{listed.name}: lacks a column for the patient or the core's place. {_LIST.remedy}"
        )
    used = {patient, slide, *(("row", across) if has_lines else (name_column,))}
    others = {column: title for column, title in listed.titles.items() if column not in used}
    by_slide: dict[str | None, dict[tuple[int, int], LayoutCore | None]] = defaultdict(dict)
    for row in listed.rows:
        cells = defaultdict(str, row.cells)
        written = f"{cells['row']}-{cells[across or '']}" if has_lines else cells[name_column or ""]
        if (place := parse_place(written.replace(".0", ""))) is None:
            raise TissuefitError(
                f"{row.where}: {written!r} is not a place. Give a row and a column as letters, or "
                f"as numbers from 1 to {MAX_LINES}, as in B-7."
            )
        if slide and not cells[slide]:
            raise TissuefitError(f"{row.where}: names no slide. Fill it in.")
        cores = by_slide[cells[slide] if slide else None]
        if place in cores:
            raise TissuefitError(f"{row.where}: {written} was already listed. Keep one row for it.")
        columns = {title: cells[column] for column, title in others.items()}
        cores[place] = _core(place_name(*place) if has_lines else written, cells[patient], columns)
    return {
        slide: Layout(listed.name, {place: core for place, core in cores.items() if core})
        for slide, cores in by_slide.items()
    }
