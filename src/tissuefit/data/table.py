"""Label tables, as spreadsheets and people save them."""

import csv
import io
import os
from itertools import islice
from pathlib import Path

from tissuefit.common.errors import TissuefitError, explained
from tissuefit.data.example import Example

TABLE_SUFFIXES = frozenset({".csv", ".tsv", ".txt"})
MAX_BYTES = 1 << 30
_HEADER_WITHIN = 50
_COLUMNS = ("path", "label", "group")
_NO_GROUP = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-"}


def read_table(table: Path) -> list[Example]:
    """Rows of ``path,label[,group]``, with paths relative to the table."""
    remedy = 'Save it as "CSV UTF-8", and close any open quotes.'
    with explained(f"{table}: cannot be read", remedy, OSError, UnicodeError, csv.Error):
        if table.stat().st_size > MAX_BYTES:
            raise TissuefitError(f"{table}: is over 1 GiB. Split it, and give all the parts.")
        text = table.read_text(encoding="utf-8-sig")
        delimiter, header_row, header = _find_header(table, text)
        rows = csv.reader(
            io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True
        )
        examples = [
            _example(table, rows.line_num, header, row)
            for row in islice(rows, header_row + 1, None)
            if any(map(str.strip, row)) and _names(row) != header
        ]
    if not examples:
        raise TissuefitError(f"{table}: has a header but no rows. List one image on each row.")
    return examples


def _names(row: list[str]) -> list[str]:
    return [cell.strip().lower() for cell in row]


def _find_header(table: Path, text: str) -> tuple[str, int, list[str]]:
    """The separator and the row that together give the required columns."""
    for delimiter in ",;\t|":
        lines = islice(io.StringIO(text), _HEADER_WITHIN)
        for index, row in enumerate(csv.reader(lines, delimiter=delimiter, skipinitialspace=True)):
            header = _names(row)
            if "path" in header and "label" in header:
                if twice := [name for name in _COLUMNS if header.count(name) > 1]:
                    raise TissuefitError(f"{table}: has two {twice[0]} columns. Rename one.")
                return delimiter, index, header
    raise TissuefitError(
        f"{table}: has no header with a path and a label column. Start it with path,label,group "
        "(group is optional)."
    )


def _example(table: Path, line: int, header: list[str], row: list[str]) -> Example:
    where = f"{table}, line {line}"
    if any(map(str.strip, row[len(header) :])):
        raise TissuefitError(
            f"{where}: has more cells than the header. Quote any text with a separator in it."
        )
    cells = dict(zip(header, map(str.strip, row), strict=False))
    path, label, group = (cells.get(name, "") for name in _COLUMNS)
    if not (path and label):
        missing = "label" if path else "path"
        raise TissuefitError(f"{where}: has no {missing}. Fill it in, or remove the row.")
    image = table.parent / path.replace("\\", "/")
    if not os.path.isfile(image):
        raise TissuefitError(f"{where}: {image} is not a file. Give paths relative to the table.")
    return Example(image, label, None if group.lower() in _NO_GROUP else group)
