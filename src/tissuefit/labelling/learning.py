"""A head on codes, in a few milliseconds: afresh, or as a correction of a first model."""

import numpy as np

from tissuefit.common.types import Floats, Ints
from tissuefit.heads.linear import LinearHead
from tissuefit.labelling.coding import WIDTH

#: Times a sample's mean squared length. Windows overlap, which would mislead cross-validation.
_RIDGE = 0.15
#: What a ridge's scores are usually worth, until held-out windows say.
_SHARPNESS = 8.0
#: The lead, in logits, that a correction asks for the class that was drawn.
_LEAD = 4.0
_STAND_INS = 5


def fit_afresh(codes: Floats, labels: Ints) -> LinearHead:
    head = _ridge(codes, np.eye(labels.max() + 1)[labels], labels)
    return head.sharpened(_SHARPNESS)


def correct(codes: Floats, labels: Ints) -> LinearHead:
    """The first model's logits, moved as little as gives each sample's class the lead.

    The first model's classes are numbered first.
    """
    first = _carried(codes, labels, 0)
    logits, onehot = first.scores(codes), np.eye(len(first.bias))[labels]
    lead = (logits * onehot).sum(1) - np.where(onehot, -np.inf, logits).max(1)
    return _plus(first, _ridge(codes, onehot * (_LEAD - lead).clip(0)[:, None], labels))


def correct_areas(codes: Floats, labels: Ints) -> LinearHead:
    first = _carried(codes, labels, 1)
    errors = np.eye(len(first.bias))[labels] - first.scores(codes)
    return _plus(first, _ridge(codes, errors, labels))


def uncorrected(classes: int) -> LinearHead:
    return _carried(np.zeros((0, WIDTH + 2 * classes)), np.arange(classes), 0)


def stand_ins(typical: Floats, classes: int) -> tuple[Floats, Ints]:
    """Codes that the first model is sure of, so that every fold has each of its classes."""
    labels = np.arange(classes).repeat(_STAND_INS)
    onehot = np.eye(classes, dtype=np.float32)[labels]
    return np.hstack(
        [np.tile(typical[:WIDTH], (len(labels), 1)), 2 * _LEAD * onehot, onehot]
    ), labels


def _carried(codes: Floats, labels: Ints, which: int) -> LinearHead:
    """Reads the first model's logits (0) or fractions (1) out of a code. A new class has none."""
    old, classes = (codes.shape[1] - WIDTH) // 2, labels.max() + 1
    weights, bias = np.zeros((codes.shape[1], classes), np.float32), np.zeros(classes, np.float32)
    weights[WIDTH + which * old :][:old, :old] = np.eye(old)
    if not which:  # Logits have no zero of their own, so a new class starts at their mean.
        weights[WIDTH : WIDTH + old, old:] = 1 / old
    return LinearHead(weights, bias)


def _plus(first: LinearHead, change: LinearHead) -> LinearHead:
    return LinearHead(first.weights + change.weights, first.bias + change.bias)


def _ridge(codes: Floats, targets: Floats, labels: Ints) -> LinearHead:
    """Every class weighs the same, so that one short stroke counts beside a large outline."""
    counts = np.bincount(labels)
    shares = 1 / counts[labels] / len(counts)
    mean, offset = shares @ codes[:, :WIDTH], shares @ targets
    roots = np.sqrt(shares, dtype=np.float32)[:, None]
    centred = roots * (codes[:, :WIDTH] - mean.astype(np.float32))
    scatter = (centred.T @ centred).astype(float)
    scatter += np.eye(WIDTH) * (_RIDGE * np.trace(scatter) / len(labels) + 1e-9)
    weights = np.zeros((codes.shape[1], targets.shape[1]))
    weights[:WIDTH] = np.linalg.solve(scatter, centred.T @ np.float32(roots * (targets - offset)))
    return LinearHead(weights, offset - mean @ weights[:WIDTH]).as_float32()
