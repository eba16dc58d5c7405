"""The result of mapping a cohort."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from tissuefit.cohort.tables import CohortTables, without_weighted
from tissuefit.common.frames import (
    TabularResult,
    captioned_table,
    check_table_name,
    with_numeric_columns,
)
from tissuefit.common.wording import counted
from tissuefit.mapping.summary import MapSummary

if TYPE_CHECKING:
    import pandas as pd


class CohortMaps(dict[str, dict[str, Any]], TabularResult):
    """The maps of a cohort, from ``Model.map_all``.

    As a dict, it holds the summary of each slide in this call, keyed by the name of the slide's
    folder. Its tables cover every slide in the output folder, including those that failed or were
    mapped earlier.
    """

    def __init__(self, summaries: Mapping[str, MapSummary], tables: CohortTables) -> None:
        super().__init__({name: summary.to_json() for name, summary in summaries.items()})
        self._tables = tables

    def to_frame(self, table: str = "slides") -> pd.DataFrame:
        """One of the cohort's tables.

        Args:
            table: ``"slides"`` or ``"patients"`` for a row each, ``"areas"`` for a row for each
                slide and class, or ``"region_areas"`` for each region and class.

        Returns:
            The rows of the CSV file of that name. A withheld figure is NaN, and ``status`` says
            why. A column from your own table is numeric if all its values are numbers.

        Raises:
            TissuefitError: If the cohort has no such table, as with no patients or regions.

        Example:
            >>> model.map_all(cohort, "maps").to_frame("patients")["patient"].tolist()
            ['P1', 'P2']
        """
        check_table_name(table, self._tables.names)
        titles = {title for slide in self._tables.slides for title in slide.entry.columns}
        return with_numeric_columns(self._tables.frame(table), titles)

    def _caption(self) -> str:
        return f"The maps of {counted(len(self._tables.slides), 'slide')}"

    def _repr_html_(self) -> str:
        """The slides' table without its weighted figures, so that it agrees with the maps."""
        return captioned_table(self._caption(), without_weighted(self.to_frame()))
