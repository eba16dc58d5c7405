"""The BreakHis paper's tables.

The paper says that its test patients are unseen, but also that it scores by 10-fold
cross-validation after discarding images. So each cell of a table is run both ways: split by image,
and split by patient.
"""

from typing import Any

import numpy as np

from tissuefit.common.errors import TissuefitError
from tissuefit.data import splits
from tissuefit.data.example import file_of
from tissuefit.data.public_sets import breakhis_name
from tissuefit.evaluation.compare import predict_split
from tissuefit.evaluation.cross_validation import CachedCrossValidation
from tissuefit.evaluation.metrics import classification_metrics, patient_accuracy
from tissuefit.model.config import FitConfig
from tissuefit.papers.study import CellResult, NotRunError, PaperCell, Study

#: With ten folds, each is the paper's split of 90% for training and 10% for testing.
_FOLDS = 10
_VALIDATION = 0.2
_CLASSES = 8
#: The paper's magnification with the fewest images has this many. Anything smaller is a subset.
_WHOLE = 1820


def counts(study: Study, cell: PaperCell) -> CellResult:
    """Table 1: the number of images of each subtype."""
    names = (
        breakhis_name(file)
        for e in _validator(study, cell).labelled.examples
        if (file := file_of(e.source))
    )
    return CellResult(
        {"images": sum(bool(n and n.subtype == cell.variant) for n in names)}, "BreakHis", "none"
    )


def accuracy(study: Study, cell: PaperCell) -> CellResult:
    """Tables 2 to 10. A network is trained on one fold, as the paper's were."""
    config, validator = _config(study, cell), _validator(study, cell)
    if len(validator.classes) < _CLASSES or np.bincount(validator.truth).min() < _FOLDS:
        raise NotRunError(f"this subset has under {_FOLDS} images of some class at {cell.data}")
    examples, fold_count = (
        validator.labelled.examples,
        1 if config.trains else min(study.folds or _FOLDS, _FOLDS),
    )
    by_image, by_patient = (
        _scores(validator, config, split._replace(folds=split.folds[:fold_count]))
        for split in (
            splits.split_by_image(examples, _FOLDS, 0),
            splits.split_by_group(examples, _FOLDS, 0),
        )
    )
    cases = len({example.group for example in examples})
    data = (
        f"BreakHis {cell.data}{' subset' * (len(examples) < _WHOLE)}: {len(examples):,} images of "
        f"{cases} cases, {fold_count} of {_FOLDS} folds, {'' if study.balance else 'not '}balanced"
    )
    weights = {"handcrafted": "none", "scratch": "random"}.get(config.method) or study.weights(
        cell.model
    )
    return CellResult(
        by_image, data, weights, config.training.epochs if config.training else 0, by_patient
    )


def _validator(study: Study, cell: PaperCell) -> CachedCrossValidation:
    try:
        return study.validator(study.find("BreakHis"), magnification=cell.data)
    except TissuefitError as error:
        raise NotRunError(str(error)) from error


def _config(study: Study, cell: PaperCell) -> FitConfig:
    shared: dict[str, Any] = {
        "balance": study.balance,
        "augment": "augmented" in cell.setting,
        "device": study.device,
    }
    if cell.model == "handcrafted":
        return FitConfig("handcrafted", classifier=cell.variant, **shared)
    if cell.variant == "network":
        return FitConfig(
            "scratch", study.encoder(cell.model), training=study.training(_VALIDATION), **shared
        )
    return FitConfig("transfer", study.encoder(cell.model), classifier=cell.variant, **shared)


def _scores(
    validator: CachedCrossValidation, config: FitConfig, split: splits.Split
) -> dict[str, Any]:
    truth, probabilities = (
        validator.truth[split.tested],
        predict_split(validator, config, split, calibrated=False).probabilities,
    )
    correct, groups = (
        probabilities.argmax(1) == truth,
        splits.group_codes(validator.labelled.examples),
    )
    return classification_metrics(truth, probabilities, validator.classes) | {
        "patient_accuracy": patient_accuracy(correct, groups[split.tested]),
        "by_fold": split.by_fold(correct),
    }
