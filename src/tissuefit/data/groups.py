"""Groups are the patients or slides that a split keeps whole. This matches their names."""

import re
import unicodedata
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from tissuefit.common.types import Ints

_LEADING_ZEROS = re.compile(r"(?<![\d.])0+(?=\d)")
_WHOLE_AS_DECIMAL = re.compile(r"^(\d+)[.,]0$")


def group_key(name: str) -> str:
    """One spelling for a group, whatever a spreadsheet or a typist did to its name.

    Letter case, spacing and leading zeros make no difference: ``007``, ``7`` and ``7.0`` are one.
    """
    name = " ".join(unicodedata.normalize("NFC", name).casefold().split())
    return _LEADING_ZEROS.sub("", _WHOLE_AS_DECIMAL.sub(r"\1", name))


def factorize_groups(names: Iterable[str | None]) -> Ints:
    """A code for each name's group, from 0. Each unknown name is a group of its own."""
    return factorize([group_key(name) if name else row for row, name in enumerate(names)])


def count_groups(names: Iterable[str | None]) -> int:
    """How many groups are known."""
    return len({group_key(name) for name in set(names) if name})


def factorize(values: Sequence[Hashable]) -> Ints:
    """A code for each value, from 0 in order of first appearance. Equal values share a code."""
    codes: dict[Hashable, int] = {}
    return np.array([codes.setdefault(value, len(codes)) for value in values], int)
