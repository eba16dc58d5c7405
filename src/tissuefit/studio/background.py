"""Encoding slides on a background thread: first what is drawn on, and then what is in view."""

import threading
from collections.abc import Callable, Iterator

import numpy as np

from tissuefit.common.errors import TissuefitError, short_reason
from tissuefit.common.types import Bools
from tissuefit.slides.slide import Box
from tissuefit.studio.live_model import LiveModel
from tissuefit.studio.slide_state import EncodedSlide, SlideState

#: How many patches are encoded before checking again what is in view.
_BATCH = 32


class BackgroundEncoder:
    """Prepares the live model, and then encodes patches until it is stopped.

    Attributes:
        live_model: None until the encoder is ready.
        error: The error that stopped the thread, if any.
    """

    def __init__(self, start: Callable[[], LiveModel]) -> None:
        self.live_model: LiveModel | None = None
        self.error: str | None = None
        self._view: tuple[SlideState, Box] | None = None
        self._woken, self._stopping = threading.Event(), False
        self._thread = threading.Thread(target=self._run, args=[start], daemon=True)
        self._thread.start()

    def look_at(self, slide_state: SlideState, box: Box) -> None:
        self._view = slide_state, box
        self.wake()

    def wake(self) -> None:
        self._woken.set()

    def stop(self) -> None:
        self._stopping = True
        self.wake()
        self._thread.join()

    def _run(self, start: Callable[[], LiveModel]) -> None:
        try:
            self.live_model = live_model = start()
            while not self._stopping:
                self._woken.clear()
                if not self._work(live_model):
                    self._woken.wait()
        except Exception as error:  # Keep it for the page, as no caller can catch it.
            self.error = str(error) if isinstance(error, TissuefitError) else short_reason(error)

    def _work(self, live_model: LiveModel) -> bool:
        """Do the most urgent piece of work. Returns whether there was any."""
        for slide_state, choose in self._work_in_order(live_model):
            if slide_state.error:
                continue
            try:
                if slide_state.encoded_slide is None:
                    slide_state.encoded_slide = live_model.survey(slide_state)
                    return True
                if (patches := choose(slide_state.encoded_slide)) is not None and patches.any():
                    slide_state.encoded_slide.encode(
                        self._nearest(slide_state.encoded_slide, patches)
                    )
                    return True
            except TissuefitError as error:
                slide_state.error = str(error)
        return False

    def _work_in_order(
        self, live_model: LiveModel
    ) -> Iterator[tuple[SlideState, Callable[[EncodedSlide], Bools | None]]]:
        training_windows, view = live_model.training_windows(), self._view
        if view:
            yield view[0], lambda _: training_windows.waiting(view[0])
        for slide_state in [
            slide_state for slide_state, areas in live_model.drawings.drawn.items() if areas
        ]:
            yield slide_state, lambda _: training_windows.waiting(slide_state)  # noqa: B023  (It is called at once.)
        if view:
            yield (
                view[0],
                lambda encoded_slide: _only(
                    encoded_slide.waiting, encoded_slide.patches_in(view[1], 1)
                ),
            )
            yield view[0], lambda encoded_slide: encoded_slide.waiting

    def _nearest(self, encoded_slide: EncodedSlide, patches: Bools) -> Bools:
        centre = np.reshape(self._view[1] if self._view else (0,) * 4, (2, 2)).mean(0)
        places = np.argwhere(patches)
        distances = np.abs(places + 0.5 - (centre / encoded_slide.patch)[::-1]).max(1)
        chosen = np.zeros_like(patches)
        chosen[tuple(places[np.argsort(distances, kind="stable")[:_BATCH]].T)] = True
        return chosen


def _only(patches: Bools, within: tuple[slice, slice]) -> Bools:
    kept = np.zeros_like(patches)
    kept[within] = patches[within]
    return kept
