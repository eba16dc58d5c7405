"""Tables VI and VII and Fig. 5 of the PDBL paper, which use models fitted to a source data set."""

import io
import json
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from tissuefit.common import cache
from tissuefit.common.arguments import argument
from tissuefit.common.errors import TissuefitError
from tissuefit.common.version import VERSION
from tissuefit.data.labelled import LabelledSet, LabelSelection, read_labelled
from tissuefit.data.splits import group_codes, stratified_group_folds, stratified_order
from tissuefit.evaluation.cross_validation import CachedCrossValidation
from tissuefit.evaluation.metrics import classification_metrics
from tissuefit.features.encoding import feature_matrix
from tissuefit.mapping.mapper import map_slide
from tissuefit.mapping.options import MapOptions
from tissuefit.model import io as model_io
from tissuefit.model.classifier import Classifier
from tissuefit.model.config import FitConfig, UpdateConfig
from tissuefit.model.fine_tuning import fine_tune
from tissuefit.model.fit import fit
from tissuefit.model.head_fit import solver_for
from tissuefit.model.training_set import EncodedSet, TrainingSet
from tissuefit.model.update import update
from tissuefit.papers.pdbl import TRAINING_SHARE, config_for, share_of
from tissuefit.papers.study import CellResult, NotRunError, PaperCell, Study
from tissuefit.slides.scale import StatedScale
from tissuefit.training.settings import Training

FIGURE = "figure-5.png"
_PLUG_ON = UpdateConfig(replace=True, classifier="pdbl")
_ONE_EPOCH = Training(1, validation=0)
#: Both of Kather's data sets were published at this scale.
_KATHER_MPP = 0.5
_STRIDE = 104 / 224


def adaptation(study: Study, cell: PaperCell) -> CellResult:
    """Table VI: the source's model on the target, as it is or updated with some labels."""
    (source, source_name), (target, target_name) = _source_and_target(study)
    order = stratified_order(target.truth, 0)
    pool, test = np.split(order, [round(TRAINING_SHARE * len(order))])
    share = share_of(cell.setting)
    train = (
        np.sort(pool[: max(round(share * len(pool)), 2 * len(target.classes))])
        if share
        else pool[:0]
    )
    if not share and not set(source.classes).issuperset(target.classes):
        raise NotRunError("the target has classes that the source lacks")
    if cell.variant == "Baseline" or "*" in cell.variant:
        study.training()

    def measure() -> dict[str, float]:
        model, labelled = _baseline(study, cell, source), target.labelled.subset(train)
        if "*" in cell.variant:
            tuned = UpdateConfig(replace=True, training=_ONE_EPOCH)
            model = _cached_model(
                study, (model.id, target.identity, share), lambda: update(model, labelled, tuned)
            )
        if "PDBL" in cell.variant and (share or study.epochs):
            model = update(model, labelled if share else source.labelled, _PLUG_ON)
        tested = target.labelled.subset(np.sort(test))
        truth = np.array([model.classes.index(example.label) for example in tested.examples])
        predictions, _ = model.classify(tested.requests(), [None] * len(truth))
        metrics = classification_metrics(truth, predictions.probabilities, model.classes)
        return {metric: metrics[metric] for metric in cell.published}

    values = _cached_figures(study, cell, (source.identity, target.identity), measure)
    split = f"{len(train):,} train and {len(test):,} test, by image"
    data = f"From {source_name} to {target_name}: {split}"
    return CellResult(values, data, study.weights(cell.model), study.epochs or 0)


def timing(study: Study, cell: PaperCell) -> CellResult:
    """Table VII: the time of one training epoch, or of a whole PDBL fit, without compiling."""
    source, name = _source(study)
    config, training_set = config_for(study, cell), TrainingSet.of(source.labelled)

    def measure() -> dict[str, float]:
        extractor = config.extractor(source.labelled.geometry.patch_size)
        if config.trains:
            fine_tuned = fine_tune(training_set, extractor, replace(config, training=_ONE_EPOCH))
            return {"epoch_seconds": fine_tuned.history.epochs[0].seconds}
        _ = extractor.runner
        began = time.perf_counter()
        features, digests = feature_matrix(extractor, training_set.requests)
        encoded = time.perf_counter()
        encoded_set = EncodedSet.of(training_set, extractor, features, digests)
        labels = encoded_set.training_set.labels()
        solver_for(config, encoded_set, None, len(labels)).fit(encoded_set.features, labels)
        parts = {"feature_seconds": encoded - began, "head_seconds": time.perf_counter() - encoded}
        return parts | {"total_seconds": sum(parts.values())}

    values = _cached_figures(study, cell, source.identity, measure)
    return CellResult(
        values, f"{name}, on this computer", study.weights(cell.model), int(config.trains)
    )


