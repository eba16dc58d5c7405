"""Running several methods on the same folds."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from tissuefit.common.errors import TissuefitError
from tissuefit.common.types import Floats, Ints
from tissuefit.data.augmenting import undersample
from tissuefit.data.groups import count_groups
from tissuefit.data.labelled import LabelledSet
from tissuefit.evaluation import folds
from tissuefit.evaluation.bench import Bench
from tissuefit.evaluation.duplicates import Thumbnails, families
from tissuefit.evaluation.folds import Protocol
from tissuefit.evaluation.map_comparison import MapOutcome, holds_out_slides, map_outcome
from tissuefit.features.methods import NETWORK, method_named
from tissuefit.model.fitting import check_enough
from tissuefit.model.plan import Plan
from tissuefit.runtime.devices import choose_device
from tissuefit.training.settings import Training

DEFAULT_METHODS = ("auto", "pdbl", "handcrafted", "transfer")
_BUDGETS = (5, 10, 20, 50, 100, 200, 500, 1000)
_FOLD_COLUMNS = ("fold", "split")
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Design:
    """How the data is split, and what accuracy is reported by."""

    folds: int = 5
    hold_out: str | None = None
    fold_column: str | None = None
    by: Sequence[str] = ()
    seed: int = 0

    def __post_init__(self) -> None:
        if not (isinstance(self.folds, int) and 2 <= self.folds <= folds.MAX_FOLDS):
            raise TissuefitError(
                f"--folds {self.folds}: give a number from 2 to {folds.MAX_FOLDS}."
            )


class Outcome(NamedTuple):
    """One method's probabilities for the images that a protocol tests, in its order."""

    probabilities: Floats
    seconds: float


class Contest(NamedTuple):
    """Every method on one set of images."""

    #: The magnification, where each was compared apart.
    subset: str | None
    bench: Bench
    #: The first is the one that counts. A second, by image, shows how much that flatters.
    protocols: list[Protocol]
    #: By method, and then in the order of the protocols.
    outcomes: dict[str, list[Outcome]]
    #: By method, its accuracy with so many labels a class.
    budgets: dict[str, dict[int, float]]
    #: Test images, each with a training image of its fold that it is a copy of.
    duplicates: list[tuple[int, int]]
    #: By method, if the first protocol holds out whole annotated slides.
    maps: dict[str, MapOutcome]


def plans_for(
    base: Plan,
    methods: Sequence[str],
    encoders: Sequence[Any],
    classifiers: Sequence[str | None],
    training: Training | None,
) -> list[Plan]:
    """Each method with each encoder and classifier. ``base`` has what they share."""
    if encoders and not methods:  # One protocol, so that only the encoder differs.
        device = choose_device(base.device)
        device += "-f32" * bool(re.fullmatch(r"cpu|cuda[:,\d]*", device))
        base, methods = (
            replace(base, levels=base.levels or (224,), int8=False, device=device),
            ["auto"],
        )
    plans = {}
    for method, encoder, classifier in product(
        methods or DEFAULT_METHODS, encoders or [None], classifiers or [None]
    ):
        defaults = method_named(method)
        trains = defaults.classifier == NETWORK
        if classifier == NETWORK and not trains:
            continue
        plan = replace(
            base,
            method=method,
            encoder=encoder if defaults.encoder else None,
            levels=base.levels if defaults.encoder else None,
            classifier=classifier,
            training=training if trains else None,
        )
        plans[plan.name, id(plan.encoder)] = plan
    if not any(plan.trains for plan in plans.values()) and (training or not plans):
        raise TissuefitError("No method here trains a network. Add --method finetune or scratch.")
    if encoders and all(plan.encoder is None for plan in plans.values()):
        raise TissuefitError("No method here has a network. Leave out --encoder.")
    return list(plans.values())


