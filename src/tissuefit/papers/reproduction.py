"""Running a paper's tables, and setting our figures beside the published ones."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from tissuefit.common.errors import TissuefitError, WeightsError
from tissuefit.common.frames import TabularResult, frame_from_rows, write_frame
from tissuefit.common.outputs import check_writable, staged_folder
from tissuefit.common.pages import render_page
from tissuefit.common.types import PathLike
from tissuefit.common.version import VERSION
from tissuefit.papers import breakhis, pdbl, pdbl_models
from tissuefit.papers.study import (
    CellResult,
    NotRunError,
    PaperCell,
    Study,
    other_weights_example,
    published_cells,
)

if TYPE_CHECKING:
    import pandas as pd

RESULTS, REPORT = "results.csv", "report.html"
_PROTOCOLS: dict[str, dict[str, Callable[[Study, PaperCell], CellResult]]] = {
    "pdbl": {
        "II": pdbl.proportions,
        **dict.fromkeys(("III", "IV", "V"), pdbl.one_percent),
        "VI": pdbl_models.adaptation,
        "VII": pdbl_models.timing,
        "figure": pdbl_models.slide_figure,
    },
    "breakhis": {"1": breakhis.counts} | {str(table): breakhis.accuracy for table in range(2, 11)},
}
_ROMAN = dict(zip("234567", ("II", "III", "IV", "V", "VI", "VII"), strict=True))
_log = logging.getLogger(__name__)


class CellOutcome(NamedTuple):
    """One cell of a paper's table, with our result or the reason that there is none."""

    cell: PaperCell
    measured: CellResult | None
    #: Why it was not run.
    reason: str | None


def check_reproduction_folder(folder: Path, *, overwrite: bool) -> None:
    for name in (RESULTS, REPORT, pdbl_models.FIGURE):
        check_writable(folder / name, overwrite=overwrite)


def cells_of(paper: str, tables: Sequence[str]) -> list[PaperCell]:
    if paper not in _PROTOCOLS:
        raise TissuefitError(f"{paper}: is not a paper. Choose {' or '.join(_PROTOCOLS)}.")
    names = {name.lower(): name for name in _PROTOCOLS[paper]} | (_ROMAN if paper == "pdbl" else {})
    wanted = [str(table).lower().removeprefix("table").strip(" -_") for table in tables]
    if unknown := [table for table in wanted if table not in names]:
        raise TissuefitError(
            f"{unknown[0]}: is not a table of {paper}. Choose from {', '.join(_PROTOCOLS[paper])}."
        )
    chosen = {names[table] for table in wanted} or _PROTOCOLS[paper].keys()
    return [cell for cell in published_cells(paper) if cell.table in chosen]


def reproduce(paper: str, cells: Sequence[PaperCell], study: Study) -> Reproduction:
    study.check_encoders(published_cells(paper))
    entries: dict[int, CellOutcome] = {}
    unavailable: dict[str, str] = {}
    # Cells that share a fine-tuned network are run one after the other.
    first_index = {key: index for index, key in reversed(list(enumerate(map(_training, cells))))}
    for index, cell in sorted(enumerate(cells), key=lambda pair: first_index[_training(pair[1])]):
        if (not study.balance) and paper == "breakhis" and cell.table != "1":
            setting = cell.setting.replace("balanced", "not balanced")
            cell = cell._replace(setting=setting, published=dict.fromkeys(cell.published))
        try:
            if cell.model in unavailable and cell.variant != "network":
                raise NotRunError(unavailable[cell.model])
            entries[index] = CellOutcome(cell, _PROTOCOLS[paper][cell.table](study, cell), None)
            _log.info("Ran table %s", " ".join(filter(None, cell[:-1])))
        except NotRunError as reason:
            entries[index] = CellOutcome(cell, None, str(reason))
        except WeightsError:
            unavailable[cell.model] = (
                f"its weights could not be downloaded: pass {other_weights_example()}"
            )
            entries[index] = CellOutcome(cell, None, unavailable[cell.model])
    return Reproduction(paper, [entries[index] for index in range(len(cells))], study.pictures)


def _training(cell: PaperCell) -> tuple[str, ...]:
    return cell.table, cell.model, cell.data, cell.setting


