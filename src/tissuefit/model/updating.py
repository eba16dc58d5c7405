"""Adapting a model to new data: merging it in, or learning a new head from it alone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tissuefit.common.errors import TissuefitError
from tissuefit.data.labelled import LabelledSet
from tissuefit.features.ensemble import Ensemble
from tissuefit.features.extractor import Extractor
from tissuefit.features.handcrafted import Handcrafted
from tissuefit.features.methods import NETWORK, PYRAMID
from tissuefit.heads.choices import MERGEABLE, Ridge, parse_choice
from tissuefit.heads.linear import LinearHead
from tissuefit.model.classifier import Classifier
from tissuefit.model.course import Course, teach
from tissuefit.model.fitting import check_enough, complete
from tissuefit.model.plan import Plan, check_seed
from tissuefit.training.settings import Training


@dataclass(frozen=True)
class Change:
    """The arguments are those of ``Model.update``."""

    replace: bool = False
    classifier: str | None = None
    levels: Sequence[int] | None = None
    training: Training | None = None
    balance: bool = False
    augment: bool = False
    seed: int = 0
    new_classes: bool = False

    def check(self, old: Classifier) -> None:
        check_seed(self.seed)
        choice, extractor = parse_choice(self.classifier or old.choice), old.extractor
        if not self.replace:
            if self.training or self.levels is not None:
                raise TissuefitError(
                    "--epochs and --levels change the features, so what the model knows cannot be "
                    "kept. Pass --replace with them."
                )
            if self.balance or self.augment > old.augmented:
                raise TissuefitError(
                    "--balance and --augment would need the old images too. Leave them out, or "
                    "pass --replace."
                )
            has_summary = old.memory and (old.dense is None or old.dense.moments is not None)
            if not has_summary or not isinstance(choice, MERGEABLE):
                raise TissuefitError(
                    "This model cannot merge new data: that needs a ridge, pdbl or lda classifier, "
                    "and the summary that such a model keeps. Fit again on the old and new data "
                    "together, or pass --replace to learn from the new data alone."
                )
        if choice.name == NETWORK and not self.training:
            raise TissuefitError(
                "A network's own classifier learns only by training. Pass --epochs 1, or plug on "
                "another, such as --classifier pdbl."
            )
        if self.training and (isinstance(extractor, Handcrafted) or extractor.is_flat):
            raise TissuefitError(f"A {old.method} model cannot be fine-tuned. Leave out --epochs.")
        if self.levels is not None and isinstance(extractor, Handcrafted):
            raise TissuefitError(f"A {old.method} model has no levels. Leave out --levels.")


def update(old: Classifier, labelled: LabelledSet, change: Change) -> Classifier:
    """``labelled`` is at the model's size and scale."""
    change.check(old)
    course = Course.of(labelled, old.colours.stain, old.colours.not_ink, change.seed)
    extractor, had_last_layer = old.extractor, old.choice == NETWORK
    plan = Plan(
        method="finetune" if change.training and old.method != "scratch" else old.method,
        levels=change.levels,
        classifier=change.classifier or old.choice,
        balance=change.balance,
        augment=change.augment if change.replace else old.augmented,
        training=change.training,
        seed=change.seed,
    )
    if not change.replace:
        if not change.new_classes:
            _check_shares_a_class(old, labelled.where, course.classes)
        new = complete(labelled, course, plan, extractor, merged=old, seen=old.trained_on)
        if old.dense:
            from tissuefit.model.dense_fitting import with_corrected_dense_head

            new = with_corrected_dense_head(new, labelled, course, plan, old)
        return _with_history(new, old)

    check_enough(labelled.where, course.classes)
    taught = None
    if isinstance(extractor, Ensemble) and (change.training or change.levels is not None):
        extractor = extractor.members[0]
    if isinstance(extractor, Extractor):
        own = PYRAMID if had_last_layer and not plan.keeps_last_layer else extractor.recipe.levels
        levels = own if change.levels is None else change.levels
        plan = replace(plan, int8=bool(extractor.calibration) or had_last_layer)
        if change.training:
            same = had_last_layer and tuple(course.classes) == old.classes
            start = old.head if same and isinstance(old.head, LinearHead) else None
            trainee = extractor.remade(int8=False, levels=[max(levels)])
            taught = teach(course, trainee, plan, start)
            plan = plan if plan.keeps_last_layer else replace(plan, levels=levels)
            extractor = taught.extractor_for(plan)
        elif tuple(levels) != extractor.recipe.levels:
            extractor = extractor.remade(int8=plan.int8, levels=levels)
    # An encoder that was trained still carries its first data, whatever head it is given.
    seen = old.trained_on if old.history else None
    dense = old.dense if extractor is old.extractor and isinstance(plan.choice, Ridge) else None
    new = complete(labelled, course, plan, extractor, taught, seen=seen, has_dense_head=bool(dense))
    new = replace(new, stated_colours={**old.stated_colours, **new.stated_colours})
    if dense:
        from tissuefit.model.dense_fitting import with_dense_head

        new = with_dense_head(new, labelled, course, plan, dense.extractor)
    return _with_history(new, old)


def _check_shares_a_class(old: Classifier, where: str, classes: Sequence[str]) -> None:
    """Labs name the same tissue differently, and a model with both names would split its area."""
    if set(classes).isdisjoint(old.classes):
        raise TissuefitError(
            f"{where}: has none of the model's classes. The model has {', '.join(old.classes)}, "
            f"and this has {', '.join(classes)}. Rename those that are the same tissue, as in "
            f'--merge "{old.classes[0]}={classes[0]}". If they are all new, pass --new-classes.'
        )


def _with_history(new: Classifier, old: Classifier) -> Classifier:
    if new.history or not old.history:
        return new
    # The encoder may have learnt these very images, and so holding them out would flatter.
    return replace(new, history=old.history, expected=None)
