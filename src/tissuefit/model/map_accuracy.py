"""The accuracy of maps, from each image's confusion matrix of labelled pixels.

A confusion matrix has a row for each true class and a column for each mapped class. Any further
columns hold the labelled pixels that the map put in no class, which count as wrong.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tissuefit.common.types import Floats, Ints

#: A figure of some images' confusion matrices (images, C, C or more).
Figure = Callable[[Floats], float]
_JACKKNIFE_GROUPS = 200


class Estimate(NamedTuple):
    """A figure, and its 95% interval if at least two groups were tested."""

    value: float
    interval: tuple[float, float] | None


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


FIGURES: dict[str, Figure] = {
    "pixel_accuracy": pixel_accuracy,
    "mean_iou": mean_iou,
    "share_error": share_error,
}


def estimate(figure: Figure, confusions: Floats, groups: Ints, least: float = 0) -> Estimate:
    """A figure with Student's interval, from a jackknife that leaves out one group at a time."""
    from scipy.special import stdtrit

    value = figure(confusions)
    groups = np.unique(groups, return_inverse=True)[1] % _JACKKNIFE_GROUPS
    if (count := int(groups.max()) + 1) < 2:
        return Estimate(round(value, 4), None)
    without = [figure(confusions[groups != group]) for group in range(count)]
    reach = stdtrit(count - 1, 0.975) * np.std(without) * np.sqrt(count - 1)
    low, high = np.clip([value - reach, value + reach], least, 1).round(4).tolist()
    return Estimate(round(value, 4), (low, high))


def by_class(values: Floats, classes: Sequence[str]) -> dict[str, float | None]:
    """Rounded, with None for NaN."""
    pairs = zip(classes, values.round(4).tolist(), strict=True)
    return {name: None if np.isnan(value) else value for name, value in pairs}
