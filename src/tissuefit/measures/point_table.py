"""Reading a table of points, such as the centroids of cells or the spots of Visium."""

from __future__ import annotations

import io
import json
import re
import warnings
from collections.abc import Mapping
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

import numpy as np
import pandas as pd

from tissuefit.common.arguments import argument
from tissuefit.common.errors import TissuefitError, explain_errors
from tissuefit.common.inputs import existing_path
from tissuefit.common.types import Floats, Ints, PathLike
from tissuefit.common.wording import counted, short_list
from tissuefit.data import table

MAX_POINTS = 20_000_000
_VISIUM_X, _VISIUM_Y = "pxl_col_in_fullres", "pxl_row_in_fullres"
_MICRONS = "\N{MICRO SIGN}m", "\N{GREEK SMALL LETTER MU}m", "um"
#: Each column that can give x, with the one that then gives y. The likeliest is first.
_COORDINATES = {
    "x": "y",
    _VISIUM_X: _VISIUM_Y,
    "centroid_x": "centroid_y",
    "centroid_x_px": "centroid_y_px",
    **{f"centroid_x_{unit}": f"centroid_y_{unit}" for unit in _MICRONS},
}
_SLIDE_COLUMNS = ("slide", "slide_id", "image", "wsi")
_POINTS = table.TableKind(
    tuple(_COORDINATES),
    {*_COORDINATES, *_COORDINATES.values()},
    "Name its columns of slide pixels x and y.",
)
#: Before version 2, Space Ranger wrote these columns with no header.
_VISIUM_HEADER = "barcode", "in_tissue", "array_row", "array_col", _VISIUM_Y, _VISIUM_X
_VISIUM_LINE = re.compile(rb"[ACGT]+-\d+,[01],\d+,\d+,")
_VISIUM_SCALES = "scalefactors_json.json"


class PointTable(NamedTuple):
    """The user's points.

    Attributes:
        columns: The table as it was given.
        positions: Each point's x and y, which are NaN if they are missing.
        slides: The index of each point's slide, or -1 if that slide has no map.
        in_microns: Whether the positions are in microns, and not in the slide's pixels.
        spot_diameter: In the slide's pixels, if Space Ranger's scale factors lie beside the table.
    """

    name: str
    columns: pd.DataFrame
    positions: Floats
    slides: Ints
    in_microns: bool
    is_visium: bool
    spot_diameter: float | None

    @property
    def text_columns(self) -> list[str]:
        return [str(title) for title, kind in self.columns.dtypes.items() if kind.kind == "O"]


def read_points(source: PathLike | pd.DataFrame, slide_named: Mapping[str, int]) -> PointTable:
    """``slide_named`` gives each slide's index, under every spelling of its name in lower case."""
    if isinstance(source, pd.DataFrame):
        name, path, line = "The DataFrame", None, "row"
        named = [n for n in source.index.names if n and n not in source.columns]
        frame = (source.reset_index(named) if named else source).reset_index(drop=True)
        frame = frame.rename(columns=str)
    else:
        path = existing_path(source)
        name, frame, line = str(path), _read_file(path), "line"
    if not 0 < len(frame) <= MAX_POINTS:
        raise TissuefitError(
            f"{name}: has {len(frame):,} points. Give from 1 to {MAX_POINTS:,} at a time."
        )
    titles = _titles_by_name(name, frame)
    x = next((x for x, y in _COORDINATES.items() if x in titles and y in titles), None)
    if x is None:
        raise TissuefitError(
            f"{name}: lacks an x or a y column. Its columns are {short_list(list(frame.columns))}. "
            + _POINTS.remedy
        )
    positions = [_numbers(frame[titles[axis]], f"{name}, {line}") for axis in (x, _COORDINATES[x])]
    slide_title = next((titles[column] for column in _SLIDE_COLUMNS if column in titles), None)
    return PointTable(
        name,
        frame.reset_index(drop=True),
        np.column_stack(positions),
        _slide_indices(name, frame, slide_title, slide_named),
        in_microns=x.endswith(_MICRONS),
        is_visium=x == _VISIUM_X,
        spot_diameter=_spot_diameter(path) if path and x == _VISIUM_X else None,
    )


