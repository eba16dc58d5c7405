"""A cohort as one HTML page, which shows the overlays that lie beside it and runs no script."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import quote

from tissuefit.cohort.slides import CohortSlide, repeated_scans, summed_class_areas, without_repeats
from tissuefit.cohort.tables import CohortTables
from tissuefit.common.pages import render_page
from tissuefit.common.version import VERSION
from tissuefit.mapping.summary import OK, MapSettings
from tissuefit.mapping.withholding import EXPLANATIONS
from tissuefit.mapping.writers import OVERLAY

_NO_SCANNER = "Not recorded"


def render_cohort_page(tables: CohortTables, model: Mapping[str, Any]) -> str:
    """The HTML of the cohort's page. ``model`` is from ``Classifier.describe``."""
    slides = tables.slides

    def shares(members: Sequence[CohortSlide]) -> dict[str, float]:
        areas = summed_class_areas(members, "", tables.unit)
        total = sum(areas.values())
        return {name: area / total for name, area in areas.items()} if total else {}

    by_scanner = defaultdict(list)
    for slide in without_repeats(slides):
        if _has_shares(slide):
            by_scanner[slide.scanner or _NO_SCANNER].append(slide)
    slide_rows = [tables.figures([slide], slide.fault)[1] for slide in slides]
    patients = zip(tables.patient_rows(), tables.by_patient(), strict=True)
    return render_page(
        "cohort/cohort.html.jinja",
        model,
        slides=slides,
        scanners=dict(sorted(by_scanner.items())) if by_scanner.keys() - {_NO_SCANNER} else {},
        unit=tables.unit,
        originals=repeated_scans(slides),
        explanations=EXPLANATIONS,
        settings=next((slide.summary.settings for slide in slides if slide.summary), MapSettings()),
        ratios=[ratio.name for ratio in tables.ratios],
        slide_rows=slide_rows,
        ranks=[_ranks([row[ratio.name] for row in slide_rows]) for ratio in tables.ratios],
        patients=[(row, without_repeats(members)) for row, members in patients],
        part="cores" if tables.cores else "slides",
        shares=shares,
        has_shares=_has_shares,
        has_every_share=lambda row: all(row[f"share_{n}"] is not None for n in tables.classes),
        tissue_areas=[
            slide.summary and slide.summary.areas.area("tissue", tables.unit) for slide in slides
        ],
        unfamiliar_shares=[
            slide.summary and slide.summary.areas.unfamiliar_share for slide in slides
        ],
        overlay=lambda slide: f"{quote(os.fsencode(slide.name))}/{OVERLAY}",
        tissuefit=VERSION,
    )


def _ranks(values: Sequence[Any]) -> list[int]:
    """Each value's place, from the highest to the lowest and then the missing ones."""
    order = sorted(range(len(values)), key=lambda at: (values[at] is None, -(values[at] or 0)))
    return sorted(range(len(values)), key=order.__getitem__)


def _has_shares(slide: CohortSlide) -> bool:
    """Whether the slide gets a bar. It does even if a weighted share, which no bar shows, is NA."""
    areas = slide.measured_areas
    return areas is not None and (areas.status == OK or areas.has_every_share)
