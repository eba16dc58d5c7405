"""The studio's model as a classifier that ``map`` runs."""

from collections import Counter
from dataclasses import replace

import numpy as np

from tissuefit.common.errors import TissuefitError
from tissuefit.data.augmenting import undersample
from tissuefit.features.images import feature_matrix
from tissuefit.labelling import learning
from tissuefit.labelling.learner import Learner
from tissuefit.model import area_head
from tissuefit.model.classifier import Classifier
from tissuefit.model.fingerprints import Fingerprints

#: How many windows are read again, for the area head and to be known in a test set.
_WINDOWS = 240


def _check_all_read(learner: Learner) -> None:
    """A model that lacked some of the labels would look no different."""
    examples, drawn = learner.examples(), learner.drawings.drawn
    for sheet in (sheet for sheet, areas in drawn.items() if areas):
        if sheet.error:
            raise TissuefitError(f"Its labels cannot be learnt: {sheet.error}")
        if (waiting := examples.waiting(sheet)) is None or waiting.any():
            raise TissuefitError(f"The labels on {sheet.name} are still being read. Save shortly.")
    if lesson := learner.lesson():
        for number in sorted({n for areas in drawn.values() for n in areas} - set(lesson.numbers)):
            name = learner.drawings.classes[number].name
            raise TissuefitError(f"{name} is drawn only on glass. Draw it on tissue, or erase it.")


def classifier_of(learner: Learner, method: str, mpp: float | None) -> Classifier:
    _check_all_read(learner)
    lesson, sharpness, familiarity, expected, _ = learner.check()
    if lesson is None:
        raise TissuefitError("There is no model yet. Draw on the tissue in two classes first.")
    first, extractor, coding = learner.first, learner.extractor, learner.coding
    drawn = Counter(window.number for window in lesson.windows)
    before = [*first.counts.values()] if first else []
    counts = {
        learner.drawings.classes[number].name: drawn[number] + sum(before[index : index + 1])
        for index, number in enumerate(lesson.numbers)
    }
    classes = [learner.drawings.classes[number] for number in lesson.numbers]
    colours = {its.name: its.colour for its in classes}
    if first and not lesson.windows:
        expected = first.expected if tuple(counts) == first.classes else None
        return replace(first, counts=counts, expected=expected, stated_colours=colours)

    labels = lesson.labels[-len(lesson.windows) :]
    rows = undersample(labels, 0, max(_WINDOWS // len(counts), 1))
    items = [w.surveyed.item(w.top, w.left) for w in (lesson.windows[row] for row in rows)]
    features, digests = feature_matrix(extractor, items)
    if first:
        areas = coding.on_features(learning.correct_areas(lesson.codes, lesson.labels))
    else:
        patches = area_head.draw_patches(items, labels[rows], extractor.patch_size)
        mixed = area_head.mix(extractor, patches, len(counts))
        areas = area_head.fit_area_head(features, np.asarray(labels[rows]), mixed)
    examples, seen = learner.examples_of(lesson.windows), first.trained_on if first else None
    return Classifier(
        method=first.method if first else method,
        choice="ridge",
        counts=counts,
        mpp=mpp,
        extractor=extractor,
        head=coding.on_features(lesson.head.sharpened(sharpness)),
        area_head=areas,
        trained_on=Fingerprints.of(filter(None, digests), examples, seen),
        colours=learner.colours,
        history=first.history if first else None,
        familiarity=familiarity,
        expected=expected,
        stated_colours=colours,
    )
