"""A folder of maps as the page shows it: a row for each slide, each map, and the tables."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from tissuefit.cohort.resume import ResultsFolder
from tissuefit.cohort.tables import CohortTables, check_ratio_names
from tissuefit.common.frames import check_table_name, write_frame
from tissuefit.common.types import Pixels
from tissuefit.data.slide_list import MASK
from tissuefit.mapping.ratios import parse_ratio
from tissuefit.mapping.stored import read_mask
from tissuefit.slides.slide import Box
from tissuefit.studio.overlay import Overlay, draw_mask
from tissuefit.studio.slide_state import SlideState


class Results:
    """The maps that a folder holds now. A run may still be adding to them."""

    def __init__(self, path: Path) -> None:
        self._folder = ResultsFolder(path)
        self._slides = self._folder.slides()
        models = (slide.summary.model_run.model for slide in self._slides if slide.summary)
        self.model: dict[str, Any] = next(models, {})

    def describe(self, ratio: str | None, slides: Sequence[SlideState]) -> dict[str, Any]:
        """Each slide's figures from slides.csv, with its index among ``slides`` if it is open."""
        tables = self._tables(ratio)
        frame, unit = tables.frame("slides"), tables.unit
        figures = frame.astype(object).where(frame.notna(), None).to_dict("records")
        indices = {slide.scan.fingerprint: index for index, slide in enumerate(slides)}
        rows = [
            {
                "name": slide.name,
                "index": slide.summary and indices.get(slide.summary.slide.slide_id),
                "patient": row["patient"],
                "status": row["status"],
                "error": row["error"],
                "areas": [row[f"area_{unit}_{name}"] for name in tables.classes],
                "shares": [row[f"share_{name}"] for name in tables.classes],
                "unfamiliar": row[f"unfamiliar_area_{unit}"],
                "ratios": [row[known.name] for known in tables.ratios],
            }
            for slide, row in zip(self._slides, figures, strict=True)
        ]
        return {
            "folder": str(self._folder.path),
            "classes": tables.classes,
            "colours": self.model.get("colors", []),
            "scaled": unit == "mm2",
            "ratios": [known.name for known in tables.ratios],
            "tables": tables.names,
            "rows": rows,
        }

    def table(self, name: str, ratio: str | None) -> bytes:
        """One of the cohort's tables as CSV, with this ratio too."""
        tables = self._tables(ratio)
        check_table_name(name, tables.names)
        with tempfile.TemporaryDirectory() as scratch:
            write_frame(file := Path(scratch, "table.csv"), tables.frame(name))
            return file.read_bytes()

    def overlay(self, slide: SlideState, box: Box) -> Overlay | None:
        for mapped in self._slides:
            if mapped.summary and mapped.summary.slide.slide_id == slide.scan.fingerprint:
                file = self._folder.path / mapped.name / MASK
                mask = _read_mask(file, mapped.summary.provenance)
                return draw_mask(mask, slide.size, box, mapped.summary.model_run.model["colors"])
        return None

    def _tables(self, ratio: str | None) -> CohortTables:
        classes, ratios = self.model.get("classes", []), []
        tables = CohortTables(self._slides, classes, "mm2" if self.model.get("mpp") else "px", ())
        if classes:
            chosen = [parse_ratio(ratio, classes)] if ratio else []
            names = {known.name for known in chosen}
            ratios = [*chosen, *(r for r in self._folder.ratios if r.name not in names)]
            check_ratio_names(ratios, classes, tables.unit)
        return replace(tables, ratios=ratios)


@lru_cache(2)
def _read_mask(file: Path, provenance: object) -> Pixels:
    return read_mask(file)
