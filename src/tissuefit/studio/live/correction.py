"""The closed-form layer: a ridge on tokens that corrects a model's logits in a few milliseconds.

It raises each labelled token's own class until that class leads the others, and changes as little
else as it can. The rest is held in place by anchors: unlabelled tokens whose change is penalised.
Without them, the cheapest way to fit a few strokes on a new slide would be to give the whole slide
to their class. Anchors that look like the strokes are then released from that penalty, so that
the correction spreads to the same tissue elsewhere.
"""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np

from tissuefit.common.types import Bools, Floats, Ints
from tissuefit.heads.linear import LinearHead

#: How many logits ahead of every other class a labelled token's class should be.
_LEAD = 2.0
#: The penalties on the weights of standardised features, and on the mean squared change of the
#: logits of the model's training data.
_RIDGE, _TRAINING_STIFFNESS = 0.5, 1.0
#: The penalty on the mean squared change of the logits of unlabelled tissue. It is lower for a
#: class that has labels, because those defend it, and for a new class, which has a limit instead.
_STIFFNESS, _DEFENDED_STIFFNESS, _NEW_CLASS_STIFFNESS = 5.0, 0.4, 1.0
#: Unlabelled tissue that changes by over this share of what the mistaken tokens do is taken to be
#: like them, and is released to change freely.
_ALIKE = 0.25
_RELEASES, _ITERATIONS = 2, 4
#: A new class's logit spans this many leads, from ordinary tissue to its own labels. Those labels
#: should win by the second figure's share of that span.
_NEW_CLASS_SPAN, _NEW_CLASS_HEADROOM = 6, 0.4
#: A new class may take this share of another class, besides the tissue that looks like its labels.
_MOST_TAKEN = 0.015
#: Tissue looks like a new class's labels if its logit rises by this share of what theirs does.
_LIKE_NEW_CLASS = 0.5
_MAX_ANCHORS = 20_000


class Anchors(NamedTuple):
    """What a correction should leave as it is.

    Attributes:
        features: A sample of the labelled slides' tissue.
        logits: The model's logits for that sample.
        moments: The second moments of the model's training features, with a 1 after each.
    """

    features: Floats
    logits: Floats
    moments: Floats | None = None

    @classmethod
    def of(cls, samples: Sequence[tuple[Floats, Floats]], moments: Floats | None) -> Anchors:
        """Join the features and logits of several slides, taking as many from each."""
        count = _MAX_ANCHORS // len(samples) + 1
        features, logits = (
            np.vstack([a[:count] for a in part]) for part in zip(*samples, strict=True)
        )
        return cls(features, logits, moments)


def fit_correction(
    features: Floats,
    logits: Floats,
    labels: Ints,
    anchors: Anchors,
    new_classes: Collection[int] = (),
    lead: float = _LEAD,
) -> LinearHead:
    """The layer whose scores are to be added to the logits. With logits of 0, it is a ridge."""
    ridge = _AnchoredRidge(features, labels, logits.argmax(1) != labels, anchors)
    layer = np.zeros((ridge.inputs.shape[1], logits.shape[1]), np.float32)
    for label in sorted(set(labels.tolist()).intersection(new_classes)):
        so_far = logits + ridge.inputs @ layer, anchors.logits + ridge.others @ layer
        layer[:, label] = _new_class_logit(ridge, label, *so_far, lead)
    logits, own = logits + ridge.inputs @ layer, np.eye(logits.shape[1], dtype=np.float32)[labels]

    def targets(change: Floats) -> Floats:
        """Ask each token's own class for whatever it lacks of its lead."""
        corrected = logits + change
        gap = (corrected - 1e6 * own).max(1) + lead - (corrected * own).sum(1)
        return np.asarray(change + own * gap.clip(0)[:, None])

    is_defended = np.isin((anchors.logits + ridge.others @ layer).argmax(1), labels)
    stiffness = np.where(is_defended, _DEFENDED_STIFFNESS, _STIFFNESS)
    mistakes = own.astype(bool) & (logits.argmax(1) != labels)[:, None]
    layer += ridge.solve(targets, mistakes, stiffness)
    return LinearHead(layer[:-1], layer[-1])


