"""The accuracy of maps, from each image's confusion matrix of labelled pixels.

A confusion matrix has a row for each true class and a column for each mapped class. Any further
columns hold the labelled pixels that the map put in no class, which count as wrong.
"""

from collections.abc import Callable, Sequence

import numpy as np

from tissuefit.common.types import Floats

#: A metric that is computed from one confusion matrix per image (images, C, C or more).
MapMetric = Callable[[Floats], float]


def pixel_accuracy(confusions: Floats) -> float:
    total = confusions.sum(0)
    return float(np.trace(total) / total.sum())


def class_ious(confusions: Floats) -> Floats:
    """Each class's intersection over union, or NaN for a class that has no labelled pixel."""
    total = confusions.sum(0)
    intersection, true, predicted = np.diagonal(total), total.sum(1), total.sum(0)[: len(total)]
    return np.asarray(
        np.where(true > 0, intersection / np.maximum(true + predicted - intersection, 1e-9), np.nan)
    )


def mean_iou(confusions: Floats) -> float:
    return float(np.nanmean(class_ious(confusions)))


def shares(confusions: Floats) -> tuple[Floats, Floats]:
    """Each image's true and predicted class shares (images, C), over its labelled pixels."""
    true, predicted = confusions.sum(2), confusions.sum(1)[:, : confusions.shape[1]]
    return true / true.sum(1, keepdims=True), predicted / predicted.sum(1, keepdims=True).clip(1e-9)


def share_error(confusions: Floats) -> float:
    """The mean over images of the largest error in any class's share."""
    true, predicted = shares(confusions)
    return float(np.abs(predicted - true).max(1).mean())


MAP_METRICS: dict[str, MapMetric] = {
    "pixel_accuracy": pixel_accuracy,
    "mean_iou": mean_iou,
    "share_error": share_error,
}


def by_class(values: Floats, classes: Sequence[str]) -> dict[str, float | None]:
    """The values by class name, rounded to four decimals, with None in place of NaN."""
    pairs = zip(classes, values.round(4).tolist(), strict=True)
    return {name: None if np.isnan(value) else value for name, value in pairs}
