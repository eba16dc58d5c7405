"""Fitting a head to projections in a few milliseconds: from scratch, or to correct a base model."""

import numpy as np

from tissuefit.common.types import Floats, Ints
from tissuefit.heads.linear import LinearHead
from tissuefit.studio.projection import PROJECTION_WIDTH

#: The ridge penalty, as a multiple of the samples' mean squared length. It is fixed, because
#: overlapping windows would mislead a cross-validated choice.
_RIDGE = 0.15
#: The inverse temperature that is used until cross-validation gives one.
_FIRST_INVERSE_TEMPERATURE = 8.0
#: A correction aims to put the drawn class this many logits ahead of every other class.
_LEAD = 4.0
_SYNTHETIC_SAMPLES = 5


def fit_afresh(projections: Floats, labels: Ints) -> LinearHead:
    head = _ridge(projections, np.eye(labels.max() + 1)[labels], labels)
    return head.with_inverse_temperature(_FIRST_INVERSE_TEMPERATURE)


def correct(projections: Floats, labels: Ints) -> LinearHead:
    """Correct the base model's logits by as little as will put each sample's own class ahead.

    The base model's classes are numbered first.
    """
    base = _base_model_head(projections, labels, 0)
    logits, onehot = base.scores(projections), np.eye(len(base.bias))[labels]
    lead = (logits * onehot).sum(1) - np.where(onehot, -np.inf, logits).max(1)
    return _plus(base, _ridge(projections, onehot * (_LEAD - lead).clip(0)[:, None], labels))


def correct_areas(projections: Floats, labels: Ints) -> LinearHead:
    """The base model's area head, moved towards these labels."""
    base = _base_model_head(projections, labels, 1)
    errors = np.eye(len(base.bias))[labels] - base.scores(projections)
    return _plus(base, _ridge(projections, errors, labels))


def uncorrected(classes: int) -> LinearHead:
    """The base model's own head, on projections."""
    return _base_model_head(np.zeros((0, PROJECTION_WIDTH + 2 * classes)), np.arange(classes), 0)


def synthetic_samples(typical: Floats, classes: int) -> tuple[Floats, Ints]:
    """Projections that the base model is sure of, so that every fold has each of its classes."""
    labels = np.arange(classes).repeat(_SYNTHETIC_SAMPLES)
    onehot = np.eye(classes, dtype=np.float32)[labels]
    return np.hstack(
        [np.tile(typical[:PROJECTION_WIDTH], (len(labels), 1)), 2 * _LEAD * onehot, onehot]
    ), labels


def _base_model_head(projections: Floats, labels: Ints, which: int) -> LinearHead:
    """A head that reads the base model's outputs from a projection.

    It reads the logits if ``which`` is 0, and the area fractions if it is 1.
    """
    base_classes, classes = (projections.shape[1] - PROJECTION_WIDTH) // 2, labels.max() + 1
    weights, bias = (
        np.zeros((projections.shape[1], classes), np.float32),
        np.zeros(classes, np.float32),
    )
    weights[PROJECTION_WIDTH + which * base_classes :][:base_classes, :base_classes] = np.eye(
        base_classes
    )
    if not which:  # Logits have no zero of their own, so a new class starts at their mean.
        weights[PROJECTION_WIDTH : PROJECTION_WIDTH + base_classes, base_classes:] = (
            1 / base_classes
        )
    return LinearHead(weights, bias)


def _plus(base: LinearHead, correction: LinearHead) -> LinearHead:
    return LinearHead(base.weights + correction.weights, base.bias + correction.bias)


def _ridge(projections: Floats, targets: Floats, labels: Ints) -> LinearHead:
    """A ridge that weights all classes equally, so a short stroke counts as much as an outline."""
    counts = np.bincount(labels)
    sample_weights = 1 / counts[labels] / len(counts)
    mean, offset = sample_weights @ projections[:, :PROJECTION_WIDTH], sample_weights @ targets
    sqrt_weights = np.sqrt(sample_weights, dtype=np.float32)[:, None]
    centred = sqrt_weights * (projections[:, :PROJECTION_WIDTH] - mean.astype(np.float32))
    scatter = (centred.T @ centred).astype(float)
    scatter += np.eye(PROJECTION_WIDTH) * (_RIDGE * np.trace(scatter) / len(labels) + 1e-9)
    weights = np.zeros((projections.shape[1], targets.shape[1]))
    weights[:PROJECTION_WIDTH] = np.linalg.solve(
        scatter, centred.T @ np.float32(sqrt_weights * (targets - offset))
    )
    return LinearHead(weights, offset - mean @ weights[:PROJECTION_WIDTH]).as_float32()
