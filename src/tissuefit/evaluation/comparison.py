"""The result of comparing methods: its ranking, and the files that record it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tissuefit.common.frames import TabularResult, check_table_name, frame_from_rows, write_frame
from tissuefit.common.outputs import check_writable, staged_folder
from tissuefit.common.pages import render_page
from tissuefit.common.types import PathLike
from tissuefit.common.version import VERSION
from tissuefit.evaluation.compare import MethodResults
from tissuefit.evaluation.comparison_tables import ComparisonTables

if TYPE_CHECKING:
    import pandas as pd

REPORT = "report.html"
TABLES = ("results", "differences", "budgets", "breakdown", "folds", "predictions", "duplicates")
FILES = (REPORT, *(f"{table}.csv" for table in TABLES))


@dataclass(frozen=True, repr=False)
class Comparison(TabularResult):
    """Methods ranked on the same folds, from ``tissuefit.compare``. Print it for the ranking."""

    _all_results: Sequence[MethodResults]
    _by: Sequence[str]
    _skipped: Sequence[str]

    @property
    def results(self) -> list[dict[str, Any]]:
        """The rows of results.csv, with the best method first."""
        return list(self._rows("results"))

    @property
    def notes(self) -> list[str]:
        """What you should know about the split, as sentences."""
        notes = list(self._skipped)
        for results in self._all_results:
            prefix = f"{results.magnification}x: " if results.magnification else ""
            notes += [prefix + note for note in results.splits[0].notes]
        return notes

    def to_frame(self, table: str = "results") -> pd.DataFrame:
        """One of the comparison's tables.

        Args:
            table: ``"results"``, which has a row for each method, or ``"differences"``,
                ``"budgets"``, ``"breakdown"``, ``"folds"``, ``"predictions"`` or ``"duplicates"``.

        Returns:
            The rows that ``save`` writes to the CSV file of that name.

        Raises:
            TissuefitError: If there is no such table.

        Example:
            >>> comparison.to_frame()["rank"].tolist()
            [1, 2]
        """
        check_table_name(table, TABLES)
        return frame_from_rows(self._rows(table))

    def save(self, folder: PathLike, *, overwrite: bool = False) -> None:
        """Write report.html, and each table as CSV.

        Args:
            folder: Where to write. It is created if need be.
            overwrite: Whether to replace the files of an earlier comparison.

        Raises:
            TissuefitError: If a file exists or cannot be written.

        Example:
            >>> comparison.save("comparison")
        """
        from tissuefit.evaluation import plots

        for name in FILES:
            check_writable(Path(folder, name), overwrite=overwrite)
        values = {"sections": self._tables, "skipped": self._skipped, "plots": plots}
        page = render_page("evaluation/comparison.html.jinja", None, tissuefit=VERSION, **values)
        with staged_folder(Path(folder)) as scratch:
            for table in TABLES:
                write_frame(scratch / f"{table}.csv", self.to_frame(table))
            (scratch / REPORT).write_text(page, encoding="utf-8", errors="backslashreplace")

    @cached_property
    def _tables(self) -> list[ComparisonTables]:
        return [ComparisonTables(results, self._by) for results in self._all_results]

    def _rows(self, table: str) -> Iterator[dict[str, Any]]:
        for tables in self._tables:
            magnification = tables.method_results.magnification
            first_column = {"magnification": magnification} if magnification else {}
            yield from (first_column | row for row in getattr(tables, table)())

    def _caption(self) -> str:
        return "\n".join(["The methods, with the best first.", *self.notes])

    def __repr__(self) -> str:
        lines, width = [], max(len(row["method"]) for row in self.results)
        for row in self.results:
            titles, line = (_map_lines if "mean_iou" in row else _patch_lines)(row, width)
            lines += [titles, line] if row["rank"] == 1 else [line]
        return "\n".join(lines + self.notes)


def _patch_lines(row: Mapping[str, Any], width: int) -> tuple[str, str]:
    """The column titles of a ranking by patches, and one method's line."""
    has_image_split = row["image_split_accuracy"] is not None and row["split"] != "by image"
    magnification = f"{row['magnification']}x" if "magnification" in row else ""
    interval = f"{row['accuracy_low']:.1%} to {row['accuracy_high']:.1%}"
    title = "by image" if has_image_split else ""
    by_image = f"{row['image_split_accuracy']:.1%}" if has_image_split else ""
    return (
        f"{magnification:{width}}{row['split']:>14}{'95% interval':>18}{title:>10}  ms/patch",
        f"{row['method']:{width}}{row['accuracy']:14.1%}{interval:>18}{by_image:>10}"
        f"{row['ms_per_patch']:10.1f}",
    )


def _map_lines(row: Mapping[str, Any], width: int) -> tuple[str, str]:
    """The column titles of a ranking by maps, and one method's line."""
    low, high = row["mean_iou_low"], row["mean_iou_high"]
    interval = "" if low is None else f"{low:.3f} to {high:.3f}"
    return (
        f"{row['split']:{width}}{'mean IoU':>10}{'95% interval':>18}{'pixel accuracy':>16}"
        "  share error, points",
        f"{row['method']:{width}}{row['mean_iou']:10.3f}{interval:>18}"
        f"{row['pixel_accuracy']:16.1%}{100 * row['share_error']:21.1f}",
    )