def slide_figure(study: Study, cell: PaperCell) -> CellResult:
    """Fig. 5: a slide, mapped by voting at the paper's overlap."""
    if study.slide is None:
        raise NotRunError(f"the paper's slide is not public: pass {argument('slide')}")
    source, name = _source(study)
    model = _baseline(study, cell, source)
    if study.epochs:
        model = _cached_model(
            study, (model.id, "pdbl"), lambda: update(model, source.labelled, _PLUG_ON)
        )
    stride = round(_STRIDE * min(model.geometry.patch_size))
    result = map_slide(model, study.slide, MapOptions(vote=stride, keep_unfamiliar=True), None)
    result.overlay().save(picture := io.BytesIO(), "PNG")
    study.pictures[FIGURE] = picture.getvalue()
    data = f"Fitted on {name}; mapped {study.slide.name}"
    return CellResult(
        {"windows": result.model_run.windows_run},
        data,
        study.weights(cell.model),
        study.epochs or 0,
    )


def _source(study: Study) -> tuple[CachedCrossValidation, str]:
    """The source data set: the user's, or else the paper's, or else Kather 2016."""
    path = study.source or study.find(
        "Kather" if study.has("Kather") or not study.has("Kather 2016") else "Kather 2016"
    )
    labelled = study.validator(path).labelled
    mpp = study.mpp or labelled.geometry.mpp or (None if study.source else _KATHER_MPP)
    return _named(labelled._replace(geometry=labelled.geometry._replace(mpp=mpp)), path)


def _source_and_target(
    study: Study,
) -> tuple[tuple[CachedCrossValidation, str], tuple[CachedCrossValidation, str]]:
    """The source and target data sets, each with its name.

    The paper's target is not public. If no target is given, the source's groups are split in half,
    and the second half serves as the target.
    """
    if study.target:
        source = _source(study)
        selection = LabelSelection(StatedScale(study.mpp))
        return source, _named(
            read_labelled(study.target, selection, source[0].labelled.geometry), study.target
        )
    path = study.source or (study.find("Kather 2016") if study.has("Kather 2016") else None)
    if path is None or not all(
        example.group for example in study.validator(path).labelled.examples
    ):
        raise NotRunError(f"the paper's target is not public: pass {argument('target')}")
    validator = study.validator(path)
    sides = stratified_group_folds(validator.truth, group_codes(validator.labelled.examples), 2, 0)
    shared = np.isin(
        validator.truth, np.intersect1d(validator.truth[sides == 0], validator.truth[sides == 1])
    )
    if len(np.unique(validator.truth[shared])) < 2:
        raise NotRunError(f"the source has too few groups to halve: pass {argument('target')}")
    first, second = (
        validator.labelled.subset(np.flatnonzero(shared & (sides == side))) for side in (0, 1)
    )
    return _named(first, path, "half the groups of "), _named(second, path, "the other groups of ")


def _named(labelled: LabelledSet, path: Path, part: str = "") -> tuple[CachedCrossValidation, str]:
    return CachedCrossValidation(labelled), f"{part}{path.name} ({len(labelled.examples):,} images)"


def _baseline(study: Study, cell: PaperCell, source: CachedCrossValidation) -> Classifier:
    """The network fine-tuned on the source or, without epochs, PDBL on the ImageNet weights."""
    method, training = ("finetune", study.training()) if study.epochs else ("pdbl", None)
    config = FitConfig(method, study.encoder(cell.model), training=training, device=study.device)
    identity = source.identity, source.labelled.geometry, config, study.version(cell.model)
    return _cached_model(study, identity, lambda: fit(source.labelled, config))


def _cached_model(study: Study, identity: object, make: Callable[[], Classifier]) -> Classifier:
    """The model that ``make`` gives, from the cache if it is there."""
    file = cache.entry_path(".tfit", VERSION, identity)
    try:
        model = model_io.load(file)
    except TissuefitError:
        model = make()
        with suppress(TissuefitError):
            model_io.save(model, file, bundle=False, summary=False, overwrite=True)
    model.extractor.run_on(study.device)
    return model


def _cached_figures(
    study: Study, cell: PaperCell, data: object, measure: Callable[[], dict[str, float]]
) -> dict[str, float]:
    settings = study.version(cell.model), study.epochs, study.device, study.mpp
    file = cache.entry_path(".cell.json", VERSION, cell, data, settings)
    with suppress(OSError, ValueError):
        return dict(json.loads(file.read_bytes()))
    cache.store(file, json.dumps(values := measure()).encode())
    return values
