"""The model file in the label folder, and whether it is the model that the studio shows."""

from itertools import count
from typing import Any, NamedTuple

from tissuefit.common.outputs import explain_write_errors, staged_folder
from tissuefit.model import io as model_io
from tissuefit.model.classifier import Classifier
from tissuefit.studio.labels.drawings import Classes
from tissuefit.studio.live.learner import TrainedModel
from tissuefit.studio.study import Labels, OpenStudy

MODEL, EARLIER_MODELS = "model.tfit", "earlier-models"


class _Saved(NamedTuple):
    classifier: Classifier
    labels: Labels
    classes: Classes


class ModelFile:
    """Saves the latest model under one name. The file that it replaces is moved aside."""

    def __init__(self, study: OpenStudy) -> None:
        self.path, self._study = study.folder.path / MODEL, study
        self._saved: _Saved | None = None

    @property
    def current(self) -> Classifier | None:
        """The saved model, if no label, name or colour has changed since."""
        saved, classes = self._saved, self._study.drawings.classes
        if saved and saved.labels == self._study.labels() and self.path.exists():
            return saved.classifier if saved.classes.items() <= classes.items() else None
        return None

    def status(self) -> dict[str, Any] | None:
        if not self.path.exists():
            return None
        state = "current" if self.current else "outdated" if self._saved else "earlier"
        return {
            "path": str(self.path),
            "state": state,
            "warning": self._study.missing_labels_warning(),
        }

    def save(self, model: TrainedModel[Any], classes: Classes) -> Classifier:
        classes = {number: classes[number] for number in model.numbers}
        classifier = model.classifier(classes)
        with staged_folder(self.path.parent) as scratch:
            model_io.save(classifier, scratch / MODEL, bundle=False, summary=True, overwrite=False)
            self._move_aside()
        self._saved = _Saved(classifier, model.labels, classes)
        return classifier

    def _move_aside(self) -> None:
        if self.path.exists():
            folder = self.path.with_name(EARLIER_MODELS)
            names = (folder / f"model-{number}.tfit" for number in count(1))
            with explain_write_errors(folder):
                folder.mkdir(exist_ok=True)
                self.path.rename(next(name for name in names if not name.exists()))
