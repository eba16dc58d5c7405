"""Tables VI and VII and Fig. 5 of the PDBL paper, which are about whole models of a source set."""

import io
import json
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from tissuefit.common import cache
from tissuefit.common.errors import TissuefitError
from tissuefit.common.version import VERSION
from tissuefit.data.labelled import LabelledSet, Selection, read_labelled
from tissuefit.data.splitting import deal
from tissuefit.evaluation.bench import Bench
from tissuefit.evaluation.folds import group_codes
from tissuefit.evaluation.metrics import score
from tissuefit.features.extractor import Extractor
from tissuefit.features.images import feature_matrix
from tissuefit.mapping.mapper import map_slide
from tissuefit.mapping.options import MapOptions
from tissuefit.model import tfit
from tissuefit.model.classifier import Classifier
from tissuefit.model.course import Course, head_for, teach
from tissuefit.model.fitting import fit
from tissuefit.model.plan import Plan
from tissuefit.model.updating import Change, update
from tissuefit.papers.pdbl import TRAINING_SHARE, in_proportion, plan_for, share_of
from tissuefit.papers.study import Cell, Measured, NotRunError, Study
from tissuefit.slides.scale import StatedScale
from tissuefit.training.settings import Training

FIGURE = "figure-5.png"
_PLUG_ON = Change(replace=True, classifier="pdbl")
_ONE_EPOCH = Training(1, validation=0)
#: Both of Kather's data sets were published at this scale.
_KATHER_MPP = 0.5
_STRIDE = 104 / 224


def adaptation(study: Study, cell: Cell) -> Measured:
    """Table VI: the source's model on the target, as it is or updated with some labels."""
    (source, source_name), (target, target_name) = _source_and_target(study)
    order = in_proportion(target.truth, 0)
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
            tuned = Change(replace=True, training=_ONE_EPOCH)
            model = _kept(
                study, (model.id, target.identity, share), lambda: update(model, labelled, tuned)
            )
        if "PDBL" in cell.variant and (share or study.epochs):
            model = update(model, labelled if share else source.labelled, _PLUG_ON)
        tested = target.labelled.subset(np.sort(test))
        truth = np.array([model.classes.index(example.label) for example in tested.examples])
        predictions, _ = model.classify(tested.items(), [None] * len(truth))
        metrics = score(truth, predictions.probabilities, model.classes)
        return {metric: metrics[metric] for metric in cell.published}

    values = _remembered(study, cell, (source.identity, target.identity), measure)
    split = f"{len(train):,} train and {len(test):,} test, by image"
    data = f"From {source_name} to {target_name}: {split}"
    return Measured(values, data, study.weights(cell.model), study.epochs or 0)


def timing(study: Study, cell: Cell) -> Measured:
    """Table VII: one epoch of training, against all of PDBL. Compiling is not counted."""
    source, name = _source(study)
    plan, course = plan_for(study, cell), Course.of(source.labelled)

    def measure() -> dict[str, float]:
        extractor = plan.extractor(source.labelled.geometry.patch_size)
        if plan.trains:
            taught = teach(course, extractor, replace(plan, training=_ONE_EPOCH))
            return {"epoch_seconds": taught.history.epochs[0].seconds}
        extractor.runner  # noqa: B018
        began = time.perf_counter()
        features = feature_matrix(extractor, course.items)[0]
        encoded = time.perf_counter()
        head_for(plan, extractor, features, course.labels())
        parts = {"feature_seconds": encoded - began, "head_seconds": time.perf_counter() - encoded}
        return parts | {"total_seconds": sum(parts.values())}

    values = _remembered(study, cell, source.identity, measure)
    return Measured(
        values, f"{name}, on this computer", study.weights(cell.model), int(plan.trains)
    )