def _read_file(path: Path) -> pd.DataFrame:
    """The cells as text, indexed by the numbers of their lines."""
    if table.is_workbook(path):
        numbers, lines = zip(*table.read_lines(path, _POINTS), strict=True)
        cells = pd.DataFrame(lines, numbers, dtype=object).fillna("")
    else:
        with table.explain_text_errors(path), path.open("rb") as file:
            is_headerless = bool(_VISIUM_LINE.match(file.read(100)))
        text, delimiter, first = table.read_text(
            path, table.HEADERLESS if is_headerless else _POINTS
        )
        if is_headerless:
            text, first = f"{','.join(_VISIUM_HEADER)}\n{text}", 0
        with table.explain_text_errors(path):
            cells = pd.read_csv(
                io.BytesIO(text.encode()),
                sep=delimiter,
                header=None,
                skiprows=max(first - 1, 0),
                nrows=MAX_POINTS + 2,
                dtype=object,
                na_filter=False,
                skip_blank_lines=False,
                skipinitialspace=True,
            )
        cells.index += first
    header, values = cells.to_numpy()[0], cells.to_numpy()[1:]
    is_filled = values != ""
    is_row, could_be_header = is_filled.any(1), values[:, 0] == header[0]
    is_row[could_be_header] &= (values[could_be_header] != header).any(1)
    is_column = is_filled.any(0) | (header != "")
    frame = cells.iloc[1:].set_axis([title.strip() for title in header], axis=1)
    return pd.DataFrame(frame.loc[is_row, is_column])


def _titles_by_name(name: str, frame: pd.DataFrame) -> dict[str, str]:
    titles: dict[str, str] = {}
    for title in frame.columns:
        if (column := table.column_name(title)) in titles:
            raise TissuefitError(f"{name}: has two columns called {title!r}. Rename one.")
        titles[column] = title
    return titles


def _numbers(column: pd.Series[str], where: str) -> Floats:
    """A column's numbers, which may have decimal commas. A missing one is NaN."""
    try:
        return column.astype(float).to_numpy()
    except ValueError, TypeError:
        texts = column.astype(str).fillna("").str.strip()
    with_comma = texts[texts.str.contains(",", regex=False)]
    if len(with_comma) and with_comma.str.fullmatch(r"-?[1-9]\d{0,2}(,\d{3})+").all():
        raise TissuefitError(
            f"{where} {with_comma.index[0]}: the comma in {with_comma.iloc[0]!r} could mark "
            "thousands or decimals. Write the numbers with a decimal point and no other mark."
        )
    numbers = pd.to_numeric(texts.str.replace(",", "."), errors="coerce")
    if len(wrong := texts[numbers.isna() & ~texts.str.lower().isin(table.MISSING)]):
        raise TissuefitError(
            f"{where} {wrong.index[0]}: {column.name} is {wrong.iloc[0]!r}, which is not a plain "
            "number. Correct it, or write NA."
        )
    return numbers.to_numpy(float)


def _slide_indices(
    name: str, frame: pd.DataFrame, title: str | None, slide_named: Mapping[str, int]
) -> Ints:
    if title is None:
        if (count := len(set(slide_named.values()))) > 1:
            raise TissuefitError(
                f"{name}: does not say which of the {count:,} slides each point is on. Add a slide "
                "column, or give the folder of that one slide's map."
            )
        return np.zeros(len(frame), int)
    codes, written = frame[title].factorize(use_na_sentinel=False)
    cells = [table.as_text(cell) for cell in written]
    found = [slide_named.get(PureWindowsPath(cell).name.casefold(), -1) for cell in cells]
    unknown = [repr(cell) for cell, index in zip(cells, found, strict=True) if index < 0]
    problem = f"{name}: its {title} column names {short_list(unknown)}, which no map is of"
    if len(unknown) == len(cells):
        raise TissuefitError(f"{problem}. Use the slides' file names.")
    indices: Ints = np.array(found)[codes]
    if unknown:
        warnings.warn(
            f"{problem}, so NA is given for {counted(sum(indices < 0), 'point')}.", stacklevel=2
        )
    return indices


def _spot_diameter(path: Path) -> float | None:
    if not (file := path.with_name(_VISIUM_SCALES)).is_file():
        return None
    remedy = (
        f"Copy it again from Space Ranger's output, or remove it and pass {argument('radius')}."
    )
    kinds = OSError, ValueError, KeyError, TypeError
    with explain_errors(f"{file}: gives no spot_diameter_fullres", remedy, *kinds):
        return float(json.loads(file.read_bytes())["spot_diameter_fullres"])
