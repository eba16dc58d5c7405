"""Opening a finished map again, without its slide or its model."""

from pathlib import Path

import tifffile

from tissuefit.common.errors import explain_errors
from tissuefit.common.types import Pixels
from tissuefit.data.slide_list import MASK
from tissuefit.mapping.layers import LAYERS, read_layers
from tissuefit.mapping.result import TissueMap
from tissuefit.mapping.summary import MapSummary


def read_mask(file: Path) -> Pixels:
    kinds = OSError, ValueError, RuntimeError
    with explain_errors(f"{file}: cannot be read", "Map the slide again.", *kinds):
        return tifffile.imread(file)


def read_map(folder: Path, summary: MapSummary) -> TissueMap:
    """The map that was saved with this summary, less its probabilities and suggestions."""
    slide, model = summary.slide, summary.model_run.model
    layers = read_layers(
        folder / LAYERS,
        read_mask(folder / MASK),
        Path(slide.slide),
        keep_unfamiliar=summary.settings.keep_unfamiliar,
    )
    return TissueMap(
        **layers._asdict(),
        mpp=(slide.mpp_x, slide.mpp_y) if slide.mpp_x and slide.mpp_y else None,
        colours=dict(zip(model["classes"], map(tuple, model["colors"]), strict=True)),
        scanner=slide.scanner,
        fingerprint=slide.slide_id,
        is_trained_on=slide.trained_on,
        settings=summary.settings,
        model_run=summary.model_run,
        provenance=summary.provenance,
    )
