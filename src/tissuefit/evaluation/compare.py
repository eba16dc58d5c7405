"""Running several methods on the same folds."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from tissuefit.common.arguments import argument, for_interface
from tissuefit.common.errors import SplitError, TissuefitError
from tissuefit.common.types import Floats, Ints
from tissuefit.data.balancing import undersample
from tissuefit.data.groups import count_groups
from tissuefit.data.labelled import LabelledSet, magnifications
from tissuefit.data.splits import (
    MAX_FOLDS,
    Split,
    column_values,
    drop_untrainable_classes,
    group_codes,
    published_split,
    restrict_to_same_images,
    split_by_column,
    split_by_group,
    split_by_image,
)
from tissuefit.evaluation.cross_validation import CachedCrossValidation
from tissuefit.evaluation.duplicates import ThumbnailExtractor, find_duplicates
from tissuefit.evaluation.map_comparison import (
    HeldOutMaps,
    cross_validate_method_maps,
    holds_out_slides,
)
from tissuefit.features.methods import NETWORK, method_named
from tissuefit.model.config import FitConfig
from tissuefit.model.fit import check_two_classes
from tissuefit.runtime.devices import choose_device
from tissuefit.training.settings import Training

DEFAULT_METHODS = ("auto", "pdbl", "handcrafted", "transfer")
#: The numbers of labels per class at which a learning curve is measured.
_BUDGETS = (5, 10, 20, 50, 100, 200, 500, 1000)
_FOLD_COLUMNS = ("fold", "split")
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SplitConfig:
    """How the data is split, and the columns by which accuracy is broken down."""

    folds: int = 5
    hold_out: str | None = None
    fold_column: str | None = None
    by: Sequence[str] = ()
    seed: int = 0

    def __post_init__(self) -> None:
        if not (isinstance(self.folds, int) and 2 <= self.folds <= MAX_FOLDS):
            raise TissuefitError(
                f"{argument('folds', self.folds)}: give a number from 2 to {MAX_FOLDS}."
            )


class SplitPredictions(NamedTuple):
    """One method's probabilities for the patches that a split tests, and its seconds per patch."""

    probabilities: Floats
    seconds: float


class MethodResults(NamedTuple):
    """The results of every method on one set of patches. Each dict is by method name.

    Attributes:
        magnification: For BreakHis, whose magnifications are compared separately.
        splits: The first ranks the methods. Any second one is by image, and shows how much a split
            by image overstates accuracy.
        predictions: One for each of the splits.
        learning_curves: The accuracy at each number of labels per class.
        duplicates: Pairs of a test patch and a training patch that is a copy of it.
        maps: The scores of the maps, if the first split holds out whole annotated slides.
    """

    magnification: str | None
    validator: CachedCrossValidation
    splits: list[Split]
    predictions: dict[str, list[SplitPredictions]]
    learning_curves: dict[str, dict[int, float]]
    duplicates: list[tuple[int, int]]
    maps: dict[str, HeldOutMaps]


def configs_to_compare(
    base: FitConfig,
    methods: Sequence[str],
    encoders: Sequence[Any],
    classifiers: Sequence[str | None],
    training: Training | None,
) -> list[FitConfig]:
    """Each method with each encoder and classifier. ``base`` has the options that they share."""
    if encoders and not methods:  # One protocol in float32, so that only the encoder differs.
        device = choose_device(base.device)
        if re.fullmatch(r"cpu|cuda[:,\d]*", device):
            device += "-f32"
        base = replace(base, levels=base.levels or (224,), int8=False, device=device)
        methods = ["auto"]
    configs = {}
    for method, encoder, classifier in product(
        methods or DEFAULT_METHODS, encoders or [None], classifiers or [None]
    ):
        defaults = method_named(method)
        trains = defaults.classifier == NETWORK
        if classifier == NETWORK and not trains:
            continue
        config = replace(
            base,
            method=method,
            encoder=encoder if defaults.encoder else None,
            levels=base.levels if defaults.encoder else None,
            classifier=classifier,
            training=training if trains else None,
        )
        configs[config.name, id(config.encoder)] = config
    if not any(config.trains for config in configs.values()) and (training or not configs):
        raise TissuefitError("No method here trains a network. Add the method finetune or scratch.")
    if encoders and all(config.encoder is None for config in configs.values()):
        option = for_interface(python="`encoders`", command_line="--encoder")
        raise TissuefitError(f"No method here has a network. Leave out {option}.")
    return list(configs.values())


