"""The accuracy of maps, from each image's confusion matrix of labelled pixels.

A confusion matrix has a row for each true class and a column for each mapped class. Any further
columns hold the labelled pixels that the map put in no class, which count as wrong.
"""

from collections.abc import Callable, Sequence

import numpy as np

from tissuefit.common.types import Floats

#: A figure of some images' confusion matrices (images, C, C or more).
MapMetric = Callable[[Floats], float]


def pixel_accuracy(confusions: Floats) -> float:
    total = confusions.sum(0)
    return float(np.trace(total) / total.sum())


def class_ious(confusions: Floats) -> Floats:
    """Each class's intersection over union, or NaN for a class that has no labelled pixel."""
    total = confusions.sum(0)
    shared, true, found = np.diagonal(total), total.sum(1), total.sum(0)[: len(total)]
    return np.asarray(np.where(true > 0, shared / np.maximum(true + found - shared, 1e-9), np.nan))


def mean_iou(confusions: Floats) -> float:
    return float(np.nanmean(class_ious(confusions)))


def shares(confusions: Floats) -> tuple[Floats, Floats]:
    """Each image's true and found class shares (images, C), over its labelled pixels."""
    true, found = confusions.sum(2), confusions.sum(1)[:, : confusions.shape[1]]
    return true / true.sum(1, keepdims=True), found / found.sum(1, keepdims=True).clip(1e-9)


def share_error(confusions: Floats) -> float:
    """The mean over images of the largest error in any class's share."""
    true, found = shares(confusions)
    return float(np.abs(found - true).max(1).mean())


MAP_METRICS: dict[str, MapMetric] = {
    "pixel_accuracy": pixel_accuracy,
    "mean_iou": mean_iou,
    "share_error": share_error,
}


def by_class(values: Floats, classes: Sequence[str]) -> dict[str, float | None]:
    """Rounded, with None for NaN."""
    pairs = zip(classes, values.round(4).tolist(), strict=True)
    return {name: None if np.isnan(value) else value for name, value in pairs}
