"""What makes two names of a patient, or of any other group, the same."""

import re
import unicodedata
from collections.abc import Iterable

from tissuefit.common.types import Ints
from tissuefit.data.splitting import number

_LEADING_ZEROS = re.compile(r"(?<![\d.])0+(?=\d)")
_WHOLE_AS_DECIMAL = re.compile(r"^(\d+)[.,]0$")


def group_key(name: str) -> str:
    """One spelling for a group, whatever a spreadsheet or a typist did to its name.

    Letter case, spacing and leading zeros make no difference: ``007``, ``7`` and ``7.0`` are one.
    """
    name = " ".join(unicodedata.normalize("NFC", name).casefold().split())
    return _LEADING_ZEROS.sub("", _WHOLE_AS_DECIMAL.sub(r"\1", name))


def number_groups(names: Iterable[str | None]) -> Ints:
    """A number for each name's group, from 0. Each unknown one is a group of its own."""
    return number([group_key(name) if name else row for row, name in enumerate(names)])


def count_groups(names: Iterable[str | None]) -> int:
    """How many groups are known."""
    return len({group_key(name) for name in set(names) if name})
