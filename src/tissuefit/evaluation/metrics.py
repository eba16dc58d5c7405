"""Classification metrics, as plain JSON values."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn import metrics

from tissuefit.common.types import Bools, Floats, Ints

_CONFIDENCE_BINS = 15
_MAX_ROC_POINTS = 500


def classification_metrics(
    truth: Ints, probabilities: Floats, classes: Sequence[str]
) -> dict[str, Any]:
    """Score the probabilities against ``truth``, which holds indices into ``classes``.

    A figure that the data leaves undefined is None.
    """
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
    averages = _averages(truth, probabilities, curves) if curves else {}
    return {
        "images": len(truth),
        "accuracy": float(np.mean(predicted == truth)),
        "balanced_accuracy": float(np.nanmean(recall)),
        "macro_f1": float(np.nanmean(f1)),
        **{
            f"weighted_{name}": float(np.nan_to_num(values) @ support / len(truth))
            for name, values in {"precision": precision, "recall": recall, "f1": f1}.items()
        },
        **{
            f"{kind}_auc": averages[kind].pop("auc") if curves else None
            for kind in ("micro", "macro")
        },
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
        "average_roc": averages,
    }


def _averages(truth: Ints, probabilities: Floats, curves: dict[str, Any]) -> dict[str, Any]:
    """The averaged ROC curves. Micro pools every image and class, and macro averages the curves."""
    pooled = _roc(np.eye(probabilities.shape[1], dtype=bool)[truth].ravel(), probabilities.ravel())
    fpr = np.linspace(0, 1, 201)
    tpr = np.mean([np.interp(fpr, curve["fpr"], curve["tpr"]) for curve in curves.values()], 0)
    mean = {"fpr": [0, *fpr.round(5).tolist()], "tpr": [0, *tpr.round(5).tolist()]}
    return {
        "micro": pooled,
        "macro": mean | {"auc": float(np.mean([c["auc"] for c in curves.values()]))},
    }


def _roc(positive: Any, scores: Floats) -> dict[str, Any]:
    fpr, tpr, _ = metrics.roc_curve(positive, scores)
    kept = np.unique(np.linspace(0, len(fpr) - 1, _MAX_ROC_POINTS).round().astype(int))
    return {
        "auc": float(metrics.auc(fpr, tpr)),
        "fpr": fpr[kept].round(5).tolist(),
        "tpr": tpr[kept].round(5).tolist(),
    }


def _calibration_error(correct: Any, confidence: Floats) -> float:
    """The expected calibration error: the mean gap between confidence and accuracy, by bin.

    The bins are equal ranges of confidence.
    """
    bins = np.minimum((confidence * _CONFIDENCE_BINS).astype(int), _CONFIDENCE_BINS - 1)
    return float(np.abs(np.bincount(bins, correct - confidence)).sum() / len(correct))


def _defined(value: float) -> float | None:
    return None if np.isnan(value) else float(value)


def patient_accuracy(correct: Bools, groups: Ints) -> float:
    """The mean over patients of the share of their patches that is right (Spanhol et al. 2016)."""
    codes = np.unique(groups, return_inverse=True)[1]
    return float(np.mean(np.bincount(codes, correct) / np.bincount(codes)))
