"""Fitting a model to labelled data."""

import warnings
from collections import Counter
from collections.abc import Collection
from itertools import compress

import numpy as np

from tissuefit.common.arguments import argument
from tissuefit.common.cores import limit_library_threads
from tissuefit.common.errors import AlreadyLearntError, SplitError, TissuefitError
from tissuefit.data.classes import check_distinct
from tissuefit.data.labelled import LabelledSet, PatchGeometry, magnifications
from tissuefit.data.patches import read_patches
from tissuefit.features.encoding import feature_matrix
from tissuefit.features.extractor import Extractor
from tissuefit.features.tiles import TILE
from tissuefit.heads.choices import MERGEABLE
from tissuefit.heads.linear import Head
from tissuefit.heads.nonlinear import ArrayHead
from tissuefit.model.area_head import fit_area_head
from tissuefit.model.classifier import Classifier
from tissuefit.model.colour_policy import ColourPolicy
from tissuefit.model.config import FitConfig
from tissuefit.model.dense_head import dense_downsample_for
from tissuefit.model.fine_tuning import FineTuned, fine_tune
from tissuefit.model.head_fit import fit_calibrated_head, in_distribution_for, solver_for
from tissuefit.model.provenance import TrainingProvenance
from tissuefit.model.statistics import TrainingStatistics
from tissuefit.model.synthetic import Mixtures, encode_mixtures, encode_variations, sample_patches
from tissuefit.model.training_set import EncodedSet, TrainingSet
from tissuefit.model.validation import Samples
from tissuefit.runtime.workers import THIS_PROCESS, Workers


def fit(
    labelled: LabelledSet,
    config: FitConfig,
    workers: Workers = THIS_PROCESS,
    *,
    validates_map: bool = True,
) -> Classifier:
    """Fit the patch classifier, and then the dense head if the method has one.

    Without ``validates_map``, the dense head is the same, but its accuracy is not estimated.
    """
    check_two_classes(labelled.where, {example.label for example in labelled.examples})
    extractor = config.extractor(labelled.geometry.patch_size)
    training_set = TrainingSet.of(labelled, config.stain, seed=config.seed)
    fine_tuned = fine_tune(training_set, extractor, config) if config.trains else None
    if fine_tuned:
        extractor = fine_tuned.extractor_for(config)
    dense_encoder = config.dense_encoder(extractor)
    classifier = fit_patch_classifier(
        labelled,
        training_set,
        config,
        extractor,
        fine_tuned=fine_tuned,
        has_dense_head=dense_encoder is not None,
        workers=workers,
    )
    if dense_encoder is None:
        return classifier
    from tissuefit.model.dense_fit import with_dense_head

    return with_dense_head(classifier, labelled, training_set, config, dense_encoder, validates_map)


def fit_patch_classifier(
    labelled: LabelledSet,
    training_set: TrainingSet,
    config: FitConfig,
    extractor: Extractor,
    *,
    fine_tuned: FineTuned | None = None,
    merge_into: Classifier | None = None,
    earlier_provenance: TrainingProvenance | None = None,
    has_dense_head: bool = False,
    workers: Workers = THIS_PROCESS,
) -> Classifier:
    """Encode the training set, and fit all of a model but its dense head.

    Args:
        fine_tuned: The result of fine-tuning the encoder on this set, if that was done.
        merge_into: A model whose training data, as sufficient statistics, joins this set.
        earlier_provenance: The provenance of any other data that has shaped the encoder or head.
        has_dense_head: Whether a dense head will be trained on this set too.
    """
    limit_library_threads()
    head_set = training_set.for_head(config)
    encoded = EncodedSet.of(
        head_set, extractor, *feature_matrix(extractor, head_set.requests, workers)
    )
    if merge_into:
        encoded = _without_known_patches(encoded, merge_into, labelled.where)
    counts = _count_patches(encoded.training_set, merge_into)
    classes = list(counts)
    if lost := set(training_set.classes) - set(classes):
        raise TissuefitError(
            f"{labelled.where}: every patch of {min(lost)!r} is damaged, or was already learnt "
            "under another label. Ignore that class, or fit again."
        )
    if merge_into and not set(merge_into.classes).issuperset(classes):
        check_distinct(classes, labelled.where)

    samples = Samples.of(encoded, classes)
    mixtures = encode_mixtures(encoded, classes, config.seed)
    in_distribution = None
    # Flat features get no detector, because its principal axes could reveal the training tissue. A
    # merge cannot add a detector to a model that has none.
    if not extractor.is_flat and (merge_into is None or merge_into.ood_detector):
        in_distribution = in_distribution_for(
            encoded, samples, encode_variations(encoded), mixtures
        )
    if merge_into:
        samples, mixtures = _with_earlier_data(samples, mixtures, merge_into)
    calibrated = fit_calibrated_head(
        samples,
        solver_for(config, encoded, fine_tuned, len(samples.labels)),
        in_distribution,
        merge_into.ood_detector if merge_into else None,
        seed=config.seed,
    )
    _warn_if_tissue_could_be_seen(calibrated.head, extractor, config)

    examples, digests = encoded.training_set.examples, encoded.digests
    if config.balance and (config.trains or has_dense_head):
        # A trained encoder and a dense head also learn from the patches that balancing dropped from
        # the patch classifier's set, so the provenance must record those too.
        images = read_patches(training_set.requests, extractor.patch_size)
        examples, digests = training_set.examples, digests + [i.digest for i in images if i.digest]
    statistics = None
    if isinstance(config.classifier_spec, MERGEABLE) and not extractor.is_flat:
        statistics = TrainingStatistics.of(samples.features, samples.labels, mixtures)
    return Classifier(
        method=config.method,
        classifier_spec=str(config.classifier_spec),
        counts=counts,
        mpp=labelled.geometry.mpp,
        extractor=extractor,
        area_head=fit_area_head(samples.features, samples.labels, mixtures),
        trained_on=TrainingProvenance.of(digests, examples, earlier_provenance),
        colours=_colour_policy(encoded, labelled.geometry, config.seed, has_dense_head, merge_into),
        augmented=config.augment,
        statistics=statistics,
        history=fine_tuned.history if fine_tuned else None,
        stated_colours={
            **labelled.class_colours,
            **(merge_into.stated_colours if merge_into else {}),
        },
        **calibrated._asdict(),
    )