def hold_contest(
    labelled: LabelledSet,
    plans: Sequence[Plan],
    design: Design,
    sides: Sequence[str] | None,
    subset: str | None,
) -> Contest:
    """``sides`` says of each image whether it trains or tests, if a test set was given."""
    check_enough(labelled.where, {example.label for example in labelled.examples})
    for column in design.by:
        folds.values_of(labelled.examples, column)
    protocols = _protocols(labelled, design, sides)
    bench = Bench(labelled)
    copies = families(
        bench.features(Thumbnails(labelled.geometry.patch_size), labelled.items()).features
    )
    protocols[0], duplicates = _with_copies_found(protocols[0], copies, labelled)
    if protocols[1:]:
        protocols[1] = folds.trainable(folds.alike(protocols[1], protocols[0]), labelled.examples)
    if len(np.unique(folds.group_codes(labelled.examples)[protocols[0].tested])) == 1:
        protocols[0].notes.append(
            "Only one group is tested, so the intervals resample its images and say nothing of "
            "other patients."
        )
    # Fold by fold, so that a network is trained once for all the classifiers that go on it.
    trained = [plan for plan in plans if plan.trains]
    for fold, plan in product([fold for protocol in protocols for fold in protocol.folds], trained):
        bench.run(plan, fold.train, fold.test)
    outcomes: dict[str, list[Outcome]] = {}
    budgets, maps = {}, {}
    scores_maps = holds_out_slides(labelled, protocols[0])
    if labelled.slides and not scores_maps:
        protocols[0].notes.append(
            "No whole slide is held out, so methods are ranked by their patches and not their maps."
        )
    for plan in plans:
        name = plan.name if plan.name not in outcomes else f"{plan.name} ({len(outcomes) + 1})"
        _log.info(f"Comparing {name}" + f" at {subset}x" * bool(subset))
        outcomes[name] = [outcome_of(bench, plan, protocol) for protocol in protocols]
        budgets[name] = {} if plan.trains else _by_budget(bench, plan, protocols[0])
        if scores_maps:
            maps[name] = map_outcome(labelled, protocols[0], plan, bench.classes)
    return Contest(subset, bench, protocols, outcomes, budgets, duplicates, maps)


def outcome_of(bench: Bench, plan: Plan, protocol: Protocol) -> Outcome:
    trials = [bench.run(plan, fold.train, fold.test) for fold in protocol.folds]
    seconds = np.average(
        [t.seconds for t in trials], weights=[len(t.probabilities) for t in trials]
    )
    return Outcome(np.vstack([trial.probabilities for trial in trials]), float(seconds))


def _protocols(
    labelled: LabelledSet, design: Design, sides: Sequence[str] | None
) -> list[Protocol]:
    examples = labelled.examples
    if sum(map(bool, (sides, design.hold_out, design.fold_column))) > 1:
        raise TissuefitError("--test, --hold-out and --fold-column each split the data. Give one.")
    if sides:
        return [folds.published(examples, sides)]
    found = (name for name in _FOLD_COLUMNS if dict(examples[0].columns).get(name))
    if design.hold_out:
        first = folds.by_column(examples, design.hold_out)
    elif column := design.fold_column or next(found, None):
        first = folds.published(examples, folds.values_of(examples, column))
        first.notes.insert(0, f"The folds are those of the column {column!r}.")
    elif count_groups(example.group for example in examples) > 1:
        first = folds.by_group(examples, design.folds, design.seed)
    else:
        only = folds.by_image(examples, design.folds, design.seed)
        only.notes.insert(
            0, "Fewer than two groups are known, so new patients will score lower than this."
        )
        return [only]
    return [first, folds.by_image(examples, design.folds, design.seed)]


def _with_copies_found(
    protocol: Protocol, copies: Ints, labelled: LabelledSet
) -> tuple[Protocol, list[tuple[int, int]]]:
    """Copies of a fold's test images are taken out of its training, unless it was published so."""
    pairs, cleaned = [], []
    for fold in protocol.folds:
        originals = dict(zip(copies[fold.train].tolist(), fold.train.tolist(), strict=True))
        pairs += [
            (row, originals[copies[row]]) for row in fold.test.tolist() if copies[row] in originals
        ]
        cleaned.append(
            fold._replace(train=fold.train[~np.isin(copies[fold.train], copies[fold.test])])
        )
    if not pairs:
        return protocol, pairs
    found = f"{len(pairs):,} test images have a copy in another fold (see duplicates.csv)"
    if protocol.name == "published":
        protocol.notes.append(f"{found}. The split was kept as it is, so it overstates accuracy.")
        return protocol, pairs
    protocol.notes.append(f"{found}. Those copies were kept out of training.")
    return folds.trainable(protocol._replace(folds=cleaned), labelled.examples), pairs


def _by_budget(bench: Bench, plan: Plan, protocol: Protocol) -> dict[int, float]:
    typical = np.median(
        [np.median(np.unique(bench.truth[f.train], return_counts=True)[1]) for f in protocol.folds]
    )
    accuracies = {}
    for budget in (budget for budget in _BUDGETS if budget < typical):
        drawn = [
            fold._replace(train=fold.train[undersample(bench.truth[fold.train], plan.seed, budget)])
            for fold in protocol.folds
        ]
        predicted = outcome_of(bench, plan, protocol._replace(folds=drawn)).probabilities.argmax(1)
        accuracies[budget] = float(np.mean(predicted == bench.truth[protocol.tested]))
    return accuracies