def compare_at_each_magnification(
    labelled: LabelledSet,
    configs: Sequence[FitConfig],
    splitting: SplitConfig,
    sides: Sequence[str] | None,
) -> tuple[list[MethodResults], list[str]]:
    """Compare the methods separately at each BreakHis magnification.

    Also returns notes on what was left out.
    """
    all_magnifications = magnifications(labelled.examples)
    if len(all_magnifications) < 2:
        return [compare_methods(labelled, configs, splitting, sides, None)], []
    by_example = [magnifications([example]) for example in labelled.examples]
    results, notes = [], []
    if unknown := by_example.count([]):
        notes.append(f"{unknown:,} images have no magnification, and were left out.")
    for magnification in all_magnifications:
        rows = [row for row, own in enumerate(by_example) if own == [magnification]]
        subset_sides = None if sides is None else [sides[row] for row in rows]
        try:
            subset = labelled.subset(rows)
            results.append(compare_methods(subset, configs, splitting, subset_sides, magnification))
        except SplitError as error:
            notes.append(f"{magnification}x was left out. {error}")
    if not results:
        raise TissuefitError(
            f"{labelled.where}: {notes[-1]} To pool them, pass {argument('magnification', 'all')}."
        )
    return results, notes


def with_test_set(training: LabelledSet, test: LabelledSet) -> tuple[LabelledSet, list[str]]:
    """Join both sets into one. Also returns "train" or "test" for each example."""
    both = training._replace(
        examples=training.examples + test.examples, slides=[*training.slides, *test.slides]
    )
    return both, ["train"] * len(training.examples) + ["test"] * len(test.examples)


def compare_methods(
    labelled: LabelledSet,
    configs: Sequence[FitConfig],
    splitting: SplitConfig,
    sides: Sequence[str] | None,
    magnification: str | None,
) -> MethodResults:
    """Cross-validate each configuration. ``sides`` is from ``with_test_set``, if there is one."""
    check_two_classes(labelled.where, {example.label for example in labelled.examples})
    for column in splitting.by:
        column_values(labelled.examples, column)
    splits = _choose_splits(labelled, splitting, sides)
    validator = CachedCrossValidation(labelled)
    thumbnails = ThumbnailExtractor(labelled.geometry.patch_size)
    copies = find_duplicates(validator.features(thumbnails, labelled.requests()).features)
    splits[0], duplicates = _without_leaked_copies(splits[0], copies, labelled)
    main = splits[0]
    if len(splits) > 1:
        by_image = restrict_to_same_images(splits[1], main)
        splits[1] = drop_untrainable_classes(by_image, labelled.examples)
    if len(np.unique(group_codes(labelled.examples)[main.tested])) == 1:
        main.notes.append(
            "Only one group is tested, so the intervals resample its patches and say nothing of "
            "other patients."
        )
    scores_maps = holds_out_slides(labelled, main)
    if labelled.slides and not scores_maps:
        main.notes.append(
            "No whole slide is held out, so methods are ranked by their patches and not their maps."
        )

    # Going fold by fold trains each network once, for all the classifiers that share it. The split
    # by image is scored only by its accuracy, which calibration does not change.
    for split in splits:
        for fold, config in product(split.folds, configs):
            if config.trains:
                validator.run(config, fold.train, fold.test, calibrated=split is main)

    results = MethodResults(magnification, validator, splits, {}, {}, duplicates, {})
    for number, config in enumerate(configs, 1):
        name = f"{config.name} ({number})" if config.name in results.predictions else config.name
        _log.info("Comparing %s%s", name, f" at {magnification}x" if magnification else "")
        results.predictions[name] = [
            predict_split(validator, config, split, calibrated=split is main) for split in splits
        ]
        results.learning_curves[name] = (
            {} if config.trains else _learning_curve(validator, config, main)
        )
        if scores_maps:
            results.maps[name] = cross_validate_method_maps(
                labelled, main, config, validator.classes
            )
    return results


