"""Completing the studio's dense head with a patch classifier, as ``fit`` or ``update`` would."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from tissuefit.common.arguments import argument
from tissuefit.common.errors import AlreadyLearntError, TissuefitError
from tissuefit.common.wording import short_list
from tissuefit.data.labelled import MAX_PER_CLASS, LabelledSet
from tissuefit.data.patch_sampling import cut_patches
from tissuefit.features.extractor import Extractor
from tissuefit.model.classifier import Classifier
from tissuefit.model.dense_fit import FittedHead, attach_head
from tissuefit.model.dense_head import DenseHead
from tissuefit.model.estimates import MapAccuracyEstimate
from tissuefit.model.fit import fit_patch_classifier
from tissuefit.model.provenance import TrainingProvenance
from tissuefit.model.training_set import TrainingSet
from tissuefit.studio.labels.drawings import Classes
from tissuefit.studio.live.dense.annotated import annotated_slides
from tissuefit.studio.live.learner import TrainedModel, named_estimate, renamed_base_model
from tissuefit.studio.study import OpenStudy
from tissuefit.training.correction import with_classes


def whole_model(
    study: OpenStudy,
    extractor: Extractor,
    model: TrainedModel[Any],
    head: DenseHead,
    classes: Classes,
) -> Classifier:
    """A model that maps with this head, and that can also predict patches and be updated."""
    base, estimate = renamed_base_model(study, model, classes), named_estimate(model, classes)
    if base and not model.labels:
        return base
    names = {number: classes[number].name for number in model.numbers}
    slides = annotated_slides(model.labels, names, head.downsample)
    examples = cut_patches(slides, study.geometry.patch_size, MAX_PER_CLASS, seed=0)
    labelled = LabelledSet(str(study.folder.path), examples, study.geometry, None, slides)
    classifier = replace(
        _patch_classifier(study, extractor, labelled, base),
        colours=study.config.colours,
        stated_colours={name: classes[number].colour for number, name in names.items()},
        suspects=(),
    )
    order = list(names.values()), classifier.classes
    head = replace(
        head, arrays=with_classes(head.arrays, *order), spaces=head.spaces.with_classes(*order)
    )
    of_map = estimate if isinstance(estimate, MapAccuracyEstimate) else MapAccuracyEstimate()
    classifier = attach_head(classifier, FittedHead(head, of_map, []))
    return replace(classifier, expected=base.expected) if base else classifier


def _patch_classifier(
    study: OpenStudy, extractor: Extractor, labelled: LabelledSet, base: Classifier | None
) -> Classifier:
    """Fit to the labels, and to the starting model's summary of its own training data."""
    colours = study.config.colours
    training_set = TrainingSet.of(labelled, colours.stain, colours.not_ink)
    if not base or base.statistics:
        with suppress(AlreadyLearntError):
            return fit_patch_classifier(
                labelled,
                training_set,
                study.config.fit_config,
                extractor,
                merge_into=base,
                earlier_provenance=base.trained_on if base else None,
                has_dense_head=True,
            )
    assert base is not None
    if new := [name for name in training_set.classes if name not in base.classes]:
        raise TissuefitError(
            f"The starting model cannot take the new class {short_list(new)}: it was saved with "
            f"{argument('summary', False)}, or has already learnt that tissue under another name. "
            "Merge or delete the class, or start from another model."
        )
    return replace(base, trained_on=TrainingProvenance.of([], labelled.examples, base.trained_on))
