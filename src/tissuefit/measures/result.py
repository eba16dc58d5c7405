"""The result of measuring maps."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

from tissuefit.common.frames import TabularResult, check_table_name, with_numeric_columns

if TYPE_CHECKING:
    import pandas as pd


class Measurements(TabularResult):
    """The tables that ``measure`` makes.

    Attributes:
        tables: Their names.
        methods: A methods paragraph for a paper, with its references.
    """

    def __init__(
        self,
        frames: Mapping[str, pd.DataFrame],
        users_columns: Collection[str],
        methods: str,
        description: str,
    ) -> None:
        self._frames, self._users_columns, self._description = frames, users_columns, description
        self.tables, self.methods = list(frames), methods

    def to_frame(self, table: str = "slides") -> pd.DataFrame:
        """One of the tables.

        Args:
            table: ``"slides"``, ``"areas"`` or ``"shapes"``. Depending on what was measured, it
                can also be ``"patients"``, ``"region_areas"``, ``"bands"``, ``"patient_bands"``,
                ``"cores"`` or ``"points"``.

        Returns:
            The rows of the CSV file of that name. A withheld figure is NaN, and ``status`` says
            why. A column from your own table is numeric if all its values are numbers.

        Raises:
            TissuefitError: If there is no such table.

        Example:
            >>> model.map(image, mpp=0.5).save("map")
            >>> tissuefit.measure("map").to_frame("shapes")["class"].tolist()
            ['Stroma', 'Tumor']
        """
        check_table_name(table, self.tables)
        return with_numeric_columns(self._frames[table], self._users_columns)

    def __str__(self) -> str:
        return self._description

    def __repr__(self) -> str:
        return f"<Measurements: {', '.join(self.tables)}>"
