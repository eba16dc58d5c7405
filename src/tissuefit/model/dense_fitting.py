"""Fitting a dense head, afresh or as a correction of an earlier one."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tissuefit.common.cores import hold_libraries
from tissuefit.common.errors import TissuefitError
from tissuefit.common.progress import progress
from tissuefit.common.types import Ints
from tissuefit.data.groups import count_groups
from tissuefit.data.labelled import LabelledSet
from tissuefit.features.extractor import Extractor
from tissuefit.features.methods import method_named
from tissuefit.heads.decoder import Decoder
from tissuefit.heads.familiarity import Familiarity
from tissuefit.model import familiar
from tissuefit.model.classifier import Classifier
from tissuefit.model.course import Course
from tissuefit.model.dense_data import DenseTrainingSet, build_training_set
from tissuefit.model.dense_head import DenseHead, step_for
from tissuefit.model.dense_validation import FOLDS, cross_validate, split_regions
from tissuefit.model.expectation import MapExpectation
from tissuefit.model.plan import Plan
from tissuefit.model.suspects import Suspect
from tissuefit.runtime.devices import choose_device
from tissuefit.training import correction
from tissuefit.training.decoder import DecoderTraining, Run, train_decoders
from tissuefit.training.device import training_device

#: A decoder trains for a step for each crop, or at least this many. The folds share as many again.
_LEAST_STEPS = 200
#: The crops whose tiles say what is familiar.
_FAMILIAR_CROPS = 400
#: A map marks a tile only this far beyond the limit that held-out tiles set. A few annotated
#: patients show little of how patients vary, so with these numbers of them the margin is wider.
_FAMILIAR_MARGINS, _PATIENTS = (1.3, 1.2, 1.05), (4, 6, 15)


class _Fitted(NamedTuple):
    head: DenseHead
    expected: MapExpectation
    suspects: list[Suspect]


def with_dense_head(
    classifier: Classifier,
    labelled: LabelledSet,
    course: Course,
    plan: Plan,
    encoder: Extractor,
    validates: bool = True,
) -> Classifier:
    """The classifier with a dense head that is trained on this data alone."""
    hold_libraries()
    step, classes = step_for(labelled.geometry), classifier.classes
    data = _training_set(encoder, step, labelled, course, classes, plan)
    for name, count in zip(classes, data.spaces.labelled, strict=True):
        if not count:
            raise TissuefitError(
                f"{labelled.where}: the labels of {name!r} are under a pixel wide at the model's "
                f'scale, or lie on damaged tiles. Draw them wider, or pass --ignore "{name}".'
            )
    rows, split = (
        np.arange(len(data.sources)),
        split_regions(data, plan.seed) if validates else None,
    )
    steps = max(len(rows), _LEAST_STEPS)
    runs = [Run(rows, steps)]
    if split:
        runs += [Run(its, steps // FOLDS) for its in split.training_rows(data)]
    has_weak_labels = data.spaces.are_sparse or not data.regions
    # So small a network gains little from MPS, and its results there are not checked.
    device = training_device(choose_device(encoder.device).replace("mps", "cpu"))
    training = DecoderTraining(data.crops, len(classes), has_weak_labels, plan.seed, *device)
    decoder, *of_folds = train_decoders(training, runs)
    expected, suspects = MapExpectation(), list[Suspect]()
    if split:
        expected, suspects = cross_validate(data, split, of_folds, classes, data.spaces, step)
    moments = correction.sample_points(decoder, data.crops, rows, plan.seed).second_moments()
    head = DenseHead(encoder, step, decoder.to_arrays(), data.spaces, _familiarity(data), moments)
    return _attached(classifier, _Fitted(head, expected, suspects))


def with_corrected_dense_head(
    classifier: Classifier, labelled: LabelledSet, course: Course, plan: Plan, old: Classifier
) -> Classifier:
    """The classifier with the dense head of ``old``, corrected by this data."""
    hold_libraries()
    head, classes = old.dense, classifier.classes
    assert head is not None
    assert head.moments is not None
    old_moments = head.moments
    data = _training_set(head.extractor, head.step, labelled, course, classes, plan)
    arrays = correction.with_classes(head.arrays, old.classes, classes)
    spaces = head.spaces.with_classes(old.classes, classes) + data.spaces

    def train(rows: Ints) -> Decoder:
        return correction.correct(arrays, old_moments, data.crops, rows, plan.seed)

    with progress("Correcting the dense head"):
        decoder = train(rows := np.arange(len(data.sources)))
        expected, suspects = MapExpectation(), list[Suspect]()
        if split := split_regions(data, plan.seed):
            of_folds = list(map(train, split.training_rows(data)))
            expected, suspects = cross_validate(data, split, of_folds, classes, spaces, head.step)
    added = correction.sample_points(decoder, data.crops, rows, plan.seed).second_moments()
    tiles = data.crops.tile_means(_familiar_rows(data))
    familiarity = head.familiarity and familiar.widen(head.familiarity, np.vstack(list(tiles)))
    corrected = DenseHead(
        head.extractor, head.step, decoder.to_arrays(), spaces, familiarity, old_moments + added
    )
    return _attached(classifier, _Fitted(corrected, expected, suspects))


def _training_set(
    encoder: Extractor,
    step: float,
    labelled: LabelledSet,
    course: Course,
    classes: Sequence[str],
    plan: Plan,
) -> DenseTrainingSet:
    effort = method_named(plan.method).effort
    data = build_training_set(
        encoder.runner, labelled.slides, course, classes, labelled.geometry, step, effort, plan.seed
    )
    if not len(data.sources):
        raise TissuefitError(
            f"{labelled.where}: its labels are under a pixel wide at the model's scale, or lie on "
            "damaged tiles. Draw them wider."
        )
    return data


def _familiar_rows(data: DenseTrainingSet) -> Ints:
    return np.random.default_rng(0).permutation(len(data.sources))[:_FAMILIAR_CROPS]


def _familiarity(data: DenseTrainingSet) -> Familiarity | None:
    rows = _familiar_rows(data)
    tiles = data.crops.tile_means(rows)
    sources = data.sources[rows].repeat(tiles.shape[1])
    groups = None if data.groups is None else data.groups[sources]
    classes = len(data.spaces.labelled)
    found = familiar.fit_to_tiles(np.vstack(list(tiles)), sources, groups, classes)
    patients = count_groups(slide.group for slide in data.slides) or _PATIENTS[-1]
    margin = np.interp(patients, _PATIENTS, _FAMILIAR_MARGINS)
    return found and replace(found, scale=found.scale * np.float32(margin))


def _attached(classifier: Classifier, fitted: _Fitted) -> Classifier:
    # Compiling now, with PyTorch loaded, spares the first map from loading it.
    fitted.head.decoder  # noqa: B018
    expected = classifier.expected and classifier.expected.with_map(fitted.expected)
    loose = [suspect for suspect in classifier.suspects if suspect.position is None]
    suspects = [*fitted.suspects, *loose] if fitted.suspects else classifier.suspects
    suspects = sorted(suspects, key=lambda suspect: -suspect.doubt)
    return replace(classifier, dense=fitted.head, expected=expected, suspects=suspects)
