"""Fitting a classifier to labelled images, afresh or on top of what a model already knows."""

import warnings
from collections import Counter
from collections.abc import Collection

import numpy as np

from tissuefit.common.cores import hold_libraries
from tissuefit.common.errors import SplitError, TissuefitError
from tissuefit.common.types import Floats
from tissuefit.data.classes import check_distinct
from tissuefit.data.labelled import LabelledSet, magnifications, undamaged
from tissuefit.data.patches import cuts
from tissuefit.features.geometry import TILE
from tissuefit.features.images import feature_matrix
from tissuefit.features.methods import AnyExtractor
from tissuefit.heads.choices import MERGEABLE
from tissuefit.heads.nonlinear import ArrayHead
from tissuefit.model.classifier import Classifier
from tissuefit.model.colours import ColourPolicy
from tissuefit.model.course import Course, Taught, teach
from tissuefit.model.dense_head import step_for
from tissuefit.model.fingerprints import Fingerprints
from tissuefit.model.memory import Memory
from tissuefit.model.plan import Plan
from tissuefit.runtime.workers import HERE, Workers
from tissuefit.slides.stain import Method


def fit(
    labelled: LabelledSet,
    plan: Plan,
    stain: Method | None = None,
    workers: Workers = HERE,
    *,
    validates_map: bool = True,
) -> Classifier:
    """Without ``validates_map``, a dense head is the same, but its accuracy is not estimated."""
    check_enough(labelled.where, {example.label for example in labelled.examples})
    extractor = plan.extractor(labelled.geometry.patch_size)
    course = Course.of(labelled, stain, seed=plan.seed)
    if plan.trains:
        taught = teach(course, extractor, plan)
        return complete(labelled, course, plan, taught.extractor_for(plan), taught, workers=workers)
    encoder = plan.dense_encoder(extractor)
    classifier = complete(
        labelled, course, plan, extractor, workers=workers, has_dense_head=encoder is not None
    )
    if encoder:
        from tissuefit.model.dense_fitting import with_dense_head

        return with_dense_head(classifier, labelled, course, plan, encoder, validates_map)
    return classifier


def check_enough(where: str, classes: Collection[str]) -> None:
    if len(classes) < 2:
        raise SplitError(
            f"{where}: has only the class {''.join(classes)!r}. Give at least two classes: in "
            "folders of their own, in a table, or drawn on the slides."
        )


def warn_of_pooling(labelled: LabelledSet) -> None:
    if len(found := magnifications(labelled.examples)) > 1:
        warnings.warn(
            f"{labelled.where}: mixes the magnifications {', '.join(found)}. Choose one with "
            "--magnification, or pass --magnification all.",
            stacklevel=2,
        )


def complete(
    labelled: LabelledSet,
    course: Course,
    plan: Plan,
    extractor: AnyExtractor,
    taught: Taught | None = None,
    merged: Classifier | None = None,
    seen: Fingerprints | None = None,
    workers: Workers = HERE,
    *,
    has_dense_head: bool = False,
) -> Classifier:
    """Encode the images, fit the heads, and find how far they can be trusted.

    Args:
        taught: The training that the encoder has just had on these images.
        merged: A model whose memory joins the images.
        seen: What else has shaped the encoder or the head.
        has_dense_head: Whether one will be trained on these images too.
    """
    from tissuefit.model import area_head, trust

    hold_libraries()
    everything = course
    if not plan.keeps_last_layer:
        course = course.for_head(plan)
    course, features, digests = _encode(labelled.where, course, extractor, merged, workers)
    counts = Counter(
        e.label for e, given in zip(course.examples, course.given, strict=True) if given
    )
    counts.update(merged.counts if merged else {})
    classes = sorted({*course.classes, *counts})
    if lost := set(everything.classes) - set(classes):
        raise TissuefitError(
            f"{labelled.where}: every patch of {min(lost)!r} is damaged, or was already learnt "
            "under another label. Ignore that class, or fit again."
        )

    learnt = course
    if plan.balance and (plan.trains or has_dense_head):
        # Those learn also from the images that balancing has kept from the patch classifier.
        learnt = everything
        digests += [cut.digest for cut in cuts(learnt.items, extractor.patch_size) if cut.digest]

    labels = course.labels(classes)
    patches = area_head.draw_patches(course.items, labels, extractor.patch_size, plan.seed)
    mixed = area_head.mix(extractor, patches, len(classes), plan.seed)
    is_dense = has_dense_head or (merged and merged.dense)
    tile = TILE * step_for(labelled.geometry) / min(extractor.patch_size) if is_dense else None
    earlier = merged.colours if merged else None
    colours = ColourPolicy.of(list(patches.values()), course.stain, earlier, tile)
    del patches
    familiarity = trust.familiarity(course, extractor, features, labels, mixed, merged)
    if merged and merged.memory:
        if not set(merged.classes).issuperset(classes):
            check_distinct(classes, labelled.where)
        old_features, old_labels, old_mixed = merged.memory.recall(merged.classes, classes)
        features, mixed = np.vstack([old_features, features]), np.vstack([old_mixed, mixed])
        labels = np.append(old_labels, labels)
    # Flat features say where each thing is in a patch, so even their mean could show tissue.
    remembers = isinstance(plan.choice, MERGEABLE) and not extractor.is_flat
    head, expected, suspects = trust.checked_head(
        course, plan, extractor, features, labels, classes, taught
    )
    if extractor.is_flat and isinstance(head, ArrayHead) and "points" in head.arrays:
        warnings.warn(
            f"A model with {plan.choice} keeps the flat features of training patches, from which "
            "rough pictures can be made. Share it only as you would the patches.",
            stacklevel=2,
        )
    return Classifier(
        method=plan.method,
        choice=str(plan.choice),
        counts={name: counts[name] for name in classes},
        mpp=labelled.geometry.mpp,
        extractor=extractor,
        head=head,
        area_head=area_head.fit_area_head(features, labels, mixed),
        trained_on=Fingerprints.of(digests, learnt.examples, seen),
        colours=colours,
        augmented=plan.augment,
        memory=Memory.of(features, labels, mixed) if remembers else None,
        history=taught.history if taught else None,
        familiarity=familiarity,
        expected=expected,
        suspects=suspects,
        stated_colours={**labelled.class_colours, **(merged.stated_colours if merged else {})},
    )


def _encode(
    where: str, course: Course, extractor: AnyExtractor, merged: Classifier | None, workers: Workers
) -> tuple[Course, Floats, list[bytes]]:
    """Without the patches that are damaged, or that the merged model has already learnt."""
    features, digests = feature_matrix(extractor, course.items, workers)
    rows = undamaged(course.examples, digests)
    # The hashes of a model with a trained encoder also cover images that its head never saw.
    if merged and not merged.history:
        known = {row for row in rows if merged.trained_on.has_image(digests[row] or b"")}
        if len(known) == len(rows):
            raise TissuefitError(
                f"{where}: the model was already trained on all of these. Give new images, or "
                "pass --replace to learn these alone."
            )
        if count := sum(course.given[row] for row in known):
            warnings.warn(
                f"{where}: left out {count:,} images that were already learnt.", stacklevel=2
            )
        rows = [row for row in rows if row not in known]
    if len(rows) < len(digests):
        course, features = course.subset(rows), features[rows]
    return course, features, [digest for row in rows if (digest := digests[row])]