def predict_split(
    validator: CachedCrossValidation, config: FitConfig, split: Split, *, calibrated: bool = True
) -> SplitPredictions:
    """The predictions of every fold, in the order of ``split.tested``."""
    folds = [validator.run(config, f.train, f.test, calibrated=calibrated) for f in split.folds]
    seconds = np.average([f.seconds for f in folds], weights=[len(f.probabilities) for f in folds])
    return SplitPredictions(np.vstack([fold.probabilities for fold in folds]), float(seconds))


def _choose_splits(
    labelled: LabelledSet, splitting: SplitConfig, sides: Sequence[str] | None
) -> list[Split]:
    examples = labelled.examples
    if sum(map(bool, (sides, splitting.hold_out, splitting.fold_column))) > 1:
        raise TissuefitError(
            f"{argument('test')}, {argument('hold_out')} and {argument('fold_column')} each split "
            "the data. Give one."
        )
    if sides:
        return [published_split(examples, sides)]
    found = (name for name in _FOLD_COLUMNS if dict(examples[0].columns).get(name))
    if splitting.hold_out:
        first = split_by_column(examples, splitting.hold_out)
    elif column := splitting.fold_column or next(found, None):
        first = published_split(examples, column_values(examples, column))
        first.notes.insert(0, f"The folds are those of the column {column!r}.")
    elif count_groups(example.group for example in examples) > 1:
        first = split_by_group(examples, splitting.folds, splitting.seed)
    else:
        only = split_by_image(examples, splitting.folds, splitting.seed)
        only.notes.insert(
            0, "Fewer than two groups are known, so new patients will score lower than this."
        )
        return [only]
    return [first, split_by_image(examples, splitting.folds, splitting.seed)]


def _without_leaked_copies(
    split: Split, copies: Ints, labelled: LabelledSet
) -> tuple[Split, list[tuple[int, int]]]:
    """Remove copies of each fold's test patches from its training set.

    A published split is kept as it is. Also returns the pairs of a test patch and its copy.
    """
    pairs, cleaned = [], []
    for fold in split.folds:
        originals = dict(zip(copies[fold.train].tolist(), fold.train.tolist(), strict=True))
        pairs += [
            (row, originals[copies[row]]) for row in fold.test.tolist() if copies[row] in originals
        ]
        cleaned.append(
            fold._replace(train=fold.train[~np.isin(copies[fold.train], copies[fold.test])])
        )
    if not pairs:
        return split, pairs
    note = f"{len(pairs):,} test patches have a copy in another fold (see duplicates.csv)"
    if split.name == "published":
        split.notes.append(f"{note}. The split was kept as it is, so it overstates accuracy.")
        return split, pairs
    split.notes.append(f"{note}. Those copies were kept out of training.")
    return drop_untrainable_classes(split._replace(folds=cleaned), labelled.examples), pairs


def _learning_curve(
    validator: CachedCrossValidation, config: FitConfig, split: Split
) -> dict[int, float]:
    """The accuracy at each number of labels per class that is below the median class size."""
    truth = validator.truth
    class_sizes = [np.unique(truth[fold.train], return_counts=True)[1] for fold in split.folds]
    median_size = np.median([np.median(sizes) for sizes in class_sizes])
    accuracies = {}
    for budget in (budget for budget in _BUDGETS if budget < median_size):
        folds = [
            fold._replace(train=fold.train[undersample(truth[fold.train], config.seed, budget)])
            for fold in split.folds
        ]
        result = predict_split(validator, config, split._replace(folds=folds), calibrated=False)
        accuracies[budget] = float(np.mean(result.probabilities.argmax(1) == truth[split.tested]))
    return accuracies