def check_two_classes(where: str, classes: Collection[str]) -> None:
    if len(classes) < 2:
        raise SplitError(
            f"{where}: has only the class {''.join(classes)!r}. Give at least two classes: in "
            "folders of their own, in a table, or drawn on the slides."
        )


def warn_of_mixed_magnifications(labelled: LabelledSet) -> None:
    if len(found := magnifications(labelled.examples)) > 1:
        warnings.warn(
            f"{labelled.where}: mixes the magnifications {', '.join(found)}. Choose one with "
            f"{argument('magnification')}, or pass {argument('magnification', 'all')}.",
            stacklevel=2,
        )


def _without_known_patches(encoded: EncodedSet, model: Classifier, where: str) -> EncodedSet:
    """Leave out the patches that the model has already learnt, so that none counts twice."""
    if model.history:  # Its provenance also covers patches that only its encoder saw.
        return encoded
    is_known = np.array([model.trained_on.has_image(digest) for digest in encoded.digests])
    if is_known.all():
        raise AlreadyLearntError(
            f"{where}: the model was already trained on all of these. Give new images, or "
            f"pass {argument('replace', True)} to learn these alone."
        )
    if count := int(np.sum(is_known & encoded.training_set.is_original)):
        warnings.warn(
            f"{where}: left out {count:,} patches that were already learnt.", stacklevel=2
        )
    return encoded.subset(np.flatnonzero(~is_known).tolist())


def _count_patches(training_set: TrainingSet, merge_into: Classifier | None) -> dict[str, int]:
    """The number of the user's own patches in each class, in name order."""
    originals = compress(training_set.examples, training_set.is_original)
    counts = Counter(example.label for example in originals)
    counts.update(merge_into.counts if merge_into else {})
    return {name: counts[name] for name in sorted({*training_set.classes, *counts})}


def _with_earlier_data(
    samples: Samples, mixtures: Mixtures, model: Classifier
) -> tuple[Samples, Mixtures]:
    """Put synthetic samples, which stand for the model's training data, before the new samples."""
    assert model.statistics is not None
    features, labels, earlier_mixtures = model.statistics.synthetic_samples(
        model.classes, samples.classes
    )
    samples = samples._replace(
        features=np.vstack([features, samples.features]), labels=np.append(labels, samples.labels)
    )
    return samples, Mixtures(
        np.vstack([earlier_mixtures.features, mixtures.features]),
        np.vstack([earlier_mixtures.fractions, mixtures.fractions]),
    )


def _colour_policy(
    encoded: EncodedSet,
    geometry: PatchGeometry,
    seed: int,
    has_dense_head: bool,
    merge_into: Classifier | None,
) -> ColourPolicy:
    training_set, size = encoded.training_set, geometry.patch_size
    patches = sample_patches(training_set.requests, training_set.labels(), size, seed)
    tile = TILE * dense_downsample_for(geometry) / min(size) if has_dense_head else None
    earlier = merge_into.colours if merge_into else None
    return ColourPolicy.of(list(patches.values()), training_set.stain, earlier, tile)


def _warn_if_tissue_could_be_seen(head: Head, extractor: Extractor, config: FitConfig) -> None:
    if extractor.is_flat and isinstance(head, ArrayHead) and "points" in head.arrays:
        warnings.warn(
            f"A model with {config.classifier_spec} keeps the flat features of training patches, "
            "from which rough pictures can be made. Share it only as you would the patches.",
            stacklevel=2,
        )
