"""Tables, as spreadsheets and people save them."""

import csv
import datetime
import io
import re
import warnings
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from tissuefit.common.errors import TissuefitError, explained

TABLE_SUFFIXES = frozenset({".csv", ".tsv", ".txt", ".xlsx", ".xlsm"})
MAX_BYTES = 1 << 30
#: The names under which a table may give each file and its patient, the likeliest first.
PATH_COLUMNS = ("path", "slide", "slide_id", "file", "filename", "image", "wsi")
PATIENT_COLUMNS = ("patient", "patient_id", "case", "case_id", "group")
_KNOWN = {*PATH_COLUMNS, *PATIENT_COLUMNS, "label"}
_SPELLINGS = {name.replace("_", ""): name for name in _KNOWN}
_HEADER_WITHIN = 50
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-"}

#: Cells, with the number of their line.
_Line = tuple[int, list[str]]


class Header(NamedTuple):
    """How to recognise the header of one kind of table."""

    #: It has at least one of these columns.
    required: Sequence[str]
    known: Collection[str]
    #: What to tell the user if no line has a required column.
    remedy: str


_FILES = Header(
    PATH_COLUMNS,
    _KNOWN,
    "Start it with path,label,group for patches (group is optional), or with path,patient for "
    "slides.",
)


class Row(NamedTuple):
    #: The file and line, for messages.
    where: str
    #: By column, with names in lower case and underscores for spaces.
    cells: dict[str, str]

    def value(self, column: str | None) -> str | None:
        """A cell, or None if it is empty or says NA."""
        cell = self.cells.get(column or "", "")
        return None if cell.lower() in _MISSING else cell

    def group(self, column: str | None) -> str | None:
        """As ``value``, for the name of a patient or group, which may be None."""
        cell = self.cells.get(column or "", "")
        return cell if cell.lower() == "none" else self.value(column)


class Table(NamedTuple):
    path: Path
    #: Each column's name as it was written, under its name in ``Row.cells``.
    titles: dict[str, str]
    rows: list[Row]

    def column(self, names: Iterable[str]) -> str | None:
        """The first of these that the table has."""
        return next((name for name in names if name in self.titles), None)

    def file_column(self, suffixes: Collection[str]) -> str | None:
        """Of the columns that may name files, the first with a suffix, or else the first."""
        first = self.rows[0].cells
        whole = (
            name for name in PATH_COLUMNS if Path(first.get(name, "")).suffix.lower() in suffixes
        )
        return self.column([*whole, *PATH_COLUMNS])

    def file(self, cell: str) -> Path:
        return self.path.parent / cell.replace("\\", "/")


def read_table(path: Path, kind: Header = _FILES) -> Table:
    """The rows under the header. By default, that is the first line to name a column of files."""
    if path.stat().st_size > MAX_BYTES:
        raise TissuefitError(f"{path}: is over 1 GiB. Split it, and give all the parts.")
    read = _sheet if path.suffix.lower().startswith(".xls") else _text
    (_, titles), *lines = read(path, kind)
    repeated = _names(titles)
    for index, name in enumerate(repeated):
        if name and (earlier := repeated[:index].count(name)):
            if name in kind.known:
                raise TissuefitError(f"{path}: has two {name} columns. Rename one.")
            titles[index] += f"_{earlier + 1}"
    header = _names(titles)
    rows = []
    for number, cells in lines:
        where = f"{path}, line {number}"
        if any(cells[len(header) :]):
            raise TissuefitError(
                f"{where}: has more cells than the header. Quote any text with a separator in it."
            )
        if any(cells) and _names(cells) != repeated:
            rows.append(Row(where, dict(zip(header, cells, strict=False))))
    if not rows:
        raise TissuefitError(f"{path}: has a header but no rows. Fill it in.")
    return Table(
        path, {name: title for name, title in zip(header, titles, strict=True) if name}, rows
    )


def column_name(title: str) -> str:
    """In lower case with underscores. A name that we know is found however it is punctuated."""
    name = "_".join(title.lower().split())
    return _SPELLINGS.get(re.sub(r"[\W_]", "", name), name)


def _names(cells: Sequence[str]) -> list[str]:
    return [column_name(cell) for cell in cells]


def _header(lines: Iterable[_Line], kind: Header) -> tuple[int, int] | None:
    """How many known names the best line has, and its number. A title may hold one by chance."""
    scored = [
        (len(names.intersection(kind.known)), -number)
        for number, cells in islice(lines, _HEADER_WITHIN)
        if (names := set(_names(cells))).intersection(kind.required)
    ]
    return (max(scored)[0], -max(scored)[1]) if scored else None


def _no_header(path: Path, kind: Header) -> TissuefitError:
    return TissuefitError(f"{path}: has no header with a {kind.required[0]} column. {kind.remedy}")


def _text(path: Path, kind: Header) -> list[_Line]:
    """The lines from the header on, split by the separator that gives the best header."""
    from bs4 import UnicodeDammit

    def lines(delimiter: str, strict: bool) -> Iterator[_Line]:
        rows = csv.reader(
            io.StringIO(text, newline=None),
            delimiter=delimiter,
            skipinitialspace=True,
            strict=strict,
        )
        return ((rows.line_num, [cell.strip() for cell in row]) for row in rows)

    remedy = 'Save it as "CSV UTF-8", and close any open quotes.'
    with explained(f"{path}: cannot be read", remedy, OSError, UnicodeError, csv.Error):
        # Excel marks its Unicode text, and writes its ordinary CSV in the Windows code page.
        decoded = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "cp1252"])
        text = decoded.unicode_markup or ""
        found = {mark: header for mark in ",;\t|" if (header := _header(lines(mark, False), kind))}
        if not found:
            raise _no_header(path, kind)
        delimiter = max(found, key=lambda mark: found[mark][0])
        return [line for line in lines(delimiter, True) if line[0] >= found[delimiter][1]]


def _sheet(path: Path, kind: Header) -> list[_Line]:
    """The lines from the header on, of the one sheet that has a header."""
    import openpyxl

    damage = (OSError, ValueError, KeyError, TypeError, SyntaxError, zipfile.BadZipFile, zlib.error)
    with (
        explained(f"{path}: cannot be read as a workbook", "Save it again, or as CSV.", *damage),
        warnings.catch_warnings(action="ignore"),  # About styles, which do not matter here.
        path.open("rb") as file,
    ):
        if sum(member.file_size for member in zipfile.ZipFile(file).infolist()) > MAX_BYTES:
            raise TissuefitError(f"{path}: holds over 1 GiB. Split it, and give all the parts.")
        found = {}
        for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
            sheet.reset_dimensions()  # Programs misstate them.
            header = _header(_cells(sheet.rows), kind) if sheet.sheet_state == "visible" else None
            if header:
                found[sheet.title] = [line for line in _cells(sheet.rows) if line[0] >= header[1]]
    if len(found) > 1:
        raise TissuefitError(
            f"{path}: the sheets {' and '.join(map(repr, found))} each hold a table. Save "
            "the one that you mean on its own."
        )
    if not found:
        raise _no_header(path, kind)
    return found.popitem()[1]


def _cells(rows: Iterable[Sequence[object]]) -> Iterator[_Line]:
    return ((number, [_as_typed(cell) for cell in row]) for number, row in enumerate(rows, 1))


def _as_typed(cell: Any) -> str:
    value = cell.value
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, float):
        return f"{value:.15g}"
    if type(value) is int and set(cell.number_format) == {"0"}:  # An id that is shown as 007.
        return str(value).zfill(len(cell.number_format))
    return "" if value is None else str(value).strip()
