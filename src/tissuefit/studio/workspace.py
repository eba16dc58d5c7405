"""The slides, their drawings and the live model together: all that the routes call."""

import math
from collections import Counter
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely

from tissuefit.common.errors import TissuefitError
from tissuefit.common.types import Pixels
from tissuefit.mapping.suggestions import SUGGESTION_SIDE, suggest_regions
from tissuefit.model import io as model_io
from tissuefit.slides.slide import Box
from tissuefit.studio.background import BackgroundEncoder
from tissuefit.studio.drawings import Drawings, Stroke
from tissuefit.studio.export import export_classifier
from tissuefit.studio.live_model import LiveFit, LiveModel
from tissuefit.studio.overlay import OverlayKind, draw_prediction
from tissuefit.studio.slide_state import SlideState
from tissuefit.studio.viewport import ViewportPrediction, predict_viewport


class Overlay(NamedTuple):
    box: Box
    pixels: Pixels


class Workspace:
    def __init__(
        self, drawings: Drawings, folder: Path, method: str, start: Callable[[], LiveModel]
    ) -> None:
        self.drawings, self.folder, self._method = drawings, folder, method
        self.slide_states = list(drawings.drawn)
        self._background = BackgroundEncoder(start)

    def close(self) -> None:
        self._background.stop()

    def draw(self, slide_state: SlideState, stroke: Stroke) -> None:
        self.drawings.draw(slide_state, stroke)
        self._background.wake()

    def step(self, *, back: bool) -> SlideState | None:
        """Undo or redo. Returns the slide that changed."""
        slide_state = self.drawings.step(back=back)
        self._background.wake()
        return slide_state

    def look_at(self, slide_state: SlideState, box: Box) -> dict[str, Any]:
        """Encode this part of a slide first.

        Returns the slide's progress, and the number of training windows in each class.
        """
        self._background.look_at(slide_state, box)
        live_model, encoded_slide = self._background.live_model, slide_state.encoded_slide
        windows = (
            Counter(w.number for w in live_model.training_windows().ready())
            if live_model
            else Counter()
        )
        return {
            "error": self._background.error or slide_state.error,
            "patches": int(encoded_slide.wanted.sum()) if encoded_slide else None,
            "ready": int(encoded_slide.store.ready.sum()) if encoded_slide else 0,
            "windows": [windows[number] for number in range(len(self.drawings.classes))],
        }

    def overlay(self, slide_state: SlideState, box: Box, kind: OverlayKind) -> Overlay | None:
        """Draw the latest head's prediction. Only ``summary`` updates its calibration."""
        if not (found := self._predict_viewport(slide_state, box)):
            return None
        prediction, live_fit = found
        colours = [self.drawings.classes[number].colour for number in live_fit.numbers]
        return Overlay(prediction.box, draw_prediction(prediction, kind, colours))

    def side_panel(self, slide_state: SlideState) -> dict[str, Any]:
        """The accuracy to expect, and each class's area so far, in mm² or else in pixels."""
        live_model, areas, unfamiliar = self._background.live_model, {}, 0.0
        validated = live_model.validate() if live_model else None
        expected = validated.calibrated.expected if validated else None
        if found := self._predict_viewport(slide_state, (0, 0, *slide_state.size)):
            prediction, live_fit = found
            position_area = (
                math.prod(np.subtract(prediction.box[2:], prediction.box[:2]))
                / prediction.cover.size
            )
            position_area *= math.prod(slide_state.scan.mpp) / 1e6 if slide_state.scan.mpp else 1
            numbers = np.where(
                prediction.unfamiliar, len(live_fit.numbers), prediction.guesses
            ).ravel()
            *sums, unfamiliar = position_area * np.bincount(
                numbers, prediction.cover.ravel(), len(live_fit.numbers) + 1
            )
            areas = dict(zip(live_fit.numbers, sums, strict=True))
        return {
            "has_model": bool(found),
            "areas": [areas.get(number) for number in range(len(self.drawings.classes))],
            "unfamiliar": unfamiliar,
            "accuracy": expected and [expected.low, expected.high],
            "expected": str(expected or "").splitlines(),
        }

    def suggestions(self, slide_state: SlideState) -> list[Box]:
        """The regions most worth labelling next, leaving out those that are already drawn on."""
        if (
            not (found := self._predict_viewport(slide_state, (0, 0, *slide_state.size)))
            or not slide_state.encoded_slide
        ):
            return []
        prediction, patch = found[0], slide_state.encoded_slide.patch
        blocks = prediction.by_patch(
            np.vstack([prediction.probabilities, prediction.unfamiliar[None]])
        )
        corners = np.argwhere(blocks.any(-1))
        squares = shapely.box(*(corners[:, ::-1] * patch).T, *((corners[:, ::-1] + 1) * patch).T)
        drawn = list(self.drawings.drawn[slide_state].values())
        if drawn:
            blocks[tuple(corners[shapely.STRtree(squares).query(drawn, "intersects")[1]].T)] = 0
        starts = [
            (s.column, s.row) * patch for s in suggest_regions(blocks[..., :-1], blocks[..., -1])
        ]
        return [(*start.tolist(), *(start + SUGGESTION_SIDE * patch).tolist()) for start in starts]

    def save_model(self) -> Path:
        """Write a .tfit into the labels' folder, beside any earlier ones."""
        if not (live_model := self._background.live_model):
            raise TissuefitError(self._background.error or "The encoder is not ready yet.")
        classifier = export_classifier(
            live_model, self._method, self.slide_states[0].scan.model_mpp
        )
        names = (f"model-{number}.tfit" if number > 1 else "model.tfit" for number in count(1))
        path = next(path for name in names if not (path := self.folder / name).exists())
        model_io.save(classifier, path, bundle=False, summary=True, overwrite=False)
        return path

    def _predict_viewport(
        self, slide_state: SlideState, box: Box
    ) -> tuple[ViewportPrediction, LiveFit] | None:
        live_model, encoded_slide = self._background.live_model, slide_state.encoded_slide
        if not (live_model and encoded_slide and (live_fit := live_model.live_fit())):
            return None
        head = live_model.calibrated(live_fit.head)
        prediction = predict_viewport(
            encoded_slide, slide_state.size, box, head, live_model.ood_detector
        )
        return (prediction, live_fit) if prediction else None
