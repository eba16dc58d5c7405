"""Training in the background. Each change to the labels stops the training and starts it again."""

import threading
import time
from collections.abc import Callable
from typing import Any

from tissuefit.common.errors import TissuefitError, short_reason
from tissuefit.common.progress import Cancelled, observed_by, progress
from tissuefit.studio.live.learner import Learner, TrainedModel
from tissuefit.studio.study import Labels, OpenStudy

#: Training waits for a pause of this many seconds, so that it leaves the cores to the next stroke.
_PAUSE = 0.7


class Trainer:
    """Keeps a model trained on the latest labels, and then cross-validates it.

    Attributes:
        learner: None until the encoder is ready.
        model: The last model that was trained. It may be out of date.
        error: Why the encoder did not start, or why the latest labels could not be learnt.
    """

    def __init__(
        self, study: OpenStudy, on_change: Callable[[], None], is_view_behind: Callable[[], bool]
    ) -> None:
        self.learner: Learner[Any] | None = None
        self.model: TrainedModel[Any] | None = None
        self.error: str | None = None
        self._study, self._on_change, self._is_view_behind = study, on_change, is_view_behind
        self._finished: Labels | None = None
        self._woken, self._stopping = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    @property
    def is_current(self) -> bool:
        """Whether ``model`` has learnt all the labels as they are now."""
        return self.model is not None and self.model.labels == self._study.labels()

    @property
    def is_training(self) -> bool:
        """Whether a newer model is on its way."""
        return not self.is_current and self.is_busy

    @property
    def is_busy(self) -> bool:
        """Whether it has still to train on the present labels, or to cross-validate."""
        return self._finished != self._study.labels() and self._thread.is_alive()

    def wake(self) -> None:
        self._woken.set()

    def stop(self) -> None:
        self._stopping.set()
        self.wake()
        self._thread.join()

    def validated_model(self) -> TrainedModel[Any]:
        """Wait for the model of the present labels, and for its cross-validation."""
        self.wake()
        with progress("Waiting for the map to settle") as check_cancelled:
            while self.is_busy:
                check_cancelled(0)
                time.sleep(0.05)
        if self.error or not self.model:
            raise TissuefitError(self.error or "There is no model yet. Draw two classes first.")
        return self.model

    def _run(self) -> None:
        self._woken.wait()  # The page's first picture comes before the slow imports.
        try:
            with observed_by(lambda *_: self._check(None)):
                self.learner = learner = _start(self._study)
                if learner.base_model:
                    self.model = learner.train({})
        except Cancelled:
            return
        except Exception as error:  # Keep it for the page, as no caller can catch it.
            self.error = explained(error)
            return
        self._on_change()
        while True:
            self._woken.clear()
            if self._stopping.is_set():
                return
            if (labels := self._study.labels()) == self._finished:
                self._woken.wait()
                continue
            self.error, self._finished = None, None
            try:
                with observed_by(lambda *_: self._check(labels)):
                    self._learn(learner, labels)
            except Cancelled:
                continue
            except Exception as error:
                self.error = explained(error)
            self._finished = labels
            self._on_change()

    def _learn(self, learner: Learner[Any], labels: Labels) -> None:
        if len(learner.numbers_of(labels)) < 2:
            self.model = None
            return
        self._stopping.wait(_PAUSE)
        self._check(labels)
        if not (self.model and self.model.labels == labels):
            self.model = learner.train(labels)
            self._on_change()
        while self._is_view_behind():  # The map that the user waits for comes first.
            self._check(labels)
            time.sleep(0.05)
        self.model.validate()

    def _check(self, labels: Labels | None) -> None:
        if self._stopping.is_set() or labels not in (None, self._study.labels()):
            raise Cancelled


def explained(error: Exception) -> str:
    return str(error) if isinstance(error, TissuefitError) else f"{short_reason(error)}."


def _start(study: OpenStudy) -> Learner[Any]:
    """Load the encoder. The live model is a dense head wherever ``fit`` would give one."""
    import scipy.linalg  # noqa: F401  (The first stroke would otherwise wait for it.)

    from tissuefit.studio.live.dense.learner import DenseLearner
    from tissuefit.studio.live.patches.learner import PatchLearner

    if base := study.config.base_model:
        extractor, encoder = base.extractor, base.dense.extractor if base.dense else None
    else:
        extractor = study.config.fit_config.extractor(study.geometry.patch_size)
        encoder = study.config.fit_config.dense_encoder(extractor)
    if encoder:
        return DenseLearner(study, extractor, encoder)
    if base:
        base.runner()
    return PatchLearner(study, extractor)
