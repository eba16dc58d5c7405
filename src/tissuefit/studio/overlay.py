"""Drawing a prediction as a picture to lay over the slide."""

from collections.abc import Sequence
from typing import Literal

import cv2
import numpy as np

from tissuefit.common.colours import UNFAMILIAR_COLOUR, Colour
from tissuefit.common.types import Floats, Pixels
from tissuefit.studio.viewport import ViewportPrediction

OverlayKind = Literal["classes", "confidence", "unfamiliar"]
#: The out-of-distribution scores at the two ends of the unfamiliarity overlay's colour scale.
_FAMILIAR, _FOREIGN = 0.6, 1.4
_STRIPES = 4


def draw_prediction(
    prediction: ViewportPrediction, kind: OverlayKind, colours: Sequence[Colour]
) -> Pixels:
    """An RGBA image with a pixel for each grid position. It is transparent outside the tissue."""
    if kind == "classes":
        numbers = prediction.guesses
        if (is_unfamiliar := prediction.unfamiliar).any():
            striped = np.add.outer(*map(np.arange, is_unfamiliar.shape)) % _STRIPES == 0
            numbers[is_unfamiliar] = len(colours) + striped[is_unfamiliar]
        rgb = np.array([*colours, (255, 255, 255), UNFAMILIAR_COLOUR], np.uint8).take(numbers, 0)
    elif kind == "confidence":
        rgb = _scale((prediction.probabilities.max(0) - 1 / len(colours)) / (1 - 1 / len(colours)))
    else:
        rgb = _scale((_FOREIGN - prediction.ood_scores) / (_FOREIGN - _FAMILIAR))
    return np.dstack([rgb, (255 * prediction.cover).astype(np.uint8)])


def _scale(goodness: Floats) -> Pixels:
    """Colour values from 0 to 1: yellow at 0, which needs a look, and dark purple at 1."""
    levels = (255 * (1 - goodness.clip(0, 1))).astype(np.uint8)
    return np.asarray(cv2.applyColorMap(levels, cv2.COLORMAP_VIRIDIS)[..., ::-1])
