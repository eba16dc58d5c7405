"""One labelled image."""

from pathlib import Path
from typing import NamedTuple


class Example(NamedTuple):
    path: Path
    label: str
    #: The patient or slide that it came from, if known.
    group: str | None
