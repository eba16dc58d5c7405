"""Reading tables: DataFrames, and files as spreadsheets and people save them."""

from __future__ import annotations

import csv
import datetime
import io
import math
import os
import re
import warnings
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tissuefit.common.errors import TissuefitError, explain_errors
from tissuefit.common.frames import is_dataframe
from tissuefit.common.wording import short_list

if TYPE_CHECKING:
    import pandas as pd

TABLE_SUFFIXES = frozenset({".csv", ".tsv", ".txt", ".xlsx", ".xlsm"})
MAX_BYTES = 1 << 30
#: The names under which a table may give each file and its patient, the likeliest first.
PATH_COLUMNS = ("path", "slide", "slide_id", "file", "filename", "image", "wsi")
PATIENT_COLUMNS = ("patient", "patient_id", "case", "case_id", "group")
_KNOWN = {*PATH_COLUMNS, *PATIENT_COLUMNS, "label"}
_SPELLINGS = {name.replace("_", ""): name for name in _KNOWN}
_HEADER_WITHIN, _HEADER_CHARACTERS = 50, 1 << 20
_DATAFRAME = "The DataFrame"
MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "<na>"}

#: Cells, with the number of their line.
_Line = tuple[int, list[str]]


class TableKind(NamedTuple):
    """How to recognise the header of one kind of table."""

    #: It has at least one of these columns. If there are none, it has no header.
    required: Sequence[str]
    known: Collection[str]
    #: What to tell the user if no line has a required column.
    remedy: str


_FILES = TableKind(
    PATH_COLUMNS,
    _KNOWN,
    "Start it with path,label,group for patches (group is optional), or with path,patient for "
    "slides.",
)


#: Cells that have no header, such as a grid.
HEADERLESS = TableKind((), (), "")


class TableText(NamedTuple):
    """The content of a text file, its separator, and the number of its header's line."""

    text: str
    delimiter: str
    header_line: int


class TableRow(NamedTuple):
    #: The file and line, for messages.
    where: str
    #: By column, with names in lower case and underscores for spaces.
    cells: dict[str, str]

    def value(self, column: str | None) -> str | None:
        """A cell, or None if it is empty or says NA."""
        cell = self.cells.get(column or "", "")
        return None if cell.lower() in MISSING else cell

    def group(self, column: str | None) -> str | None:
        """A group's name, or None if it is missing. The text "None" is a valid name."""
        cell = self.cells.get(column or "", "")
        return cell if cell.lower() == "none" else self.value(column)


class Table(NamedTuple):
    """The rows of a file or a DataFrame, as text.

    Attributes:
        path: Its file, or None for a DataFrame.
        titles: Each column's name as it was written, under its name in ``TableRow.cells``.
    """

    path: Path | None
    titles: dict[str, str]
    rows: list[TableRow]

    @property
    def name(self) -> str:
        """What messages call it."""
        return str(self.path or _DATAFRAME)

    @property
    def folder(self) -> Path:
        """The folder that its paths are relative to. For a DataFrame, the working directory."""
        return self.path.parent if self.path else Path()

    def column(self, names: Iterable[str]) -> str | None:
        """The first of these columns that the table has."""
        return next((name for name in names if name in self.titles), None)

    def file_column(self, suffixes: Collection[str]) -> str | None:
        """The column that names the files. One whose names have a known suffix is preferred."""
        first_row = self.rows[0].cells
        with_suffix = [
            name
            for name in PATH_COLUMNS
            if Path(first_row.get(name, "")).suffix.lower() in suffixes
        ]
        return self.column([*with_suffix, *PATH_COLUMNS])

    def file(self, cell: str) -> Path:
        """The path that a cell names."""
        return self.folder / os.path.expanduser(cell.replace("\\", "/"))


def read_table(source: Path | pd.DataFrame, kind: TableKind = _FILES) -> Table:
    """Read a text file, a workbook or a DataFrame. By default, it must have a column of files."""
    if is_dataframe(source):
        return _table_from_lines(None, _read_dataframe_lines(source, kind), kind)
    return _table_from_lines(source, read_lines(source, kind), kind)


def read_lines(path: Path, kind: TableKind) -> list[_Line]:
    """The cells of a text file or a workbook, from its header on."""
    return (_read_workbook_lines if is_workbook(path) else _read_text_lines)(path, kind)


def is_workbook(path: Path) -> bool:
    return path.suffix.lower().startswith(".xls")


def _table_from_lines(path: Path | None, lines: list[_Line], kind: TableKind) -> Table:
    """The first line is the header. Empty lines and repeats of the header are skipped."""
    table_name, titles = path or _DATAFRAME, lines[0][1]
    original_header = _names(titles)
    for index, name in enumerate(original_header):
        if name and (earlier := original_header[:index].count(name)):
            if name in kind.known:
                raise TissuefitError(f"{table_name}: has two {name} columns. Rename one.")
            titles[index] += f"_{earlier + 1}"
    header = _names(titles)
    rows = []
    for number, cells in lines[1:]:
        where = f"{table_name}, {'line' if path else 'row'} {number}"
        if any(cells[len(header) :]):
            raise TissuefitError(
                f"{where}: has more cells than the header. Quote any text with a separator in it."
            )
        if any(cells) and _names(cells) != original_header:
            rows.append(TableRow(where, dict(zip(header, cells, strict=False))))
    if not rows:
        raise TissuefitError(f"{table_name}: has a header but no rows. Fill it in.")
    named_titles = {name: title for name, title in zip(header, titles, strict=True) if name}
    return Table(path, named_titles, rows)


