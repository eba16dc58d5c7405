"""Warnings about a map whose figures are missing or cannot be trusted."""

import warnings

from tissuefit.mapping.result import TissueMap
from tissuefit.mapping.withholding import EXPLANATIONS, UNFAMILIAR_TISSUE


def warn_about_figures(result: TissueMap, *, has_no_region_file: bool) -> None:
    areas = result.typed_summary.areas
    if areas.mostly_unfamiliar:
        warnings.warn(
            f"{result.slide}: is mostly unfamiliar, so do not trust its map. Label the regions "
            "that it suggests, and update the model.",
            stacklevel=2,
        )
    if areas.is_measured:
        return
    if has_no_region_file:
        cause = "it has no region file"
    elif areas.status == UNFAMILIAR_TISSUE:
        cause = f"all of its {result.settings.within} is unfamiliar"
    elif areas.status in EXPLANATIONS:
        cause = EXPLANATIONS[areas.status]
    elif result.settings.within and result.model_run.windows_run:
        cause = f"no {result.settings.within} was found"
    else:
        cause = "no region holds tissue"
    warnings.warn(f"{result.slide}: {cause}, so its areas are NA.", stacklevel=2)