@dataclass(frozen=True, repr=False)
class Reproduction(TabularResult):
    """A paper's published figures beside ours, from ``tissuefit.reproduce``."""

    paper: str
    _entries: Sequence[CellOutcome]
    _pictures: Mapping[str, bytes]

    @property
    def results(self) -> list[dict[str, Any]]:
        """The rows of results.csv: one for each published figure."""
        return [
            {
                **dict(zip(PaperCell._fields[:-1], cell, strict=False)),
                "metric": metric,
                "published": published,
                "ours": measured and measured.values.get(metric),
                "ours_by_patient": measured and measured.by_patient.get(metric),
                "status": f"not run: {reason}" if reason else "run",
                "our_data": measured and measured.data,
                "our_weights": measured and measured.weights,
                "our_epochs": measured and measured.epochs,
            }
            for cell, measured, reason in self._entries
            for metric, published in cell.published.items()
        ]

    def to_frame(self) -> pd.DataFrame:
        """The rows of ``results`` as a table.

        Returns:
            A row for each published figure, with ours or the reason that it was not run.

        Example:
            >>> "published" in tissuefit.reproduce("pdbl", "III", data=".").to_frame()
            True
        """
        return frame_from_rows(self.results)

    def _caption(self) -> str:
        return "The paper's published figures, beside ours."

    def save(self, folder: PathLike, *, overwrite: bool = False) -> None:
        """Write results.csv and report.html.

        Args:
            folder: Where to write. It is created if need be.
            overwrite: Whether to replace the files of an earlier run.

        Raises:
            TissuefitError: If a file exists or cannot be written.

        Example:
            >>> tissuefit.reproduce("pdbl", "III", data=".").save("table-3")
        """
        from tissuefit.evaluation import plots

        check_reproduction_folder(Path(folder), overwrite=overwrite)
        tables = {
            name: list(of_table)
            for name, of_table in groupby(self._entries, lambda e: e.cell.table)
        }
        values = {"tables": tables, "pictures": self._pictures, "shown": _shown, "plots": plots}
        page = render_page(
            "papers/report.html.jinja",
            None,
            paper=self.paper,
            boxes=_boxes,
            tissuefit=VERSION,
            **values,
        )
        with staged_folder(Path(folder)) as scratch:
            write_frame(scratch / RESULTS, self.to_frame())
            (scratch / REPORT).write_text(page, encoding="utf-8", errors="backslashreplace")
            for name, content in self._pictures.items():
                (scratch / name).write_bytes(content)

    def __repr__(self) -> str:
        """The first figure of each cell that was run, and how many were not run for each reason."""
        lines = []
        for table, of_table in groupby(self._entries, lambda entry: entry.cell.table):
            entries = list(of_table)
            lines.append(
                f"{'Table ' + table:56}{'published':>10}{'ours':>10}"
                f"{'by patient' * (self.paper == 'breakhis'):>12}"
            )
            for cell, measured, _ in entries:
                if measured:
                    metric, published = next(iter(cell.published.items()))
                    figures = (
                        published,
                        measured.values.get(metric),
                        measured.by_patient.get(metric),
                    )
                    used = f"{measured.data}; weights {measured.weights}; {measured.epochs} epochs"
                    cells = "{:>10}{:>10}{:>12}".format(*(_shown(metric, v) for v in figures))
                    lines.append(f"  {' '.join(filter(None, cell[1:-1])):54}{cells}  {used}")
            reasons = [entry.reason for entry in entries if entry.reason]
            lines += [f"  {reasons.count(why)} not run: {why}" for why in dict.fromkeys(reasons)]
        return "\n".join(lines)


def _shown(metric: str, value: float | None) -> str:
    if value is None:
        return ""
    if metric in {"images", "windows"}:
        return f"{value:,.0f}"
    return f"{value:,.1f} s" if metric.endswith("seconds") else f"{value:.1%}"


def _boxes(entries: Sequence[CellOutcome]) -> dict[str, dict[str, Sequence[float]]]:
    ran = {f"{cell.data} {cell.variant}": measured for cell, measured, _ in entries if measured}
    return {
        "by patient": {name: measured.by_patient["by_fold"] for name, measured in ran.items()},
        "by image": {name: measured.values["by_fold"] for name, measured in ran.items()},
    }
