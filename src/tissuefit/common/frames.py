"""Result tables as pandas DataFrames. pandas is slow to import, so it loads on first use."""

from __future__ import annotations

import html
import sys
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeIs

from tissuefit.common.errors import TissuefitError
from tissuefit.common.outputs import csv_cells, write_csv_columns

if TYPE_CHECKING:
    import pandas as pd

#: One row of a table, by column name. None is a missing value.
type ResultRow = Mapping[str, object]

_DECIMALS = 6
#: A number as a table would hold it. An id such as 007 does not match, and so stays text.
_NUMBER = r"-?(0|[1-9]\d{0,14})(\.\d+)?([eE][-+]?\d+)?"
_NAME_COLUMNS = {"slide", "patient", "class", "region", "core"}
#: The pandas type of a column, by the kind of its values. Text stays as Python strings.
_COLUMN_TYPES = {"empty": "float64", "floating": "float64", "mixed-integer-float": "float64"}


class TabularResult(ABC):
    """A result that has a table, and that Jupyter shows as a caption over that table."""

    @abstractmethod
    def to_frame(self) -> pd.DataFrame:
        """The result as a table."""

    def _caption(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return captioned_table(self._caption(), self.to_frame())


def is_dataframe(value: object) -> TypeIs[pd.DataFrame]:
    """Whether a value is a DataFrame. It cannot be one unless pandas is already loaded."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, pandas.DataFrame)


def frame_from_rows(rows: Iterable[ResultRow]) -> pd.DataFrame:
    """A table with every column that any row has. Whole numbers stay whole beside missing ones."""
    import pandas as pd

    frame = pd.DataFrame(list(rows), dtype=object)
    column_types = {}
    for name, column in frame.items():
        kind = pd.api.types.infer_dtype(column)
        if kind == "integer":
            column_types[name] = "Int64" if column.hasnans else "int64"
        elif kind in _COLUMN_TYPES:
            column_types[name] = _COLUMN_TYPES[kind]
    return frame.astype(column_types)


def with_numeric_columns(frame: pd.DataFrame, titles: Iterable[str]) -> pd.DataFrame:
    """The table with each of these text columns as numbers, if all its values are numbers."""
    import pandas as pd

    frame = frame.copy(deep=False)
    for title in set(titles).intersection(frame.columns) - _NAME_COLUMNS:
        values = frame[title].astype(object).where(~frame[title].isin(["NA", ""]))
        if values.dropna().astype(str).str.fullmatch(_NUMBER).all():
            frame[title] = pd.to_numeric(values)
    return frame


def write_frame(path: Path, frame: pd.DataFrame) -> None:
    """Write a table as CSV, with numbers to six decimal places and missing values as NA."""
    columns = [_csv_cells(column) for _, column in frame.round(_DECIMALS).items()]
    write_csv_columns(path, list(frame.columns), columns)


def _csv_cells(column: pd.Series[Any]) -> list[str]:
    """A column as it is written. Each distinct number or category is formatted only once."""
    import numpy as np

    if column.dtype.kind in "fiu" or column.dtype == "category":
        codes, values = column.factorize()
        texts = np.array([*csv_cells(values.tolist()), "NA"], object)
        cells: list[str] = texts[codes].tolist()
        return cells
    return csv_cells(column.astype(object).where(column.notna(), None).tolist())


def captioned_table(caption: str, frame: pd.DataFrame) -> str:
    """HTML for Jupyter, with the user's text escaped. A long table shows only its ends."""
    lines = "<br>".join(map(html.escape, caption.splitlines()))
    return f"<p>{lines}</p>{frame.to_html(index=False, max_rows=30, na_rep='NA', border=0)}"


def check_table_name(table: str, names: Collection[str]) -> None:
    if table not in names:
        raise TissuefitError(f"table={table!r}: choose from {', '.join(map(repr, names))}.")
