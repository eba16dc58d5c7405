"""The files that report a cohort: its tables, its page and its methods paragraph."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tissuefit.cohort.methods_text import methods_text
from tissuefit.cohort.report import render_cohort_page
from tissuefit.cohort.tables import CohortTables
from tissuefit.common.frames import write_frame

if TYPE_CHECKING:
    import pandas as pd

PAGE, METHODS = "cohort.html", "methods.txt"


def write_cohort_files(
    folder: Path,
    tables: CohortTables,
    frames: Mapping[str, pd.DataFrame],
    model: Mapping[str, Any],
    more_methods: Sequence[str] = (),
) -> list[str]:
    """Write each frame as a CSV file of its name, and the two texts. Returns the files' names."""
    for name, frame in frames.items():
        write_frame(folder / f"{name}.csv", frame)
    texts = {
        PAGE: render_cohort_page(tables, model),
        METHODS: methods_text(tables, model, more_methods),
    }
    for name, text in texts.items():
        (folder / name).write_text(text, encoding="utf-8", errors="backslashreplace")
    return [*(f"{name}.csv" for name in frames), *texts]
