"""A cohort as one HTML page, which shows the overlays that lie beside it and runs no script."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import quote

from tissuefit.common.pages import render_page
from tissuefit.common.version import VERSION
from tissuefit.mapping.tables import Mapped, distinct, duplicates, summed
from tissuefit.mapping.tissue_map import OVERLAY
from tissuefit.mapping.withholding import EXPLANATIONS, OK


def render(slides: Sequence[Mapped], model: Mapping[str, Any]) -> str:
    unit = "mm2" if model["mpp"] else "px"

    def shares(members: Sequence[Mapped]) -> dict[str, float]:
        areas = summed(members, model["classes"], f"weighted_area_{unit}") or {}
        total = sum(areas.values())
        return {name: area / total for name, area in areas.items()} if total else {}

    scanners = defaultdict(list)
    for slide in distinct(slides):
        if slide.status == OK:
            scanners[slide.scanner or "Not recorded"].append(slide)
    return render_page(
        "mapping/cohort.html.jinja",
        model,
        slides=slides,
        scanners=dict(sorted(scanners.items())),
        unit=unit,
        originals=duplicates(slides),
        explanations=EXPLANATIONS,
        settings=next((slide.summary for slide in slides if slide.summary), {}),
        shares=shares,
        overlay=lambda slide: f"{quote(os.fsencode(slide.name))}/{OVERLAY}",
        tissuefit=VERSION,
    )
