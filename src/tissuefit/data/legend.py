"""classes.csv: the legend that says which class each value of a mask is."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from PIL import ImageColor

from tissuefit.common.colours import Colour
from tissuefit.common.errors import TissuefitError
from tissuefit.common.inputs import list_folder
from tissuefit.data.classes import check_count
from tissuefit.data.table import TABLE_SUFFIXES, TableKind, TableRow, read_table

if TYPE_CHECKING:
    import pandas as pd

_HEADER = TableKind(
    required=("value",),
    known=("value", "name", "color", "colour"),
    remedy="Start it with value,name or value,name,color.",
)
_MAX_ROWS = 2000
_NUMBERS = re.compile(r"(\d+)(?:[.,]0+)?(\s*(?:[-\u2013]|\.\.|to)\s*(\d*))?")
_TRIPLE = re.compile(r"[(\[]?\s*(\d+)[\s,;]+(\d+)[\s,;]+(\d+)\s*[)\]]?")


class LegendRow(NamedTuple):
    """A class, and the mask values that stand for it: a range of numbers, or else a colour."""

    name: str
    numbers: tuple[int, float] | None
    #: The colour that the class has in a mask of colours.
    mask_colour: Colour | None
    #: The colour in which maps show the class.
    colour: Colour | None


class Legend(NamedTuple):
    """The classes of some masks. ``where`` names it in messages."""

    where: str
    rows: list[LegendRow]

    def name_of(self, number: int | None, colour: Colour | None) -> str | None:
        """The class of a pixel with this number, this colour or both. None if it is unlabelled."""
        for row in self.rows:
            if row.numbers and number is not None:
                if row.numbers[0] <= number <= row.numbers[1]:
                    return row.name
            elif colour is not None and colour == row.mask_colour:
                return row.name
        return None


def find_legend(folders: Iterable[Path]) -> Path | None:
    """The classes table in the first of these folders that has one."""
    for folder in folders:
        for file in list_folder(folder):
            if file.stem.lower() == "classes" and file.suffix.lower() in TABLE_SUFFIXES:
                return file
    return None


def read_legend(source: Path | pd.DataFrame) -> Legend:
    table = read_table(source, _HEADER)
    return legend_from_rows(table.name, table.rows)


def legend_from_rows(where: str, table_rows: Sequence[TableRow]) -> Legend:
    """Parse and check the rows of a legend. ``where`` names it in messages."""
    if len(table_rows) > _MAX_ROWS:
        raise TissuefitError(
            f"{where}: has over {_MAX_ROWS:,} rows. Give instance numbers as a range, as in 1-500."
        )
    rows = [_parse_row(row) for row in table_rows]
    check_count({row.name for row in rows}, where)
    for first, second in combinations(rows, 2):
        if first.name != second.name and _share_a_value(first, second):
            raise TissuefitError(
                f"{where}: gives one value to both {first.name!r} and {second.name!r}. Give each "
                "value to one class."
            )
    return Legend(where, rows)


def _parse_row(row: TableRow) -> LegendRow:
    value, name = row.cells.get("value", ""), row.cells.get("name")
    if not name:
        raise TissuefitError(
            f"{row.where}: has no class in a column called name. Fill it in, or remove the row to "
            "leave its value unlabelled."
        )
    stated = row.value("color") or row.value("colour")
    colour = _parse_colour(stated) if stated else None
    if stated and colour is None:
        raise TissuefitError(f"{row.where}: {stated!r} is not a colour. Write it as in #c80000.")
    if found := _NUMBERS.fullmatch(value):
        lowest = int(found[1])
        highest = int(found[3]) if found[3] else math.inf if found[2] else lowest
        if lowest <= highest:
            return LegendRow(name, (lowest, highest), colour, colour)
    elif mask_colour := _parse_colour(value):
        return LegendRow(name, None, mask_colour, colour or mask_colour)
    raise TissuefitError(
        f"{row.where}: {value!r} is not a mask value. Give a number such as 1, a range such as "
        "1-255, or a colour such as #c80000."
    )


def _parse_colour(text: str) -> Colour | None:
    if triple := _TRIPLE.fullmatch(text):
        text = "rgb({},{},{})".format(*triple.groups())
    with suppress(ValueError):
        red, green, blue = ImageColor.getrgb(text)[:3]
        if max(red, green, blue) <= 255:
            return red, green, blue
    return None


def _share_a_value(first: LegendRow, second: LegendRow) -> bool:
    if first.numbers and second.numbers:
        return first.numbers[0] <= second.numbers[1] and second.numbers[0] <= first.numbers[1]
    return first.mask_colour is not None and first.mask_colour == second.mask_colour
