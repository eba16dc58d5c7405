"""The names of places in an array, such as B-7."""

import re
from string import ascii_uppercase

#: The most rows or columns that an array may have.
MAX_LINES = 100
_PLACE = re.compile(r"([A-Z]{1,2}|\d+(?=\D))[ _.,:/-]*([A-Z]{1,2}|\d+)")


def place_name(row: int, column: int) -> str:
    """QuPath's name for a place: its row's letter and its column's number. Both count from 0."""
    before, last = divmod(row, len(ascii_uppercase))
    return f"{ascii_uppercase[before - 1] if before else ''}{ascii_uppercase[last]}-{column + 1}"


def line_index(label: str) -> int | None:
    """The index from 0 of the row or column with this letter or number, if it is such a label."""
    label = label.strip().upper().removesuffix(".0")
    number = 0
    if re.fullmatch(r"\d{1,4}", label):
        number = int(label)
    elif re.fullmatch("[A-Z]{1,2}", label):
        for letter in label:
            number = number * len(ascii_uppercase) + ascii_uppercase.index(letter) + 1
    return number - 1 if 0 < number <= MAX_LINES else None


def parse_place(name: str) -> tuple[int, int] | None:
    """The row and column of a name such as B-7, b07, 2-G or 2,7. The row comes first."""
    match = _PLACE.fullmatch(name.strip().upper())
    if not match or name.strip().isalpha():
        return None
    row, column = map(line_index, match.groups())
    return None if row is None or column is None else (row, column)
