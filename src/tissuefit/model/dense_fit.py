"""Fitting a dense head, from scratch or as a correction of an earlier one."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import msgspec
import numpy as np

from tissuefit.common.arguments import argument
from tissuefit.common.cores import limit_library_threads
from tissuefit.common.errors import TissuefitError
from tissuefit.common.progress import progress
from tissuefit.common.types import Ints
from tissuefit.data.groups import count_groups
from tissuefit.data.labelled import LabelledSet
from tissuefit.features.encoder import EncoderExtractor
from tissuefit.features.methods import method_named
from tissuefit.heads.decoder import Decoder
from tissuefit.heads.empty_space import SpaceCounts
from tissuefit.heads.ood import OODDetector
from tissuefit.model.classifier import Classifier
from tissuefit.model.config import FitConfig
from tissuefit.model.dense_data import DenseTrainingSet, build_training_set
from tissuefit.model.dense_head import DenseHead, dense_downsample_for
from tissuefit.model.dense_validation import (
    MAP_FOLDS,
    RegionFolds,
    cross_validate_maps,
    split_regions,
)
from tissuefit.model.estimates import MapAccuracyEstimate
from tissuefit.model.ood import extend_ood_detector, fit_tile_ood_detector
from tissuefit.model.suspects import SuspectLabel
from tissuefit.model.training_set import TrainingSet
from tissuefit.runtime.devices import choose_device
from tissuefit.training import correction
from tissuefit.training.decoder import DecoderRun, DecoderTraining, train_decoders
from tissuefit.training.device import training_device

#: A decoder trains for one step per crop, and for at least this many steps. The decoders of the
#: cross-validation folds divide the same number of steps among them.
_LEAST_STEPS = 200
#: How many crops the out-of-distribution detector is fitted to.
_OOD_CROPS = 400
#: The out-of-distribution threshold that held-out tiles set is multiplied by a margin, which is
#: interpolated from these margins at these numbers of annotated patients. It is wider with few
#: patients, because they show little of how patients vary.
_OOD_MARGINS, _PATIENTS = (1.3, 1.2, 1.05), (4, 6, 15)


class FittedHead(NamedTuple):
    """A dense head, with the results of cross-validating it."""

    head: DenseHead
    expected: MapAccuracyEstimate
    suspects: list[SuspectLabel]


def with_dense_head(
    classifier: Classifier,
    labelled: LabelledSet,
    training_set: TrainingSet,
    config: FitConfig,
    encoder: EncoderExtractor,
    validates: bool = True,
) -> Classifier:
    """The classifier with a dense head that is trained on this data alone."""
    limit_library_threads()
    downsample, classes = dense_downsample_for(labelled.geometry), classifier.classes
    data = _training_set(encoder, downsample, labelled, training_set, classes, config)
    for name, count in zip(classes, data.spaces.labelled, strict=True):
        if not count:
            raise TissuefitError(
                f"{labelled.where}: the labels of {name!r} are under a pixel wide at the model's "
                "scale, or lie on damaged tiles. Draw them wider, or pass "
                f"{argument('ignore', name)}."
            )
    split = split_regions(data, config.seed) if validates else None
    runs = [whole_run(data), *(fold_runs(data, split) if split else ())]
    training = decoder_training(data, encoder.device, config.seed)
    decoder, *fold_decoders = train_decoders(training, runs)
    expected, suspects = MapAccuracyEstimate(), list[SuspectLabel]()
    if split:
        expected, suspects = cross_validate_maps(
            data, split, fold_decoders, classes, data.spaces, downsample
        )
    head = dense_head_of(decoder, data, encoder, downsample, config.seed)
    return attach_head(classifier, FittedHead(head, expected, suspects))


def decoder_training(data: DenseTrainingSet, device: str, seed: int) -> DecoderTraining:
    """What all the decoders of this training set share."""
    has_weak_labels = data.spaces.are_sparse or not data.regions
    # The decoder is too small to gain much from MPS, and its results there are not checked.
    on_device = training_device(choose_device(device).replace("mps", "cpu"))
    return DecoderTraining(data.crops, len(data.spaces.labelled), has_weak_labels, seed, *on_device)


def whole_run(data: DenseTrainingSet) -> DecoderRun:
    """The training of the model's own decoder, on all the crops."""
    return DecoderRun(np.arange(len(data.sources)), max(len(data.sources), _LEAST_STEPS))


def fold_runs(data: DenseTrainingSet, split: RegionFolds) -> list[DecoderRun]:
    """The training of each fold's decoder."""
    steps = whole_run(data).steps // MAP_FOLDS
    return [DecoderRun(rows, steps) for rows in split.training_rows(data)]