def _read_dataframe_lines(frame: pd.DataFrame, kind: TableKind) -> list[_Line]:
    """The column names and then the rows, numbered by position. A named index is a column too."""
    index_names = [name for name in frame.index.names if name and name not in frame.columns]
    frame = frame.reset_index(index_names) if index_names else frame
    titles = [str(title).strip() for title in frame.columns]
    if set(_names(titles)).isdisjoint(kind.required):
        raise TissuefitError(
            f"{_DATAFRAME}: has no {kind.required[0]} column. Its columns are "
            f"{short_list(titles) or 'none'}. Rename the one that you mean."
        )
    rows = frame.astype(object).where(frame.notna(), None).itertuples(index=False, name=None)
    return [(-1, titles), *enumerate([as_text(value) for value in row] for row in rows)]


def column_name(title: str) -> str:
    """A title in lower case with underscores. Known names match however they are punctuated."""
    name = "_".join(title.lower().split())
    return _SPELLINGS.get(re.sub(r"[\W_]", "", name), name)


def _names(cells: Sequence[str]) -> list[str]:
    return [column_name(cell) for cell in cells]


def _find_header(lines: Iterable[_Line], kind: TableKind) -> tuple[int, int] | None:
    """The likeliest header line: how many known column names it has, and its line number.

    The line with the most wins, because a title line may hold one such name by chance.
    Cells with no header start at the first line, and are scored by the longest.
    """
    if not kind.required:
        longest = max((len(cells) for _, cells in islice(lines, _HEADER_WITHIN)), default=0)
        return (longest, 1) if longest else None
    scored = [
        (len(names.intersection(kind.known)), -number)
        for number, cells in islice(lines, _HEADER_WITHIN)
        if (names := set(_names(cells))).intersection(kind.required)
    ]
    return (max(scored)[0], -max(scored)[1]) if scored else None


def _no_header_error(path: Path, kind: TableKind) -> TissuefitError:
    if not kind.required:
        return TissuefitError(f"{path}: is empty. Fill it in.")
    return TissuefitError(f"{path}: has no header with a {kind.required[0]} column. {kind.remedy}")


def read_text(path: Path, kind: TableKind) -> TableText:
    """Decode a text file, and find the separator that gives the best header."""
    from bs4 import UnicodeDammit

    with explain_text_errors(path):
        if path.stat().st_size > MAX_BYTES:
            raise TissuefitError(f"{path}: is over 1 GiB. Split it, and give all the parts.")
        # Excel marks its Unicode text, and writes its ordinary CSV in the Windows code page.
        decoded = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "cp1252"])
        text = decoded.unicode_markup or ""
        start = text[:_HEADER_CHARACTERS]
        found = {
            mark: header
            for mark in ",;\t|"
            if (header := _find_header(_split(start, mark, strict=False), kind))
        }
    if not found:
        raise _no_header_error(path, kind)
    delimiter = max(found, key=lambda mark: found[mark][0])
    return TableText(text, delimiter, found[delimiter][1])


def explain_text_errors(path: Path) -> AbstractContextManager[None]:
    remedy = 'Save it as "CSV UTF-8", and close any open quotes.'
    return explain_errors(f"{path}: cannot be read", remedy, OSError, ValueError, csv.Error)


def _split(text: str, delimiter: str, *, strict: bool) -> Iterator[_Line]:
    rows = csv.reader(
        io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True, strict=strict
    )
    return ((rows.line_num, [cell.strip() for cell in row]) for row in rows)


def _read_text_lines(path: Path, kind: TableKind) -> list[_Line]:
    text, delimiter, header_line = read_text(path, kind)
    with explain_text_errors(path):
        return [line for line in _split(text, delimiter, strict=True) if line[0] >= header_line]


def _read_workbook_lines(path: Path, kind: TableKind) -> list[_Line]:
    """The lines from the header on, of the one sheet that has a header."""
    import openpyxl

    damage = (OSError, ValueError, KeyError, TypeError, SyntaxError, zipfile.BadZipFile, zlib.error)
    with (
        explain_errors(
            f"{path}: cannot be read as a workbook", "Save it again, or as CSV.", *damage
        ),
        warnings.catch_warnings(action="ignore"),  # About styles, which do not matter here.
        path.open("rb") as file,
    ):
        if sum(member.file_size for member in zipfile.ZipFile(file).infolist()) > MAX_BYTES:
            raise TissuefitError(f"{path}: holds over 1 GiB. Split it, and give all the parts.")
        found = {}
        for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
            sheet.reset_dimensions()  # Programs misstate them.
            header = (
                _find_header(_cells(sheet.rows), kind) if sheet.sheet_state == "visible" else None
            )
            if header:
                found[sheet.title] = [line for line in _cells(sheet.rows) if line[0] >= header[1]]
    if len(found) > 1:
        raise TissuefitError(
            f"{path}: the sheets {' and '.join(map(repr, found))} each hold a table. Save "
            "the one that you mean on its own."
        )
    if not found:
        raise _no_header_error(path, kind)
    return found.popitem()[1]


def _cells(rows: Iterable[Sequence[object]]) -> Iterator[_Line]:
    return ((number, [_cell_text(cell) for cell in row]) for number, row in enumerate(rows, 1))


def _cell_text(cell: Any) -> str:
    if type(cell.value) is int and set(cell.number_format) == {"0"}:  # An id that is shown as 007.
        return str(cell.value).zfill(len(cell.number_format))
    return as_text(cell.value)


def as_text(value: object) -> str:
    """A value as a person would type it into a table. A missing one is empty."""
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, float | np.floating):
        return "" if math.isnan(value) else f"{value:.15g}"
    return "" if value is None else str(value).strip()
