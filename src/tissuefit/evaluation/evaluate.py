"""Evaluating a classifier, and the files that record it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tissuefit.common.colours import Colour, hex_code
from tissuefit.common.errors import TissuefitError
from tissuefit.common.outputs import check_writable, staged, write_json
from tissuefit.common.pages import render_page
from tissuefit.common.types import PathLike
from tissuefit.common.version import VERSION
from tissuefit.data.classes import Renaming
from tissuefit.data.labelled import LabelledSet, Selection, read_labelled, undamaged
from tissuefit.data.restaining import slides_of
from tissuefit.data.sources import Data
from tissuefit.evaluation.overlap import describe_split
from tissuefit.model.classifier import Classifier, Predictions

if TYPE_CHECKING:
    from tissuefit.evaluation.pictures import Compared

METRICS, REPORT = "metrics.json", "report.html"


def check_report_folder(folder: Path, *, overwrite: bool) -> None:
    for name in (METRICS, REPORT):
        check_writable(folder / name, overwrite=overwrite)


@dataclass(frozen=True, repr=False)
class Evaluation:
    """``metrics`` is the content of metrics.json."""

    metrics: dict[str, Any]
    predictions: Predictions
    #: Of the classes that were scored, which are the model's after any merges.
    _colours: dict[str, Colour]
    _compared: Sequence[Compared] = ()

    def save(self, folder: PathLike, *, overwrite: bool = False) -> None:
        """Write metrics.json and report.html into a folder."""
        from tissuefit.evaluation import plots

        check_report_folder(Path(folder), overwrite=overwrite)
        values: dict[str, Any] = {
            "map": None,
            **self.metrics,
            "compared": self._compared,
            "plots": plots,
            "colours": {name: hex_code(colour) for name, colour in self._colours.items()},
        }
        with staged(Path(folder)) as scratch:
            write_json(scratch / METRICS, self.metrics)
            page = render_page("evaluation/report.html.jinja", values.pop("model"), **values)
            (scratch / REPORT).write_text(page, encoding="utf-8", errors="backslashreplace")

    def __repr__(self) -> str:
        metrics = self.metrics
        if scores := metrics.get("map"):
            return (
                f"The maps of {len(scores['images']):,} labelled images have a mean IoU of "
                f"{scores['mean_iou']:.3f} and a pixel accuracy of {scores['pixel_accuracy']:.1%}. "
                f"An image's class shares are off by {100 * scores['share_error']:.1f} points on "
                f"average. {metrics['split']['statement']}"
            )
        return (
            f"Accuracy {metrics['accuracy']:.1%} and macro F1 {metrics['macro_f1']:.3f} "
            f"on {metrics['images']:,} images. {metrics['split']['statement']}"
        )


def evaluate(classifier: Classifier, data: Data, selection: Selection) -> Evaluation:
    from tissuefit.evaluation.maps import map_metrics, score_maps
    from tissuefit.evaluation.metrics import score
    from tissuefit.evaluation.pictures import best_median_and_worst

    selection = replace(selection, model_classes=classifier.classes)
    labelled = read_labelled(data, selection, classifier.geometry)
    examples = labelled.examples
    names = Renaming(selection.merge, None).of_model(classifier.classes)
    colours: dict[str, Colour] = {}
    for name, colour in zip(names, classifier.class_colours.values(), strict=True):
        colours.setdefault(name, colour)
    classes = tuple(colours)
    _check_all_known(labelled, classes)
    predictions, digests = classifier.classify(labelled.items(), slides_of(examples))
    rows = undamaged(examples, digests)
    examples, predictions = [examples[row] for row in rows], predictions.subset(rows).merged(names)
    truth = np.array([classes.index(example.label) for example in examples])
    correct = predictions.probabilities.argmax(1) == truth
    metrics = {
        "tissuefit": VERSION,
        "model": classifier.describe(),
        "runtime": classifier.extractor.runner.name,
        "split": describe_split(classifier.trained_on, [*filter(None, digests)], examples, correct),
        **score(truth, predictions.probabilities, classes),
        "unfamiliar_images": predictions.unfamiliar if classifier.familiarity else None,
    }
    if not labelled.slides:
        return Evaluation(metrics, predictions, colours)
    scored = score_maps(classifier, labelled.slides, classes, names)
    metrics["map"] = map_metrics(scored, classes)
    return Evaluation(metrics, predictions, colours, best_median_and_worst(scored, colours))


def _check_all_known(labelled: LabelledSet, classes: Sequence[str]) -> None:
    if unknown := sorted({example.label for example in labelled.examples} - set(classes)):
        raise TissuefitError(
            f"{labelled.where}: has classes that the model lacks: {', '.join(map(repr, unknown))}. "
            f"The model has {', '.join(map(repr, classes))}. Rename or join classes of either, as "
            f'in --merge "{classes[0]}={unknown[0]}", or leave them out with --ignore.'
        )
