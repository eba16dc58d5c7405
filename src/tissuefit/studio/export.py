"""Exporting the studio's live model as a classifier that ``map`` runs."""

from dataclasses import replace

import numpy as np

from tissuefit.common.errors import TissuefitError
from tissuefit.data.balancing import undersample
from tissuefit.features.encoding import feature_matrix
from tissuefit.heads.linear import LinearHead
from tissuefit.model.area_head import fit_area_head
from tissuefit.model.classifier import Classifier
from tissuefit.model.provenance import TrainingProvenance
from tissuefit.model.synthetic import encode_mixtures
from tissuefit.model.training_set import EncodedSet
from tissuefit.studio import live_head
from tissuefit.studio.live_model import LiveModel

#: How many windows are encoded again, to fit the area head and to record their hashes.
_WINDOWS = 240


def export_classifier(live_model: LiveModel, method: str, mpp: float | None) -> Classifier:
    """The model that the studio shows. Refuses if it would lack some of the labels."""
    _check_all_labels_are_learnt(live_model)
    validated, base_model = live_model.validate(), live_model.base_model
    if (live_fit := validated.live_fit if validated else live_model.live_fit()) is None:
        raise TissuefitError("There is no model yet. Draw on the tissue in two classes first.")
    classes = [live_model.drawings.classes[number] for number in live_fit.numbers]
    colours = {label_class.name: label_class.colour for label_class in classes}
    counts = np.bincount(live_fit.window_labels, minlength=len(classes))
    if base_model:
        counts[: len(base_model.counts)] += list(base_model.counts.values())
    named_counts = dict(zip(colours, counts.tolist(), strict=True))
    if validated is None:  # Nothing is drawn, so only names and colours can have changed.
        assert base_model is not None
        expected = base_model.expected if tuple(colours) == base_model.classes else None
        return replace(base_model, counts=named_counts, expected=expected, stated_colours=colours)

    extractor, projection = live_model.extractor, live_model.projection
    training_set = live_model.training_set_of(live_fit.windows)
    sample = training_set.subset(
        undersample(live_fit.window_labels, 0, max(_WINDOWS // len(classes), 1))
    )
    encoded = EncodedSet.of(sample, extractor, *feature_matrix(extractor, sample.requests))
    if base_model:
        area_head = projection.on_features(
            live_head.correct_areas(live_fit.projections, live_fit.labels)
        )
    else:
        mixtures = encode_mixtures(encoded, list(colours), seed=0)
        area_head = fit_area_head(
            encoded.features, encoded.training_set.labels(list(colours)), mixtures
        )
    calibrated, earlier = validated.calibrated, base_model.trained_on if base_model else None
    assert isinstance(calibrated.head, LinearHead)
    return Classifier(
        method=base_model.method if base_model else method,
        classifier_spec="ridge",
        counts=named_counts,
        mpp=mpp,
        extractor=extractor,
        head=projection.on_features(calibrated.head),
        area_head=area_head,
        trained_on=TrainingProvenance.of(encoded.digests, training_set.examples, earlier),
        colours=live_model.colours,
        history=base_model.history if base_model else None,
        ood_detector=calibrated.ood_detector,
        expected=calibrated.expected,
        stated_colours=colours,
    )


def _check_all_labels_are_learnt(live_model: LiveModel) -> None:
    """Refuse to save until every label is learnt, as the file would not show what it lacks."""
    windows, drawn = live_model.training_windows(), live_model.drawings.drawn
    for slide_state in (slide_state for slide_state, areas in drawn.items() if areas):
        if slide_state.error:
            raise TissuefitError(
                f"The labels on {slide_state.name} cannot be learnt: {slide_state.error}"
            )
        if (waiting := windows.waiting(slide_state)) is None or waiting.any():
            raise TissuefitError(
                f"The labels on {slide_state.name} are still being read. Save shortly."
            )
    if live_fit := live_model.live_fit():
        for number in sorted(
            {n for areas in drawn.values() for n in areas} - set(live_fit.numbers)
        ):
            name = live_model.drawings.classes[number].name
            raise TissuefitError(f"{name} is drawn only on glass. Draw it on tissue, or erase it.")
