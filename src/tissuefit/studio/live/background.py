"""Reading and mapping slides in the background, with what the user is looking at first."""

import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from tissuefit.common.progress import Cancelled, observed_by
from tissuefit.common.types import Bools
from tissuefit.slides.slide import Box
from tissuefit.studio.live.doubt import SlideDoubt
from tissuefit.studio.live.encoded_slide import EncodedSlide
from tissuefit.studio.live.learner import Learner
from tissuefit.studio.live.preview import tokens_to_read
from tissuefit.studio.live.slide_map import SlideMap
from tissuefit.studio.live.trainer import Trainer, explained
from tissuefit.studio.slide_state import SlideState
from tissuefit.studio.study import OpenStudy

_MAPS_KEPT, _STRIPS_AT_ONCE = 3, 24
#: While more is being read, a map takes at most this share of the time to grow.
_GROWING_SHARE = 0.15
#: After a stroke, the work waits for this many seconds, to leave the cores to the overlay.
_AFTER_A_STROKE = 0.4

type _Task = tuple[SlideState, Callable[[], object]]


class BackgroundWorker:
    """Does one small task after another until it is stopped.

    Attributes:
        maps: The latest map of each of the last few slides that were in view.
        doubts: What the latest models make of each slide.
        progress: Rises whenever the slide in view has more to show.
        is_paused: Whether to leave the cores to other work, and do only what the view needs.
    """

    def __init__(self, study: OpenStudy) -> None:
        self.maps: dict[SlideState, SlideMap] = {}
        self.doubts: dict[SlideState, SlideDoubt] = {}
        self.progress, self.is_paused = 0, False
        self._study, self._view = study, (study.slides[0], study.slides[0].whole)
        self._grows_at = self._resumes_at = 0.0
        self._turn, self._judged_whole = 0, object()
        self._woken, self._stopping = threading.Event(), False
        self.trainer = Trainer(study, self._woken.set, self._is_view_behind)
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def look_at(self, slide: SlideState, box: Box) -> None:
        self._view = slide, box
        self.wake()

    def wake(self) -> None:
        self._woken.set()
        self.trainer.wake()

    def make_way(self) -> None:
        """Note that the labels have changed, and leave the cores free for a moment."""
        self._resumes_at = time.monotonic() + _AFTER_A_STROKE
        self.wake()

    def stop(self) -> None:
        self._stopping = True
        self._woken.set()
        self.trainer.stop()
        self._thread.join()

    def _is_view_behind(self) -> bool:
        """Whether the slide in view is still to be mapped by the latest model."""
        slide = self._view[0]
        shown = self.maps.get(slide)
        return not (slide.error or (shown and shown.model is self.trainer.model))

    def _run(self) -> None:
        while True:
            self._woken.clear()
            if self._stopping:
                return
            learner, slide = self.trainer.learner, self._view[0]
            try:
                tasks = self._tasks_in_order(learner) if learner else ()
                if task := next((task for task in tasks if not task[0].error), None):
                    slide, work = task
                    with observed_by(self._check):
                        work()
                else:
                    self._woken.wait()
            except Cancelled:
                return
            except Exception as error:  # Keep it for the page, and go on with the other slides.
                slide.error = explained(error)
                self.trainer.wake()

    def _check(self, *_: object) -> None:
        if self._stopping:
            raise Cancelled
        time.sleep(max(self._resumes_at - time.monotonic(), 0))

    def _tasks_in_order(self, learner: Learner[Any]) -> Iterator[_Task]:
        (slide, box), model, labels = self._view, self.trainer.model, self._study.labels()
        numbers = learner.numbers_of(labels)

        def read(state: SlideState, wanted: Callable[[EncodedSlide], Bools]) -> Iterator[_Task]:
            if not (encoded := learner.opened.get(state)):
                yield state, partial(learner.open, state)
            elif (tiles := wanted(encoded) & ~encoded.store.ready).any():
                yield state, partial(self._read, encoded, tiles)

        def under_labels(encoded: EncodedSlide) -> Bools:
            return encoded.tiles_under(tokens_to_read(encoded, labels, numbers).points)

        def in_view(encoded: EncodedSlide) -> Bools:
            return encoded.tissue.wanted & encoded.layout.tiles_in(box)

        yield from read(slide, under_labels)
        is_view_read = next(read(slide, in_view), None) is None
        if model and slide in learner.opened:
            shown = self.maps.get(slide)
            if not (shown and shown.model is model):
                yield slide, partial(self._map_anew, learner.opened[slide], model)
            elif (waiting := shown.waiting).any() and (
                not (shown.tissue.wanted & ~shown.slide.store.ready).any()
                or (is_view_read and (waiting & in_view(shown.slide)).any())
                or time.monotonic() > self._grows_at
            ):
                yield slide, partial(self._grow, shown)
        yield from read(slide, lambda encoded: encoded.chosen(encoded.sample_blocks))
        for other in () if model else labels:
            yield from read(other, under_labels)
        yield from read(slide, in_view)
        if (
            (shown := self.maps.get(slide))
            and shown.is_complete
            and self._judged_whole is not shown
        ):
            yield slide, partial(self._judge_whole, shown)
        if self.trainer.is_training or self.is_paused:
            return
        # The rest of this slide takes turns with the other slides, so that neither waits for long.
        self._turn += 1
        rest = read(slide, lambda encoded: encoded.tissue.wanted)
        yield from rest if self._turn % 3 else ()
        for other in [slide, *self._study.slides]:
            if other not in learner.opened:
                yield other, partial(learner.open, other)
            elif model and not (other in self.doubts and self.doubts[other].model is model):
                yield other, partial(self._judge, learner, other)
        yield from rest

    def _read(self, encoded: EncodedSlide, tiles: Bools) -> None:
        """Encode a batch of these tiles, from the centre of the view outwards."""
        centre = np.reshape(self._view[1], (2, 2)).mean(0)[::-1] / encoded.layout.tile_size
        places = np.argwhere(tiles)
        distances = np.abs(places + 0.5 - centre).max(1)
        nearest = encoded.chosen(places[np.argsort(distances, kind="stable")[:_STRIPS_AT_ONCE]])
        encoded.encode(encoded.strips_through(nearest) & tiles)
        self.progress += self.trainer.model is None

    def _map_anew(self, encoded: EncodedSlide, model: Any) -> None:
        """Replace a slide's map. The old one is shown until the new one covers as much."""
        shown, old = SlideMap(encoded, model), self.maps.get(encoded.slide)
        first = encoded.layout.tiles_in(self._view[1]) | (old.covered if old else False)
        if (tiles := shown.waiting & first).any():
            shown.extend(tiles)
        others = [item for item in self.maps.items() if item[0] is not encoded.slide]
        self.maps = dict([*others, (encoded.slide, shown)][-_MAPS_KEPT:])
        self.progress += 1

    def _grow(self, shown: SlideMap) -> None:
        start = time.monotonic()
        shown.extend(shown.waiting)
        self.progress += 1
        self._grows_at = start + (time.monotonic() - start) / _GROWING_SHARE

    def _judge(self, learner: Learner[Any], slide: SlideState) -> None:
        if model := self.trainer.model:
            self.doubts[slide] = SlideDoubt.of_sample(learner.open(slide), model)

    def _judge_whole(self, shown: SlideMap) -> None:
        self.doubts[shown.slide.slide], self._judged_whole = SlideDoubt.of_map(shown), shown
