"""Tables II to V of the PDBL paper: accuracy with few labels, and the pyramid's part in it."""

from dataclasses import replace

import numpy as np

from tissuefit.common.types import Ints
from tissuefit.data.example import name_of
from tissuefit.data.splits import stratified_order
from tissuefit.evaluation.cross_validation import CachedCrossValidation
from tissuefit.evaluation.metrics import classification_metrics
from tissuefit.model.config import FitConfig
from tissuefit.papers.study import CellResult, NotRunError, PaperCell, Study

#: For each data set, the number of images in all, and the number in the paper's training set.
_SIZES = {"Kather": (100_000, 100_000), "LC25000": (25_000, 15_000)}
_REPEATS = 5
TRAINING_SHARE = 0.6


def config_for(study: Study, cell: PaperCell) -> FitConfig:
    """The configuration of a cell.

    In its variant, a star marks a fine-tuned network, and DBL is PDBL with no pyramid.
    """
    encoder = study.encoder(cell.model)
    if "*" not in cell.variant:
        levels = (224,) if cell.variant.endswith("+DBL") else None
        return FitConfig("pdbl", encoder, levels, device=study.device)
    head = "pdbl" if "PDBL" in cell.variant else None
    return FitConfig(
        "finetune", encoder, classifier=head, training=study.training(), device=study.device
    )


def share_of(setting: str) -> float:
    return float(setting.removesuffix("%")) / 100


def proportions(study: Study, cell: PaperCell) -> CellResult:
    """Table II: accuracy with each proportion of the training set.

    On a subset of the data, a cell is run only if it can have as many labels as in the paper.
    """
    folder = study.find(cell.data)
    test: Ints
    if cell.data == "Kather":
        external = study.find("Kather test")
        validator = study.validator(folder, external)
        tested = np.array(
            [name_of(e.source).startswith(str(external)) for e in validator.labelled.examples]
        )
        order = stratified_order(validator.truth, 0)
        pool, test = order[~tested[order]], np.flatnonzero(tested)
    else:
        validator = study.validator(folder)
        order, cut = (
            stratified_order(validator.truth, 0),
            round(TRAINING_SHARE * len(validator.truth)),
        )
        pool, test = order[:cut], order[cut:]
    count = round(share_of(cell.setting) * _SIZES[cell.data][1])
    return _measure(study, cell, validator, [(_first(pool, count), np.sort(test))])


def one_percent(study: Study, cell: PaperCell) -> CellResult:
    """Tables III to V: five draws of 1% of the paper's images, each tested on all the rest."""
    validator, count = study.validator(study.find(cell.data)), _SIZES[cell.data][0] // 100
    orders = [
        stratified_order(validator.truth, seed)
        for seed in range(min(study.folds or _REPEATS, _REPEATS))
    ]
    return _measure(
        study, cell, validator, [(_first(o[:-1], count), np.sort(o[count:])) for o in orders]
    )


def _first(pool: Ints, count: int) -> Ints:
    if count > len(pool):
        raise NotRunError(f"it needs {count:,} training images, and this subset has {len(pool):,}")
    return np.sort(pool[:count])


def _measure(
    study: Study, cell: PaperCell, validator: CachedCrossValidation, splits: list[tuple[Ints, Ints]]
) -> CellResult:
    config = config_for(study, cell)
    # Only the latest trained network is kept, so cache both heads' results before the next split.
    for train, test in splits if config.trains else ():
        for head in (None, "pdbl"):
            validator.run(replace(config, classifier=head), train, test, calibrated=False)
    scores = [
        classification_metrics(
            validator.truth[test],
            validator.run(config, train, test, calibrated=False).probabilities,
            validator.classes,
        )
        for train, test in splits
    ]
    values = {f"fold_{n}": metrics["accuracy"] for n, metrics in enumerate(scores, 1)}
    for metric in ("accuracy", "macro_f1"):
        by_split = [metrics[metric] for metrics in scores]
        values |= {
            metric: np.mean(by_split),
            f"{metric}_sd": np.std(by_split, ddof=1) if by_split[1:] else None,
        }
    (train, test), full_size = splits[0], _SIZES[cell.data][0]
    subset = f" subset of {len(validator.truth):,}" * (len(validator.truth) < full_size)
    draws = f", {len(splits)} draws" * (len(splits) > 1)
    data = f"{cell.data}{subset}: {len(train):,} train and {len(test):,} test, by image{draws}"
    return CellResult(
        values, data, study.weights(cell.model), config.training.epochs if config.training else 0
    )