def slide_figure(study: Study, cell: Cell) -> Measured:
    """Fig. 5: a slide, mapped by voting at the paper's overlap."""
    if study.slide is None:
        raise NotRunError("the paper's slide is not public: pass --slide")
    source, name = _source(study)
    model = _baseline(study, cell, source)
    if study.epochs:
        model = _kept(study, (model.id, "pdbl"), lambda: update(model, source.labelled, _PLUG_ON))
    stride = round(_STRIDE * min(model.geometry.patch_size))
    result = map_slide(model, study.slide, MapOptions(vote=stride, keep_unfamiliar=True), None)
    result.overlay().save(picture := io.BytesIO(), "PNG")
    study.pictures[FIGURE] = picture.getvalue()
    data = f"Fitted on {name}; mapped {study.slide.name}"
    return Measured(
        {"windows": result.provenance["windows_run"]},
        data,
        study.weights(cell.model),
        study.epochs or 0,
    )


def _source(study: Study) -> tuple[Bench, str]:
    """The user's, or else the paper's, or else Kather's earlier and smaller set."""
    path = study.source or study.find(
        "Kather" if study.has("Kather") or not study.has("Kather 2016") else "Kather 2016"
    )
    labelled = study.bench(path).labelled
    mpp = study.mpp or labelled.geometry.mpp or (None if study.source else _KATHER_MPP)
    return _named(labelled._replace(geometry=labelled.geometry._replace(mpp=mpp)), path)


def _source_and_target(study: Study) -> tuple[tuple[Bench, str], tuple[Bench, str]]:
    """The paper's target is not public. Without one, half of a source's slides stand in for it."""
    if study.target:
        source = _source(study)
        selection = Selection(StatedScale(study.mpp))
        return source, _named(
            read_labelled(study.target, selection, source[0].labelled.geometry), study.target
        )
    path = study.source or (study.find("Kather 2016") if study.has("Kather 2016") else None)
    if path is None or not all(example.group for example in study.bench(path).labelled.examples):
        raise NotRunError("the paper's target is not public: pass --target")
    bench = study.bench(path)
    sides = deal(bench.truth, group_codes(bench.labelled.examples), 2, 0)
    shared = np.isin(bench.truth, np.intersect1d(bench.truth[sides == 0], bench.truth[sides == 1]))
    if len(np.unique(bench.truth[shared])) < 2:
        raise NotRunError("the source has too few groups to halve: pass --target")
    first, second = (
        bench.labelled.subset(np.flatnonzero(shared & (sides == side))) for side in (0, 1)
    )
    return _named(first, path, "half the groups of "), _named(second, path, "the other groups of ")


def _named(labelled: LabelledSet, path: Path, part: str = "") -> tuple[Bench, str]:
    return Bench(labelled), f"{part}{path.name} ({len(labelled.examples):,} images)"


def _baseline(study: Study, cell: Cell, source: Bench) -> Classifier:
    """Fine-tuned on the source. Without epochs, it is PDBL on the ImageNet weights."""
    method, training = ("finetune", study.training()) if study.epochs else ("pdbl", None)
    plan = Plan(method, study.encoder(cell.model), training=training, device=study.device)
    identity = source.identity, source.labelled.geometry, plan, study.version(cell.model)
    return _kept(study, identity, lambda: fit(source.labelled, plan))


def _kept(study: Study, identity: object, make: Callable[[], Classifier]) -> Classifier:
    file = cache.entry(".tfit", VERSION, identity)
    try:
        model = tfit.load(file)
    except TissuefitError:
        model = make()
        with suppress(TissuefitError):
            tfit.save(model, file, bundle=False, summary=False, overwrite=True)
    assert isinstance(model.extractor, Extractor)
    model.extractor.device = study.device
    return model


def _remembered(
    study: Study, cell: Cell, data: object, measure: Callable[[], dict[str, float]]
) -> dict[str, float]:
    settings = study.version(cell.model), study.epochs, study.device
    file = cache.entry(".cell.json", VERSION, cell, data, settings)
    with suppress(OSError, ValueError):
        return dict(json.loads(file.read_bytes()))
    cache.store(file, json.dumps(values := measure()).encode())
    return values
