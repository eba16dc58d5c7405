"""Cross-validating a patch classifier: its calibration, its accuracy and its suspect labels."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from msgspec import UNSET

from tissuefit.common.types import Bools, Floats, Ints, Size
from tissuefit.data.example import Example, SlidePatch
from tissuefit.data.groups import factorize, factorize_groups
from tissuefit.data.splits import stratified_group_folds
from tissuefit.heads.calibration import (
    CALIBRATION_FOLDS,
    HeadFitter,
    OutOfFoldScores,
    cross_validate_head,
)
from tissuefit.model.estimates import AccuracyEstimate
from tissuefit.model.intervals import accuracy_interval
from tissuefit.model.suspects import SuspectLabel
from tissuefit.model.training_set import EncodedSet, TrainingSet

#: A fold trains on fewer groups than the final model does, so calibrating by group leaves a ridge
#: underconfident. Its inverse temperature is raised by this factor, but not past the value that a
#: split by image gives.
_MORE_GROUPS_FACTOR = 1.2
#: The side, in patches, of the squares of a slide that are held out whole.
_NEIGHBOURHOOD_SIDE = 2


class Samples(NamedTuple):
    """The features and labels that a head is fitted to.

    Attributes:
        labels: Indices into ``classes``.
        training_set: The patches that the last rows come from. Any rows before those are synthetic
            samples, which stand for what an earlier model learnt.
        neighbourhoods: A code for each patch. Its copies and overlapping neighbours share the code,
            and are held out with it.
    """

    features: Floats
    labels: Ints
    classes: Sequence[str]
    training_set: TrainingSet
    neighbourhoods: Ints

    @classmethod
    def of(cls, encoded: EncodedSet, classes: Sequence[str]) -> Samples:
        training_set, size = encoded.training_set, encoded.extractor.patch_size
        places = factorize([_neighbourhood(example, size) for example in training_set.examples])
        return cls(encoded.features, training_set.labels(classes), classes, training_set, places)

    @property
    def synthetic_count(self) -> int:
        return len(self.labels) - len(self.neighbourhoods)

    def groups(self) -> Ints | None:
        """A code for each patch's patient or slide, or None if any is unknown."""
        names = [example.group for example in self.training_set.examples]
        return factorize_groups(names) if all(names) else None


class HeadSolver(NamedTuple):
    """How to fit one kind of head, and how to validate it.

    Attributes:
        fit_ridge: If the head is not a ridge, this fits one, which is quicker for ranking labels.
        validation_rows: If the encoder was trained, the patches that it did not train on. Only
            those can be tested.
        is_calibrated: Whether to set the head's inverse temperature by cross-validation.
    """

    fit: HeadFitter
    fit_ridge: HeadFitter | None = None
    validation_rows: Bools | None = None
    is_calibrated: bool = True


class Validation(NamedTuple):
    """The results of cross-validation. The first two fields are None if nothing was held out."""

    inverse_temperature: float | None
    expected: AccuracyEstimate | None
    suspects: list[SuspectLabel]


def validate(samples: Samples, solver: HeadSolver, seed: int, *, ranks_labels: bool) -> Validation:
    """Cross-validate by group if that tests most of the patches, and otherwise by image."""
    labels, synthetic_count = samples.labels, samples.synthetic_count
    is_original = np.array(samples.training_set.is_original)
    groups, validation_rows = samples.groups(), solver.validation_rows
    if validation_rows is not None and groups is not None:
        is_leaked = np.isin(groups[validation_rows], groups[~validation_rows]).any()
        groups = None if is_leaked else groups

    def cross_validate(fit: HeadFitter, kept_together: Ints) -> OutOfFoldScores:
        if validation_rows is not None:
            return cross_validate_head(fit, samples.features, labels, validation_rows - 1)
        codes = np.append(-1 - np.arange(synthetic_count), kept_together)
        folds = stratified_group_folds(labels, codes, CALIBRATION_FOLDS, seed)
        return cross_validate_head(fit, samples.features, labels, folds)

    by_group = None
    if groups is not None and groups.any():
        by_group = cross_validate(solver.fit, groups)
        tests_most = 2 * _tested(samples, by_group).sum() >= is_original.sum()
        by_group = by_group if tests_most or validation_rows is not None else None
    out_of_fold = by_group or cross_validate(solver.fit, samples.neighbourhoods)

    # Synthetic samples behave like new patches of known slides, so calibration by group omits them.
    calibration_rows = out_of_fold.scored & np.append(
        np.full(synthetic_count, not by_group), is_original
    )
    inverse_temperature = out_of_fold._replace(scored=calibration_rows).inverse_temperature(labels)

    ridge_by_image = None
    if solver.fit_ridge is None:
        ridge_by_image = (
            cross_validate(solver.fit, samples.neighbourhoods) if by_group else out_of_fold
        )
        if inverse_temperature and by_group:
            ceiling = max(ridge_by_image.inverse_temperature(labels) or 0, inverse_temperature)
            inverse_temperature = min(_MORE_GROUPS_FACTOR * inverse_temperature, ceiling)
    elif ranks_labels:
        ridge_by_image = cross_validate(solver.fit_ridge, samples.neighbourhoods)

    return Validation(
        inverse_temperature,
        _estimate_accuracy(samples, out_of_fold, groups, is_by_group=by_group is not None),
        _rank_labels(samples, ridge_by_image) if ridge_by_image and ranks_labels else [],
    )