def dense_head_of(
    decoder: Decoder,
    data: DenseTrainingSet,
    encoder: EncoderExtractor,
    downsample: float,
    seed: int,
) -> DenseHead:
    """The head of a decoder that was trained on this data alone."""
    points = correction.sample_points(decoder, data.crops, whole_run(data).rows, seed)
    detector, moments = _fit_ood_detector(data), points.second_moments()
    return DenseHead(encoder, downsample, decoder.to_arrays(), data.spaces, detector, moments)


def corrected_head_of(
    decoder: Decoder, data: DenseTrainingSet, old: DenseHead, spaces: SpaceCounts, seed: int
) -> DenseHead:
    """The head of a decoder that was corrected by this data. ``spaces`` counts old and new."""
    moments = old.moments
    if moments is not None:
        points = correction.sample_points(decoder, data.crops, whole_run(data).rows, seed)
        moments = moments + points.second_moments()
    tiles = np.vstack(list(data.crops.tile_means(_ood_rows(data))))
    detector = old.ood_detector and extend_ood_detector(old.ood_detector, tiles)
    return DenseHead(old.extractor, old.downsample, decoder.to_arrays(), spaces, detector, moments)


def with_corrected_dense_head(
    classifier: Classifier,
    labelled: LabelledSet,
    training_set: TrainingSet,
    config: FitConfig,
    old: Classifier,
) -> Classifier:
    """The classifier with the dense head of ``old``, corrected by this data."""
    limit_library_threads()
    head, classes = old.dense, classifier.classes
    assert head is not None
    assert head.moments is not None
    old_moments = head.moments
    data = _training_set(head.extractor, head.downsample, labelled, training_set, classes, config)
    arrays = correction.with_classes(head.arrays, old.classes, classes)
    spaces = head.spaces.with_classes(old.classes, classes) + data.spaces

    def train(rows: Ints) -> Decoder:
        return correction.correct_decoder(arrays, old_moments, data.crops, rows, config.seed)

    with progress("Correcting the dense head"):
        decoder = train(np.arange(len(data.sources)))
        expected, suspects = MapAccuracyEstimate(), list[SuspectLabel]()
        if split := split_regions(data, config.seed):
            fold_decoders = list(map(train, split.training_rows(data)))
            expected, suspects = cross_validate_maps(
                data, split, fold_decoders, classes, spaces, head.downsample
            )
    corrected = corrected_head_of(decoder, data, head, spaces, config.seed)
    return attach_head(classifier, FittedHead(corrected, expected, suspects))


def _training_set(
    encoder: EncoderExtractor,
    downsample: float,
    labelled: LabelledSet,
    training_set: TrainingSet,
    classes: Sequence[str],
    config: FitConfig,
) -> DenseTrainingSet:
    effort = method_named(config.method).effort
    data = build_training_set(
        encoder.runner,
        labelled.slides,
        training_set,
        classes,
        labelled.geometry,
        downsample,
        effort,
        config.seed,
    )
    if not len(data.sources):
        raise TissuefitError(
            f"{labelled.where}: its labels are under a pixel wide at the model's scale, or lie on "
            "damaged tiles. Draw them wider."
        )
    return data


def _ood_rows(data: DenseTrainingSet) -> Ints:
    return np.random.default_rng(0).permutation(len(data.sources))[:_OOD_CROPS]


def _fit_ood_detector(data: DenseTrainingSet) -> OODDetector | None:
    rows = _ood_rows(data)
    tiles = data.crops.tile_means(rows)
    sources = data.sources[rows].repeat(tiles.shape[1])
    groups = None if data.groups is None else data.groups[sources]
    classes = len(data.spaces.labelled)
    detector = fit_tile_ood_detector(
        np.vstack(list(tiles)), sources, groups, classes, is_annotated=bool(data.regions)
    )
    patients = count_groups(slide.group for slide in data.slides) or _PATIENTS[-1]
    margin = np.interp(patients, _PATIENTS, _OOD_MARGINS)
    return detector and replace(detector, scale=detector.scale * np.float32(margin))


def attach_head(classifier: Classifier, fitted: FittedHead) -> Classifier:
    """The classifier with this dense head, and with its accuracy and suspect labels."""
    # Compile now, while PyTorch is loaded, so that the first map does not have to load it.
    fitted.head.compile()
    expected = classifier.expected and msgspec.structs.replace(
        classifier.expected, map=fitted.expected
    )
    patch_suspects = [suspect for suspect in classifier.suspects if suspect.position is None]
    suspects = [*fitted.suspects, *patch_suspects] if fitted.suspects else classifier.suspects
    suspects = sorted(suspects, key=lambda suspect: -suspect.doubt)
    return replace(classifier, dense=fitted.head, expected=expected, suspects=suspects)
