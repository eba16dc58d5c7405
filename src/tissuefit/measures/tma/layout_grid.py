"""A layout that is a grid of cells: telling its cores from its title, notes and labels."""

import re
from collections.abc import Iterator

import pandas as pd

from tissuefit.common.errors import TissuefitError
from tissuefit.measures.tma.names import MAX_LINES, line_index, place_name

#: The entry of a core that has no patient.
NO_PATIENT = re.compile(r"\b(control|marker|orientation)\b", re.IGNORECASE)
_LABEL_PREFIX = re.compile(r"^(row|col(umn)?)[ ._]*", re.IGNORECASE)
_LABEL_BOTH = "Label both the rows and the columns, as with A, B, C and 1, 2, 3."


def cells_of_grid(name: str, lines: list[list[str]]) -> Iterator[tuple[tuple[int, int], str, str]]:
    """The row and column, the name and the text of each filled cell. ``name`` is for messages."""
    lines = _without_title(name, _without_title(name, lines)[::-1])[::-1]
    width = max(map(len, lines), default=0)
    if max(len(lines), width) > 2 * MAX_LINES:
        raise TissuefitError(
            f"{name}: has too many rows or columns for an array, whose limit is {MAX_LINES}. If "
            "it is a list of cores, start it with core,patient."
        )
    frame = pd.DataFrame([line + [""] * (width - len(line)) for line in lines], dtype=object)
    grid: list[list[str]] = frame.loc[:, (frame != "").any().cummax()].to_numpy().tolist()
    if not grid:
        return
    columns = [list(column) for column in zip(*grid, strict=True)]
    top, left = grid[0], columns[0]
    has_both = are_labels(top[1:]) and are_labels(left[1:]) and not (top[0] and are_labels(top))
    has_top = has_both or _starts_with_labels(name, grid)
    has_left = has_both or _starts_with_labels(name, columns)
    for row, cells in enumerate(grid[has_top:]):
        for column, text in enumerate(cells[has_left:]):
            letter, _, number = place_name(row, column).partition("-")
            across = _bare(top[column + has_left]) if has_top else ""
            down = _bare(left[row + has_top]) if has_left else ""
            down = down or (str(row + 1) if across.isalpha() else letter)
            if text:
                yield (row, column), f"{down}-{across or number}", text


def are_labels(cells: list[str]) -> bool:
    """Whether the filled cells are 1, 2, 3 and so on, or A, B, C, in either direction."""
    indices = [line_index(_bare(cell)) for cell in cells if cell]
    counting = list(range(len(indices)))
    return len(indices) > 1 and indices in (counting, counting[::-1])


def _bare(label: str) -> str:
    return _LABEL_PREFIX.sub("", label)


def _starts_with_labels(name: str, lines: list[list[str]]) -> bool:
    """Whether the first line labels the others, in a grid whose other side has no labels."""
    first, others = (
        [cell for cell in lines[0] if cell],
        [c for line in lines[1:] for c in line if c],
    )
    if not are_labels(first):
        return False
    if not all(map(str.isdecimal, first)) or 2 * sum(map(str.isdecimal, others)) < len(others):
        return True
    if str(len(first) + 1) in others and "1" not in others:  # The patients count on from there.
        return False
    raise TissuefitError(f"{name}: its numbers from 1 could be labels or patients. {_LABEL_BOTH}")


def _without_title(name: str, lines: list[list[str]]) -> list[list[str]]:
    """The lines after any empty ones and any title. A title is one cell, as a lone core is too."""
    for at, line in enumerate(lines):
        filled = [cell for cell in line if cell]
        if len(filled) > 1 or (filled and NO_PATIENT.search(filled[0])):
            return lines[at:]
        following = next((later for later in lines[at + 1 :] if sum(map(bool, later)) != 1), [])
        if filled and any(following) and not are_labels(following[1:]):
            if " " in filled[0] and not _LABEL_PREFIX.match(filled[0]):
                raise TissuefitError(
                    f"{name}: {filled[0]!r} could be a title or a core. Set a title or note apart "
                    "with an empty line. If it is a core, give the layout as a list."
                )
            return lines[at:]
    return []
