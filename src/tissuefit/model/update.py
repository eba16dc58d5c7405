"""Adapting a model to new data: merging it in, or fitting a new head to it alone."""

from collections.abc import Sequence
from dataclasses import replace

from tissuefit.common.arguments import argument, for_interface
from tissuefit.common.errors import TissuefitError
from tissuefit.data.labelled import LabelledSet
from tissuefit.features.extractor import Extractor
from tissuefit.features.methods import NETWORK, PYRAMID
from tissuefit.heads.choices import MERGEABLE, Ridge, parse_classifier
from tissuefit.heads.linear import LinearHead
from tissuefit.model.classifier import Classifier
from tissuefit.model.config import FitConfig, UpdateConfig
from tissuefit.model.fine_tuning import FineTuned, fine_tune
from tissuefit.model.fit import check_two_classes, fit_patch_classifier
from tissuefit.model.training_set import TrainingSet


def update(old: Classifier, labelled: LabelledSet, options: UpdateConfig) -> Classifier:
    """Make a new model from the old one and new data at the model's patch size and scale."""
    check_update(old, options)
    training_set = TrainingSet.of(labelled, old.colours.stain, old.colours.not_ink, options.seed)
    config = FitConfig(
        method="finetune" if options.training and old.method != "scratch" else old.method,
        levels=options.levels,
        classifier=options.classifier or old.classifier_spec,
        balance=options.balance,
        augment=options.augment if options.replace else old.augmented,
        training=options.training,
        seed=options.seed,
    )
    if options.replace:
        new = _replace_head(old, labelled, training_set, config)
    else:
        # If the data has one of the model's classes, even an ignored one, its names match.
        if not options.new_classes and set(labelled.ignored).isdisjoint(old.classes):
            _check_shares_a_class(old, labelled.where, training_set.classes)
        new = _merge(old, labelled, training_set, config)
    if old.history and not new.history:
        # The encoder may have trained on these patches, so their held-out accuracy is too high.
        return replace(new, history=old.history, expected=None)
    return new


def check_update(old: Classifier, options: UpdateConfig) -> None:
    """Refuse options that this model cannot take, before any data is read."""
    spec, extractor = parse_classifier(options.classifier or old.classifier_spec), old.extractor
    training = for_interface(python="`training`", command_line="--epochs")
    if not options.replace:
        if options.training or options.levels is not None:
            raise TissuefitError(
                f"{training} and {argument('levels')} change the features, so what the model "
                f"knows cannot be kept. Pass {argument('replace', True)} with them."
            )
        if options.balance or (options.augment and not old.augmented):
            raise TissuefitError(
                f"{argument('balance', True)} and {argument('augment', True)} would need the old "
                f"images too. Leave them out, or pass {argument('replace', True)}."
            )
        has_statistics = old.statistics and (old.dense is None or old.dense.moments is not None)
        if not has_statistics or not isinstance(spec, MERGEABLE):
            raise TissuefitError(
                "This model cannot merge new data: that needs a ridge, pdbl or lda classifier, "
                "and a summary of its training data. A model has no summary if it is a patch "
                f"classifier from the studio, or was saved with {argument('summary', False)}. Fit "
                f"again on the old and new data together, or pass {argument('replace', True)} to "
                "learn from the new data alone."
            )
    if spec.name == NETWORK and not options.training:
        raise TissuefitError(
            f"A network's own classifier learns only by training. Pass {training}, or choose "
            f"another head, such as {argument('classifier', 'pdbl')}."
        )
    if options.training and (not extractor.encoders or extractor.is_flat):
        raise TissuefitError(f"A {old.method} model cannot be fine-tuned. Leave out {training}.")
    if options.levels is not None and not extractor.encoders:
        raise TissuefitError(f"A {old.method} model has no levels. Leave out {argument('levels')}.")


def _merge(
    old: Classifier, labelled: LabelledSet, training_set: TrainingSet, config: FitConfig
) -> Classifier:
    new = fit_patch_classifier(
        labelled,
        training_set,
        config,
        old.extractor,
        merge_into=old,
        earlier_provenance=old.trained_on,
        has_dense_head=old.dense is not None,
    )
    if old.dense is None:
        return new
    from tissuefit.model.dense_fit import with_corrected_dense_head

    return with_corrected_dense_head(new, labelled, training_set, config, old)


def _replace_head(
    old: Classifier, labelled: LabelledSet, training_set: TrainingSet, config: FitConfig
) -> Classifier:
    check_two_classes(labelled.where, training_set.classes)
    extractor, fine_tuned = _extractor_for_new_head(old, training_set, config)
    keeps_dense_head = extractor is old.extractor and isinstance(config.classifier_spec, Ridge)
    dense = old.dense if keeps_dense_head else None
    new = fit_patch_classifier(
        labelled,
        training_set,
        config,
        extractor,
        fine_tuned=fine_tuned,
        # A trained encoder still depends on its original training data, whatever its head.
        earlier_provenance=old.trained_on if old.history else None,
        has_dense_head=dense is not None,
    )
    new = replace(new, stated_colours={**old.stated_colours, **new.stated_colours})
    if dense is None:
        return new
    from tissuefit.model.dense_fit import with_dense_head

    return with_dense_head(new, labelled, training_set, config, dense.extractor)


def _extractor_for_new_head(
    old: Classifier, training_set: TrainingSet, config: FitConfig
) -> tuple[Extractor, FineTuned | None]:
    """Choose the new head's extractor, and return it with the result of any fine-tuning.

    It is the old extractor, unless fine-tuning or other levels are needed. Then only the old
    extractor's first encoder is kept.
    """
    had_last_layer = old.classifier_spec == NETWORK
    moves_to_pyramid = had_last_layer and not config.keeps_last_layer
    if not (config.training or config.levels is not None or moves_to_pyramid):
        return old.extractor, None
    encoder = old.extractor.encoders[0]
    levels = config.levels
    if levels is None:
        levels = PYRAMID if moves_to_pyramid else encoder.recipe.levels
    int8 = bool(encoder.int8_ranges) or had_last_layer
    if not config.training:
        is_unchanged = tuple(levels) == encoder.recipe.levels
        return encoder if is_unchanged else encoder.rebuilt(int8=int8, levels=levels), None

    can_reuse_last_layer = had_last_layer and tuple(training_set.classes) == old.classes
    start = old.head if can_reuse_last_layer and isinstance(old.head, LinearHead) else None
    untrained = encoder.rebuilt(int8=False, levels=[max(levels)])
    fine_tuned = fine_tune(training_set, untrained, config, start)
    if not config.keeps_last_layer:
        config = replace(config, levels=levels, int8=int8)
    return fine_tuned.extractor_for(config), fine_tuned


def _check_shares_a_class(old: Classifier, where: str, classes: Sequence[str]) -> None:
    """Refuse data that has none of the model's classes.

    Labs name the same tissue differently, and a model with both names would split its area.
    """
    if set(classes).isdisjoint(old.classes):
        example = argument("merge", {old.classes[0]: classes[0]})
        raise TissuefitError(
            f"{where}: has none of the model's classes. The model has {', '.join(old.classes)}, "
            f"and this has {', '.join(classes)}. Rename those that are the same tissue, as in "
            f"{example}. If they are all new, pass {argument('new_classes', True)}."
        )
