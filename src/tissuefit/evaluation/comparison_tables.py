"""The rows of each table that a comparison writes."""

from collections.abc import Iterator, Sequence
from itertools import combinations, product
from typing import Any

import numpy as np

from tissuefit.common.frames import ResultRow
from tissuefit.common.types import Bools
from tissuefit.data.example import Example, SlidePatch, name_of
from tissuefit.data.splits import column_values, group_codes
from tissuefit.evaluation.compare import MethodResults
from tissuefit.evaluation.metrics import classification_metrics, patient_accuracy
from tissuefit.model.intervals import Estimate, bootstrap_accuracies, percentile_interval
from tissuefit.model.map_accuracy import MAP_METRICS, mean_iou


class ComparisonTables:
    """The results on one set of patches, as tables. ``methods`` is in the order of their rank."""

    def __init__(self, method_results: MethodResults, by: Sequence[str]) -> None:
        self.method_results, self.by = method_results, by
        validator, self.split = method_results.validator, method_results.splits[0]
        self.examples, self.classes = validator.labelled.examples, validator.classes
        self.truth = validator.truth[self.split.tested]
        self.groups = group_codes(self.examples)[self.split.tested]
        self.methods = sorted(method_results.predictions, key=self._ranking_score, reverse=True)
        correct = np.array([self._correct(name) for name in self.methods])
        self._resampled = dict(
            zip(self.methods, bootstrap_accuracies(correct, self.groups), strict=True)
        )
        self.metrics = {
            name: classification_metrics(
                self.truth, method_results.predictions[name][0].probabilities, self.classes
            )
            for name in self.methods
        }

    def results(self) -> Iterator[dict[str, Any]]:
        """A row for each method."""
        is_grouped = all(self.examples[row].group for row in self.split.tested)
        has_image_split = self.method_results.splits[-1].name == "by image"
        for rank, name in enumerate(self.methods, 1):
            correct, metrics = self._correct(name), self.metrics[name]
            row = {
                "rank": rank,
                "method": name,
                "split": self.split.name,
                **_columns("accuracy", percentile_interval(correct.mean(), self._resampled[name])),
                "image_split_accuracy": self._correct(name, -1).mean() if has_image_split else None,
                "patient_accuracy": patient_accuracy(correct, self.groups) if is_grouped else None,
                **{
                    key: metrics[key]
                    for key in ("balanced_accuracy", "macro_f1", "micro_auc", "macro_auc")
                },
                "ms_per_patch": 1000 * self.method_results.predictions[name][0].seconds,
                "images": len(self.truth),
                "groups": len(np.unique(self.groups)) if is_grouped else None,
            }
            if maps := self.method_results.maps.get(name):
                for metric in MAP_METRICS:
                    row |= _columns(metric, maps.estimate(metric))
            yield row

    def differences(self) -> Iterator[ResultRow]:
        """A row for each pair of methods, with the paired interval of their difference."""
        for first, second in combinations(self.methods, 2):
            lead = self._correct(first).mean() - self._correct(second).mean()
            value, low, high = percentile_interval(
                lead, self._resampled[first] - self._resampled[second]
            )
            row = {"method": first, "other": second, "difference": value, "low": low, "high": high}
            if maps := self.method_results.maps:
                value, low, high = maps[first].lead_over(maps[second])
                row |= {"mean_iou_difference": value, "mean_iou_low": low, "mean_iou_high": high}
            yield row

    def budgets(self) -> Iterator[ResultRow]:
        """The points of the learning curves."""
        for name, curve in self.learning_curves().items():
            for labels, accuracy in curve.items():
                yield {"method": name, "labels_per_class": labels, "accuracy": accuracy}

    def breakdown(self) -> Iterator[ResultRow]:
        """The accuracy for each value of each column that was asked for."""
        for column in self.by:
            values = np.array(column_values(self.examples, column))[self.split.tested]
            for value, name in product(np.unique(values).tolist(), self.methods):
                correct = self._correct(name)[values == value]
                place = {"column": column, "value": value, "method": name}
                yield place | {"images": len(correct), "accuracy": correct.mean()}

    def folds(self) -> Iterator[ResultRow]:
        """For each patch, the fold that tests it and the folds that train on it."""
        for split in self.method_results.splits:
            test_fold = {row: fold.name for fold in split.folds for row in fold.test.tolist()}
            training_rows = {fold.name: set(fold.train.tolist()) for fold in split.folds}
            for row, example in enumerate(self.examples):
                trains = " ".join(name for name, rows in training_rows.items() if row in rows)
                place = {"split": split.name, "fold": test_fold.get(row), "trains": trains or None}
                yield _describe(example) | place

    def predictions(self) -> Iterator[ResultRow]:
        """Each method's probabilities for each patch that each split tests."""
        columns = [f"prob_{name}" for name in self.classes]
        for name in self.methods:
            by_split = self.method_results.predictions[name]
            for split, of_split in zip(self.method_results.splits, by_split, strict=True):
                tested = ((fold.name, row) for fold in split.folds for row in fold.test)
                for (fold, row), probabilities in zip(tested, of_split.probabilities, strict=True):
                    yield {
                        **_describe(self.examples[row]),
                        "method": name,
                        "split": split.name,
                        "fold": fold,
                        "predicted": self.classes[probabilities.argmax()],
                        **dict(zip(columns, probabilities.tolist(), strict=True)),
                    }

    def duplicates(self) -> Iterator[ResultRow]:
        for tested, trained in self.method_results.duplicates:
            copy = {
                f"copy_{key}": value for key, value in _describe(self.examples[trained]).items()
            }
            yield _describe(self.examples[tested]) | copy

    def fold_accuracies(self) -> dict[str, dict[str, list[float]]]:
        """Each fold's accuracy, by split and then by method."""
        return {
            split.name: {name: split.by_fold(self._correct(name, index)) for name in self.methods}
            for index, split in enumerate(self.method_results.splits)
        }

    def learning_curves(self) -> dict[str, dict[int, float]]:
        curves = self.method_results.learning_curves
        return {name: curves[name] for name in self.methods if curves[name]}

    def _ranking_score(self, method: str) -> float:
        """The mean IoU of the method's maps, or its accuracy on patches if it has no maps."""
        if maps := self.method_results.maps.get(method):
            return mean_iou(maps.confusions)
        return float(self._correct(method).mean())

    def _correct(self, method: str, split: int = 0) -> Bools:
        results = self.method_results
        predicted = results.predictions[method][split].probabilities.argmax(1)
        return np.asarray(predicted == results.validator.truth[results.splits[split].tested])


def _columns(name: str, estimate: Estimate) -> dict[str, float | None]:
    return {name: estimate.value, f"{name}_low": estimate.low, f"{name}_high": estimate.high}


def _describe(example: Example) -> dict[str, object]:
    source = example.source
    place = {"x": source.left, "y": source.top} if isinstance(source, SlidePatch) else {}
    return {"path": name_of(source), **place, "label": example.label, "group": example.group}