def _tested(samples: Samples, out_of_fold: OutOfFoldScores) -> Bools:
    """Which patches count as tested: the user's own, if their fold was trained on their class."""
    scored = out_of_fold.scored[samples.synthetic_count :]
    return np.asarray(scored & np.array(samples.training_set.is_original))


def _estimate_accuracy(
    samples: Samples, out_of_fold: OutOfFoldScores, groups: Ints | None, *, is_by_group: bool
) -> AccuracyEstimate | None:
    synthetic_count, tested = samples.synthetic_count, _tested(samples, out_of_fold)
    labels = samples.labels[synthetic_count:]
    truth = labels[tested]
    if len(np.unique(truth)) < (1 if synthetic_count else 2):
        return None
    correct = out_of_fold.scores[synthetic_count:][tested].argmax(1) == truth
    held_out_groups = groups if is_by_group and groups is not None else samples.neighbourhoods
    independent = len(np.unique(samples.neighbourhoods[tested]))

    low, high = accuracy_interval(correct, held_out_groups[tested], independent)

    recalls: dict[str, float | None] = dict.fromkeys(samples.classes)
    single_group_classes = []
    for code, name in enumerate(samples.classes):
        if code in truth:
            recalls[name] = round(float(correct[truth == code].mean()), 4)
        elif is_by_group and len(np.unique(held_out_groups[labels == code])) == 1:
            single_group_classes.append(name)
    return AccuracyEstimate(
        round(float(correct.mean()), 4),
        round(low, 4),
        round(high, 4),
        split="by group" if is_by_group else "by image",
        images=len(correct),
        groups=0 if groups is None else int(groups.max()) + 1,
        recalls=recalls,
        merged=synthetic_count > 0,
        single_group_classes=single_group_classes or UNSET,
    )


def _rank_labels(samples: Samples, out_of_fold: OutOfFoldScores) -> list[SuspectLabel]:
    """Rank the tested patches by how far the best other class outscores their label."""
    labels = samples.labels[samples.synthetic_count :, None]
    scores = out_of_fold.scores[samples.synthetic_count :]
    leads = scores - np.take_along_axis(scores, labels, 1)
    np.put_along_axis(leads, labels, -np.inf, 1)
    examples, requests = samples.training_set.examples, samples.training_set.requests
    suspects = []
    for row in np.flatnonzero(_tested(samples, out_of_fold)).tolist():
        rival, doubt = samples.classes[leads[row].argmax()], float(leads[row].max())
        suspects.append(SuspectLabel(requests[row], examples[row].label, rival, doubt))
    return sorted(suspects, key=lambda suspect: -suspect.doubt)


def _neighbourhood(example: Example, patch: Size) -> Hashable:
    """The square of its slide that a patch's centre lies in, or else the image itself."""
    if not isinstance(box := example.source, SlidePatch):
        return box
    centre = np.add((box.left, box.top), np.divide(box.size, 2))
    return box.scan, *(centre // np.multiply(patch, _NEIGHBOURHOOD_SIDE)).tolist()