class _AnchoredRidge:
    """A ridge on labelled tokens, with a penalty on any change to the anchors.

    Attributes:
        inputs: The labelled tokens' features, with a 1 after each. ``others`` are the anchors'.
    """

    def __init__(self, features: Floats, labels: Ints, is_wrong: Bools, anchors: Anchors) -> None:
        self.inputs, self.others = with_ones(features), with_ones(anchors.features)
        self.labels = labels
        # Rare classes count for more, and so do the mistakes in a class that is mostly right.
        strata = 2 * labels + is_wrong
        weights = 1 / np.sqrt(np.bincount(strata)[strata], dtype=np.float32)
        self._weights = weights / weights.sum()
        variances = np.vstack(
            [part[:: len(part) // 300 + 1] for part in (self.inputs, self.others)]
        ).var(0)
        self._gram = _moments(self.inputs, self._weights).astype(float)
        self._gram += np.diag(_RIDGE * (variances + variances.mean() / 100) + 1e-6)
        if anchors.moments is not None:
            self._gram += _TRAINING_STIFFNESS * anchors.moments

    def solve(
        self, targets: Callable[[Floats], Floats], mistakes: Bools, stiffness: Floats
    ) -> Floats:
        """Fit a layer, release the anchors that follow the mistakes, and fit it again.

        Args:
            targets: Gives the outputs that are wanted, from the layer's present outputs.
            mistakes: For each output, the tokens (n, outputs) whose change shows what it is for.
            stiffness: The penalty on each anchor.
        """
        from scipy.linalg import cho_factor, cho_solve

        weights = stiffness / max(len(self.others), 1)
        gram, outputs = self._gram + _moments(self.others, weights), np.flatnonzero(mistakes.any(0))
        for releases_left in reversed(range(1 + _RELEASES * bool(len(weights) and len(outputs)))):
            factor, change = cho_factor(gram.T, check_finite=False), np.zeros(mistakes.shape, "f4")
            for _ in range(_ITERATIONS):
                moment = ((self._weights[:, None] * targets(change)).T @ self.inputs).T
                layer = cho_solve(factor, moment, check_finite=False).astype(np.float32)
                change = self.inputs @ layer
            if releases_left:
                typical = np.array([np.median(change[mistakes[:, n], n]) for n in outputs])
                is_alike = (self.others @ layer[:, outputs] > _ALIKE * np.abs(typical)).any(1)
                is_alike &= weights > 0
                gram -= _moments(self.others[is_alike], weights[is_alike])
                weights[is_alike] = 0
        return np.asarray(layer)


def _new_class_logit(
    ridge: _AnchoredRidge, label: int, logits: Floats, anchor_logits: Floats, lead: float
) -> Floats:
    """Weights that rise steeply with likeness to a class's labels, and take little from others."""
    is_own = (ridge.labels == label)[:, None]
    stiffness = np.full(len(ridge.others), _NEW_CLASS_STIFFNESS)
    weights = ridge.solve(lambda _: is_own.astype(np.float32), is_own, stiffness)[:, 0]
    own_inputs, span = ridge.inputs[is_own[:, 0]], _NEW_CLASS_SPAN * lead
    weights *= span / max(float(np.median(own_inputs @ weights)), 1e-6)
    shortfalls = _deficit(label, logits[is_own[:, 0]]) - own_inputs @ weights
    offsets = [np.quantile(shortfalls, 0.9) + _NEW_CLASS_HEADROOM * span]

    changes, rivals = ridge.others @ weights, np.delete(anchor_logits, label, 1).argmax(1)
    room = _deficit(label, anchor_logits) - changes
    for rival in np.unique(rivals):
        allowed = int(_MOST_TAKEN * max(np.sum(rivals == rival), 100))
        offsets += np.sort(room[(rivals == rival) & (changes < _LIKE_NEW_CLASS * span)])[allowed:][
            :1
        ].tolist()
    weights[-1] += min(offsets)
    return weights


def _deficit(label: int, logits: Floats) -> Floats:
    """How far a class is behind the best of the others."""
    return np.asarray(np.delete(logits, label, 1).max(1) - logits[:, label])


def _moments(inputs: Floats, weights: Floats) -> Floats:
    scaled = inputs * np.sqrt(weights, dtype=np.float32)[:, None]
    return np.asarray(scaled.T @ scaled)


def with_ones(features: Floats) -> Floats:
    return np.hstack([features, np.ones((len(features), 1), np.float32)], dtype=np.float32)
