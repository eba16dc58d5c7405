"""Evaluating a classifier, and the files that record it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tissuefit.common.arguments import argument
from tissuefit.common.colours import Colour, hex_code
from tissuefit.common.errors import TissuefitError
from tissuefit.common.frames import TabularResult, frame_from_rows
from tissuefit.common.outputs import check_writable, staged_folder, write_json
from tissuefit.common.pages import render_page
from tissuefit.common.types import PathLike
from tissuefit.common.version import VERSION
from tissuefit.data.classes import ClassRenaming
from tissuefit.data.labelled import LabelledSet, LabelSelection, read_labelled, undamaged_rows
from tissuefit.data.labelled_images import AnyLabelledData
from tissuefit.data.stain_normalisation import slide_keys
from tissuefit.evaluation.overlap import describe_split
from tissuefit.model.classifier import Classifier
from tissuefit.model.predictions import Predictions, merge_predicted_classes, select_predictions

if TYPE_CHECKING:
    import pandas as pd

    from tissuefit.evaluation.pictures import MapBesideLabels

METRICS, REPORT = "metrics.json", "report.html"


def check_report_folder(folder: Path, *, overwrite: bool) -> None:
    for name in (METRICS, REPORT):
        check_writable(folder / name, overwrite=overwrite)


@dataclass(frozen=True, repr=False)
class Evaluation(TabularResult):
    """A model's scores on labelled data, from ``Model.evaluate``. Print it for a summary.

    Attributes:
        metrics: The content of metrics.json. The scores of maps are under ``"map"``.
        predictions: The prediction for each patch.
    """

    metrics: dict[str, Any]
    predictions: Predictions
    #: The colours of the classes that were scored, which are the model's after any merges.
    _colours: dict[str, Colour]
    _compared: Sequence[MapBesideLabels] = ()

    def to_frame(self) -> pd.DataFrame:
        """The scores of each class.

        Returns:
            A row for each class. If maps were scored, it has their ``iou``, ``dice``,
            ``precision``, ``recall``, ``share_error`` and ``labelled_px``. Otherwise it has the
            patches' ``precision``, ``recall``, ``f1``, ``auc`` and ``support``.

        Example:
            >>> model.evaluate(patches, labels).to_frame()["class"].tolist()
            ['Stroma', 'Tumor']
        """
        per_class = self.metrics.get("map", self.metrics)["per_class"]
        return frame_from_rows({"class": name, **scores} for name, scores in per_class.items())

    def save(self, folder: PathLike, *, overwrite: bool = False) -> None:
        """Write metrics.json and report.html.

        Args:
            folder: Where to write. It is created if need be.
            overwrite: Whether to replace the files of an earlier evaluation.

        Raises:
            TissuefitError: If a file exists or cannot be written.

        Example:
            >>> model.evaluate(patches, labels).save("report")
        """
        from tissuefit.evaluation import plots

        check_report_folder(Path(folder), overwrite=overwrite)
        values: dict[str, Any] = {
            "map": None,
            **self.metrics,
            "compared": self._compared,
            "plots": plots,
            "colours": {name: hex_code(colour) for name, colour in self._colours.items()},
        }
        with staged_folder(Path(folder)) as scratch:
            write_json(scratch / METRICS, self.metrics)
            page = render_page("evaluation/report.html.jinja", values.pop("model"), **values)
            (scratch / REPORT).write_text(page, encoding="utf-8", errors="backslashreplace")

    def __repr__(self) -> str:
        metrics = self.metrics
        if scores := metrics.get("map"):
            return (
                f"The maps of {len(scores['images']):,} labelled images have a mean IoU of "
                f"{scores['mean_iou']:.3f} and a pixel accuracy of {scores['pixel_accuracy']:.1%}. "
                "On average, the largest error in an image's class shares is "
                f"{100 * scores['share_error']:.1f} points. {metrics['split']['statement']}"
            )
        return (
            f"Accuracy {metrics['accuracy']:.1%} and macro F1 {metrics['macro_f1']:.3f} "
            f"on {metrics['images']:,} patches. {metrics['split']['statement']}"
        )


def evaluate(
    classifier: Classifier, data: AnyLabelledData, selection: LabelSelection
) -> Evaluation:
    """Score the patch classifier, and the maps too if the data has masks or outlines."""
    from tissuefit.evaluation.maps import map_metrics, score_maps
    from tissuefit.evaluation.metrics import classification_metrics
    from tissuefit.evaluation.pictures import best_median_and_worst

    selection = replace(selection, model_classes=classifier.classes, spellings=classifier.classes)
    labelled = read_labelled(data, selection, classifier.geometry)
    examples = labelled.examples
    names = ClassRenaming(selection.merge, None, classifier.classes).of_model(classifier.classes)
    colours: dict[str, Colour] = {}
    for name, colour in zip(names, classifier.class_colours.values(), strict=True):
        colours.setdefault(name, colour)
    classes = tuple(colours)
    _check_all_known(labelled, classes)
    predictions, digests = classifier.classify(labelled.requests(), slide_keys(examples))
    rows = undamaged_rows(examples, digests)
    examples, predictions = (
        [examples[row] for row in rows],
        merge_predicted_classes(select_predictions(predictions, rows), names),
    )
    truth = np.array([classes.index(example.label) for example in examples])
    correct = predictions.probabilities.argmax(1) == truth
    metrics = {
        "tissuefit": VERSION,
        "model": classifier.describe(),
        "runtime": classifier.extractor.runner.name,
        "split": describe_split(classifier.trained_on, [*filter(None, digests)], examples, correct),
        **classification_metrics(truth, predictions.probabilities, classes),
        "unfamiliar_images": predictions.unfamiliar if classifier.ood_detector else None,
    }
    if not labelled.slides:
        return Evaluation(metrics, predictions, colours)
    scored = score_maps(classifier, labelled.slides, classes, names)
    metrics["map"] = map_metrics(scored, classes)
    return Evaluation(metrics, predictions, colours, best_median_and_worst(scored, colours))


def _check_all_known(labelled: LabelledSet, classes: Sequence[str]) -> None:
    if unknown := sorted({example.label for example in labelled.examples} - set(classes)):
        raise TissuefitError(
            f"{labelled.where}: has classes that the model lacks: "
            f"{', '.join(map(repr, unknown))}. The model has {', '.join(map(repr, classes))}. "
            "Rename or join classes of either, as in "
            f"{argument('merge', {classes[0]: unknown[0]})}, or leave them out with "
            f"{argument('ignore')}."
        )
