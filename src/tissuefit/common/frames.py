"""Result tables as pandas DataFrames. pandas is slow to import, so it loads on first use."""

from __future__ import annotations

import html
import sys
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, TypeIs

from tissuefit.common.errors import TissuefitError
from tissuefit.common.outputs import write_csv

if TYPE_CHECKING:
    import pandas as pd

#: One row of a table, by column name. None is a missing value.
type ResultRow = Mapping[str, object]

_DECIMALS = 6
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


def write_frame(path: Path, frame: pd.DataFrame) -> None:
    """Write a table as CSV, with numbers to six decimal places and missing values as NA."""
    values = frame.round(_DECIMALS).astype(object).where(frame.notna(), None)
    write_csv(path, list(frame.columns), values.itertuples(index=False, name=None))


def captioned_table(caption: str, frame: pd.DataFrame) -> str:
    """HTML for Jupyter, with the user's text escaped. A long table shows only its ends."""
    lines = "<br>".join(map(html.escape, caption.splitlines()))
    return f"<p>{lines}</p>{frame.to_html(index=False, max_rows=30, na_rep='NA', border=0)}"


def check_table_name(table: str, names: Collection[str]) -> None:
    if table not in names:
        raise TissuefitError(f"table={table!r}: choose from {', '.join(map(repr, names))}.")
