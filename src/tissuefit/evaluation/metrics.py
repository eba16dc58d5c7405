"""Classification metrics, as plain JSON values."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn import metrics

from tissuefit.common.types import Floats, Ints

_CONFIDENCE_BINS = 15
_MAX_ROC_POINTS = 500


def score(truth: Ints, probabilities: Floats, classes: Sequence[str]) -> dict[str, Any]:
    """``truth`` indexes ``classes``. A figure that the data leaves undefined is None."""
    predicted = probabilities.argmax(1)
    labels = np.arange(len(classes))
    precision, recall, f1, support = metrics.precision_recall_fscore_support(
        truth, predicted, labels=labels, average=None, zero_division=np.nan
    )
    curves = {
        name: _roc(truth == index, probabilities[:, index])
        for index, name in enumerate(classes)
        if 0 < support[index] < len(truth)
    }
    return {
        "images": len(truth),
        "accuracy": float(np.mean(predicted == truth)),
        "balanced_accuracy": float(np.nanmean(recall)),
        "macro_f1": float(np.nanmean(f1)),
        "ece": _calibration_error(predicted == truth, probabilities.max(1)),
        "classes": list(classes),
        "per_class": {
            name: {
                "precision": _defined(precision[index]),
                "recall": _defined(recall[index]),
                "f1": _defined(f1[index]),
                "auc": curves[name].pop("auc") if name in curves else None,
                "support": int(support[index]),
            }
            for index, name in enumerate(classes)
        },
        "confusion_matrix": metrics.confusion_matrix(truth, predicted, labels=labels).tolist(),
        "roc": curves,
    }


def _roc(positive: Any, scores: Floats) -> dict[str, Any]:
    false, true, _ = metrics.roc_curve(positive, scores)
    kept = np.unique(np.linspace(0, len(false) - 1, _MAX_ROC_POINTS).round().astype(int))
    return {
        "auc": float(metrics.auc(false, true)),
        "fpr": false[kept].round(5).tolist(),
        "tpr": true[kept].round(5).tolist(),
    }


def _calibration_error(correct: Any, confidence: Floats) -> float:
    """The mean gap between confidence and accuracy, over equal bins of confidence."""
    bins = np.minimum((confidence * _CONFIDENCE_BINS).astype(int), _CONFIDENCE_BINS - 1)
    return float(np.abs(np.bincount(bins, correct - confidence)).sum() / len(correct))


def _defined(value: float) -> float | None:
    return None if np.isnan(value) else float(value)
