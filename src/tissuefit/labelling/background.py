"""Encoding slides on a thread of its own: what is drawn on first, and then what is in view."""

import threading
from collections.abc import Callable, Iterator

import numpy as np

from tissuefit.common.errors import TissuefitError, reason
from tissuefit.common.types import Bools
from tissuefit.labelling.learner import Learner
from tissuefit.labelling.sheet import Sheet, Surveyed
from tissuefit.slides.slide import Box

#: How many patches are encoded before the view is looked at again.
_BATCH = 32


class Background:
    """Attributes:
    learner: None until the encoder is ready.
    error: Why it never will be.
    """

    def __init__(self, start: Callable[[], Learner]) -> None:
        self.learner: Learner | None = None
        self.error: str | None = None
        self._view: tuple[Sheet, Box] | None = None
        self._woken, self._stopping = threading.Event(), False
        self._thread = threading.Thread(target=self._run, args=[start], daemon=True)
        self._thread.start()

    def look_at(self, sheet: Sheet, box: Box) -> None:
        self._view = sheet, box
        self.wake()

    def wake(self) -> None:
        self._woken.set()

    def stop(self) -> None:
        self._stopping = True
        self.wake()
        self._thread.join()

    def _run(self, start: Callable[[], Learner]) -> None:
        try:
            self.learner = learner = start()
            while not self._stopping:
                self._woken.clear()
                if not self._work(learner):
                    self._woken.wait()
        except Exception as error:  # No one else would see it.
            self.error = str(error) if isinstance(error, TissuefitError) else reason(error)

    def _work(self, learner: Learner) -> bool:
        """Do the most pressing thing. Returns whether there was one."""
        for sheet, choose in self._wishes(learner):
            if sheet.error:
                continue
            try:
                if sheet.surveyed is None:
                    sheet.surveyed = learner.survey(sheet)
                    return True
                if (patches := choose(sheet.surveyed)) is not None and patches.any():
                    sheet.surveyed.encode(self._nearest(sheet.surveyed, patches))
                    return True
            except TissuefitError as error:
                sheet.error = str(error)
        return False

    def _wishes(
        self, learner: Learner
    ) -> Iterator[tuple[Sheet, Callable[[Surveyed], Bools | None]]]:
        examples, view = learner.examples(), self._view
        if view:
            yield view[0], lambda _: examples.waiting(view[0])
        for sheet in [sheet for sheet, areas in learner.drawings.drawn.items() if areas]:
            yield sheet, lambda _: examples.waiting(sheet)  # noqa: B023  (It is called at once.)
        if view:
            yield view[0], lambda surveyed: _only(surveyed.waiting, surveyed.patches_in(view[1], 1))
            yield view[0], lambda surveyed: surveyed.waiting

    def _nearest(self, surveyed: Surveyed, patches: Bools) -> Bools:
        centre = np.reshape(self._view[1] if self._view else (0,) * 4, (2, 2)).mean(0)
        places = np.argwhere(patches)
        distances = np.abs(places + 0.5 - (centre / surveyed.patch)[::-1]).max(1)
        chosen = np.zeros_like(patches)
        chosen[tuple(places[np.argsort(distances, kind="stable")[:_BATCH]].T)] = True
        return chosen


def _only(patches: Bools, within: tuple[slice, slice]) -> Bools:
    kept = np.zeros_like(patches)
    kept[within] = patches[within]
    return kept
