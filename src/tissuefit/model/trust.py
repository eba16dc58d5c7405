"""The parts of a fit that say how far its model can be trusted."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from tissuefit.common.progress import progress
from tissuefit.common.types import Floats, Ints
from tissuefit.features.methods import AnyExtractor
from tissuefit.heads.calibration import Fit
from tissuefit.heads.choices import Ridge
from tissuefit.heads.familiarity import Familiarity
from tissuefit.heads.linear import Head
from tissuefit.model import familiar
from tissuefit.model.assessment import Samples, assess
from tissuefit.model.classifier import Classifier
from tissuefit.model.course import Course, Taught, head_for
from tissuefit.model.expectation import Expectation
from tissuefit.model.plan import Plan
from tissuefit.model.suspects import Suspect


def familiarity(
    course: Course,
    extractor: AnyExtractor,
    features: Floats,
    labels: Ints,
    mixed: Floats,
    merged: Classifier | None,
) -> Familiarity | None:
    """None for flat features, whose axes could show tissue, or on top of a model with none."""
    if extractor.is_flat or (merged and not merged.familiarity):
        return None
    with progress("Learning what is familiar"):
        varied, mixed = (
            familiar.vary(extractor, course.items, labels),
            mixed[:, : features.shape[1]],
        )
        if merged and merged.familiarity:
            return familiar.widen(merged.familiarity, np.vstack([features, varied.features, mixed]))
        samples = _samples(course, extractor, features, labels)
        units, groups = samples.units(), samples.groups()
        return familiar.fit_familiarity(features, labels, units, groups, varied, mixed)


def checked_head(
    course: Course,
    plan: Plan,
    extractor: AnyExtractor,
    features: Floats,
    labels: Ints,
    classes: Sequence[str],
    taught: Taught | None,
) -> tuple[Head, Expectation | None, list[Suspect]]:
    """A calibrated head, its accuracy, and the course's images by how doubtful their labels are."""
    fit: Fit = partial(head_for, plan, extractor, whole=len(labels))
    if taught and plan.keeps_last_layer:
        fit = partial(_always, taught.last_layer)
    head = fit(features, labels)
    is_ridge = isinstance(plan.choice, Ridge)
    ridge = None if is_ridge else partial(head_for, replace(plan, classifier="ridge"), extractor)
    unseen = np.array([e.source in taught.unseen for e in course.examples]) if taught else None
    with progress("Testing on held-out images"):
        samples = _samples(course, extractor, features, labels)
        found = assess(samples, classes, fit, ridge, unseen, plan.seed)
    order = np.argsort(-found.doubts, kind="stable")[: np.isfinite(found.doubts).sum()]
    suspects = [
        Suspect(course.items[n], course.examples[n].label, classes[found.rivals[n]], doubt)
        for n, doubt in zip(order, found.doubts[order].tolist(), strict=True)
    ]
    return head.sharpened(found.sharpness), found.expected, suspects


def _always(head: Head, features: Floats, labels: Ints) -> Head:
    return head


def _samples(course: Course, extractor: AnyExtractor, features: Floats, labels: Ints) -> Samples:
    return Samples(features, labels, course.examples, np.array(course.given), extractor.patch_size)
