"""Slides, their drawings and the model that follows them: what a front end asks and is told."""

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
from tissuefit.labelling.background import Background
from tissuefit.labelling.drawings import Drawings, Stroke
from tissuefit.labelling.glance import Glance, glance
from tissuefit.labelling.keeping import classifier_of
from tissuefit.labelling.learner import Learner, Lesson
from tissuefit.labelling.pictures import Kind, picture
from tissuefit.labelling.sheet import Sheet
from tissuefit.mapping.suggestions import SIDE, suggest
from tissuefit.model import tfit
from tissuefit.slides.slide import Box


class Overlay(NamedTuple):
    box: Box
    pixels: Pixels


class Workspace:
    def __init__(
        self, drawings: Drawings, folder: Path, method: str, start: Callable[[], Learner]
    ) -> None:
        self.drawings, self.folder, self._method = drawings, folder, method
        self.sheets = list(drawings.drawn)
        self._background = Background(start)

    def close(self) -> None:
        self._background.stop()

    def draw(self, sheet: Sheet, stroke: Stroke) -> None:
        self.drawings.draw(sheet, stroke)
        self._background.wake()

    def step(self, *, back: bool) -> Sheet | None:
        """Undo or redo. Returns the slide that changed."""
        sheet = self.drawings.step(back=back)
        self._background.wake()
        return sheet

    def look_at(self, sheet: Sheet, box: Box) -> dict[str, Any]:
        """Have this part encoded first. Returns how far the slide is, and how many windows are."""
        self._background.look_at(sheet, box)
        learner, surveyed = self._background.learner, sheet.surveyed
        windows = Counter(w.number for w in learner.examples().ready()) if learner else Counter()
        return {
            "error": self._background.error or sheet.error,
            "patches": int(surveyed.wanted.sum()) if surveyed else None,
            "ready": int(surveyed.store.ready.sum()) if surveyed else 0,
            "windows": [windows[number] for number in range(len(self.drawings.classes))],
        }

    def overlay(self, sheet: Sheet, box: Box, kind: Kind) -> Overlay | None:
        """By the latest head. Its confidence and what is familiar follow with ``summary``."""
        if not (found := self._glance(sheet, box)):
            return None
        seen, lesson = found
        colours = [self.drawings.classes[number].colour for number in lesson.numbers]
        return Overlay(seen.box, picture(seen, kind, colours))

    def summary(self, sheet: Sheet) -> dict[str, Any]:
        """The accuracy to expect, and each class's area so far, in mm² or else in pixels."""
        learner, areas, unfamiliar = self._background.learner, {}, 0.0
        expected = learner.check().expected if learner else None
        if found := self._glance(sheet, (0, 0, *sheet.size)):
            seen, lesson = found
            cell = math.prod(np.subtract(seen.box[2:], seen.box[:2])) / seen.cover.size
            cell *= math.prod(sheet.scan.mpp) / 1e6 if sheet.scan.mpp else 1
            numbers = np.where(seen.unfamiliar, len(lesson.numbers), seen.guesses).ravel()
            *sums, unfamiliar = cell * np.bincount(
                numbers, seen.cover.ravel(), len(lesson.numbers) + 1
            )
            areas = dict(zip(lesson.numbers, sums, strict=True))
        return {
            "has_model": bool(found),
            "areas": [areas.get(number) for number in range(len(self.drawings.classes))],
            "unfamiliar": unfamiliar,
            "accuracy": expected and [expected.low, expected.high],
            "expected": str(expected or "").splitlines(),
        }

    def suggestions(self, sheet: Sheet) -> list[Box]:
        """The regions most worth labelling next, of those that are not drawn on."""
        if not (found := self._glance(sheet, (0, 0, *sheet.size))) or not sheet.surveyed:
            return []
        seen, patch = found[0], sheet.surveyed.patch
        blocks = seen.by_patch(np.vstack([seen.probabilities, seen.unfamiliar[None]]))
        corners = np.argwhere(blocks.any(-1))
        squares = shapely.box(*(corners[:, ::-1] * patch).T, *((corners[:, ::-1] + 1) * patch).T)
        drawn = list(self.drawings.drawn[sheet].values())
        if drawn:
            blocks[tuple(corners[shapely.STRtree(squares).query(drawn, "intersects")[1]].T)] = 0
        starts = [(s.column, s.row) * patch for s in suggest(blocks[..., :-1], blocks[..., -1])]
        return [(*start.tolist(), *(start + SIDE * patch).tolist()) for start in starts]

    def save_model(self) -> Path:
        """Write a .tfit into the labels' folder, beside any earlier ones."""
        if not (learner := self._background.learner):
            raise TissuefitError(self._background.error or "The encoder is not ready yet.")
        classifier = classifier_of(learner, self._method, self.sheets[0].scan.model_mpp)
        names = (f"model-{number}.tfit" if number > 1 else "model.tfit" for number in count(1))
        path = next(path for name in names if not (path := self.folder / name).exists())
        tfit.save(classifier, path, bundle=False, summary=True, overwrite=False)
        return path

    def _glance(self, sheet: Sheet, box: Box) -> tuple[Glance, Lesson] | None:
        learner, surveyed = self._background.learner, sheet.surveyed
        if not (learner and surveyed and (lesson := learner.lesson())):
            return None
        head, known = lesson.head.sharpened(learner.trust.sharpness), learner.trust.familiarity
        seen = glance(surveyed, sheet.size, box, head, known)
        return (seen, lesson) if seen else None
