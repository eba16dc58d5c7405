"""The commands that fit models: fit, update and compare. Also bundle, which copies one."""

from pathlib import Path
from typing import Annotated

from typer import Option

import tissuefit
from tissuefit.cli import options, printing


def fit(
    data: options.Data,
    output: options.NewModel,
    method: Annotated[str, Option(metavar="NAME", help=options.METHODS)] = "auto",
    fast: options.Fast = False,
    encoder: options.Encoder = None,
    classifier: options.Classifier = None,
    levels: options.Levels = None,
    patch_size: options.PatchSize = None,
    target_mpp: options.TargetMpp = None,
    mpp: options.Mpp = None,
    force_mpp: options.ForceMpp = False,
    merge: options.Merge = None,
    ignore: options.Ignore = None,
    max_per_class: options.MaxPerClass = 500,
    magnification: options.Magnification = None,
    binary: options.Binary = False,
    stain: Annotated[
        str | None, Option(metavar="NAME", help="Normalise each slide: macenko or reinhard.")
    ] = None,
    balance: options.Balance = False,
    augment: options.Augment = False,
    epochs: options.Epochs = None,
    learning_rate: options.LearningRate = None,
    batch_size: options.BatchSize = None,
    layers: options.Layers = None,
    validation: options.Validation = None,
    seed: options.Seed = 0,
    int8: options.Int8 = True,
    bundle: options.Bundle = False,
    summary: options.KeepSummary = True,
    device: options.Device = "auto",
    cores: options.Cores = None,
    scheduler: options.Scheduler = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Fit a classifier to labelled patches or annotated slides."""
    _check_outputs(output, data, overwrite, trains=method in {"finetune", "scratch"})
    model = tissuefit.fit(
        data,
        method=method,
        fast=fast,
        encoder=encoder,
        classifier=classifier,
        levels=options.sizes(levels),
        patch_size=patch_size,
        target_mpp=target_mpp,
        stain=stain,
        balance=balance,
        augment=augment,
        training=options.training(epochs, learning_rate, batch_size, layers, validation),
        seed=seed,
        int8=int8,
        device=device,
        scheduler=scheduler,
        **options.selection(mpp, force_mpp, merge, ignore, max_per_class, magnification, binary),
    )
    model.save(output, bundle=bundle, summary=summary, overwrite=overwrite)
    _write_reports(model, output, overwrite, trains=bool(model.history))


def update(
    model: options.ModelFile,
    data: options.Data,
    output: options.NewModel,
    replace: Annotated[
        bool, Option("--replace", help="Learn the head from the new data alone, and do not merge.")
    ] = False,
    new_classes: Annotated[
        bool, Option("--new-classes", help="Go on even if the data has no class of the model's.")
    ] = False,
    classifier: options.Classifier = None,
    levels: options.Levels = None,
    mpp: options.Mpp = None,
    force_mpp: options.ForceMpp = False,
    merge: options.Merge = None,
    ignore: options.Ignore = None,
    max_per_class: options.MaxPerClass = 500,
    magnification: options.Magnification = None,
    binary: options.Binary = False,
    balance: options.Balance = False,
    augment: options.Augment = False,
    epochs: options.Epochs = None,
    learning_rate: options.LearningRate = None,
    batch_size: options.BatchSize = None,
    layers: options.Layers = None,
    validation: options.Validation = None,
    seed: options.Seed = 0,
    bundle: options.Bundle = False,
    summary: options.KeepSummary = True,
    device: options.Device = "auto",
    cores: options.Cores = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Add a new lab or class to a model, without the old images."""
    training = options.training(epochs, learning_rate, batch_size, layers, validation)
    _check_outputs(output, [model, *data], overwrite, trains=bool(training))
    updated = tissuefit.load(model, device=device).update(
        data,
        replace=replace,
        new_classes=new_classes,
        classifier=classifier,
        levels=options.sizes(levels),
        balance=balance,
        augment=augment,
        training=training,
        seed=seed,
        **options.selection(mpp, force_mpp, merge, ignore, max_per_class, magnification, binary),
    )
    updated.save(output, bundle=bundle, summary=summary, overwrite=overwrite)
    _write_reports(updated, output, overwrite, trains=bool(training))


def bundle(
    model: options.ModelFile,
    output: options.NewModel,
    summary: options.KeepSummary = True,
    overwrite: options.Overwrite = False,
) -> None:
    """Copy a model with its encoder's weights, for use offline."""
    options.check_output(output, [model], overwrite)
    tissuefit.load(model).save(output, bundle=True, summary=summary, overwrite=overwrite)
    print(f"Wrote {output}")


def _beside(model: Path, kind: str) -> Path:
    return model.with_name(f"{model.stem}.{kind}.html")


def _check_outputs(output: Path, inputs: list[Path], overwrite: bool, *, trains: bool) -> None:
    from tissuefit.evaluation.fit_report import is_fit_report

    options.check_output(output, inputs, overwrite)
    report = _beside(output, "report")  # An old fit report is outdated, so it may be replaced.
    options.check_output(report, inputs, overwrite or is_fit_report(report))
    if trains:
        options.check_output(_beside(output, "curves"), inputs, overwrite)


def _write_reports(model: tissuefit.Model, output: Path, overwrite: bool, *, trains: bool) -> None:
    written = [output, _beside(output, "report")]
    model.save_report(written[-1], overwrite=True)
    if trains:
        written.append(_beside(output, "curves"))
        model.save_curves(written[-1], overwrite=overwrite)
    printing.fitted(written, model.info(), model.expected)


def compare(
    data: options.Data,
    output: options.OutputFolder,
    method: Annotated[
        list[str] | None, Option(metavar="NAME", help=f"{options.METHODS} Repeatable.")
    ] = None,
    encoder: Annotated[
        list[str] | None, Option(metavar="NAME", help="An encoder to score. Repeatable.")
    ] = None,
    classifier: Annotated[
        list[str] | None, Option(metavar="NAME", help="A classifier to score. Repeatable.")
    ] = None,
    test: Annotated[list[Path] | None, Option(metavar="DATA", help="A published test set.")] = None,
    folds: Annotated[int, Option(metavar="N", help="How many folds.")] = 5,
    fold_column: Annotated[
        str | None, Option(metavar="COLUMN", help="Gives each image's fold, or train or test.")
    ] = None,
    hold_out: Annotated[
        str | None, Option(metavar="COLUMN", help="Test each of its values in turn.")
    ] = None,
    by: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Also report by this. Repeatable.")
    ] = None,
    levels: options.Levels = None,
    patch_size: options.PatchSize = None,
    target_mpp: options.TargetMpp = None,
    mpp: options.Mpp = None,
    force_mpp: options.ForceMpp = False,
    merge: options.Merge = None,
    ignore: options.Ignore = None,
    max_per_class: options.MaxPerClass = 500,
    magnification: options.Magnification = None,
    binary: options.Binary = False,
    balance: options.Balance = False,
    augment: options.Augment = False,
    epochs: options.Epochs = None,
    learning_rate: options.LearningRate = None,
    batch_size: options.BatchSize = None,
    layers: options.Layers = None,
    validation: options.Validation = None,
    seed: options.Seed = 0,
    int8: options.Int8 = True,
    device: options.Device = "auto",
    cores: options.Cores = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Rank methods on your data, with unseen patients in each fold."""
    from tissuefit.evaluation.comparison import FILES, REPORT

    for name in FILES:
        options.check_output(output / name, [*data, *(test or [])], overwrite)
    comparison = tissuefit.compare(
        data,
        methods=method or (),
        encoders=encoder or (),
        classifiers=classifier or (),
        test=test,
        folds=folds,
        fold_column=fold_column,
        hold_out=hold_out,
        by=by or (),
        levels=options.sizes(levels),
        patch_size=patch_size,
        target_mpp=target_mpp,
        balance=balance,
        augment=augment,
        training=options.training(epochs, learning_rate, batch_size, layers, validation),
        seed=seed,
        int8=int8,
        device=device,
        **options.selection(mpp, force_mpp, merge, ignore, max_per_class, magnification, binary),
    )
    comparison.save(output, overwrite=overwrite)
    print(f"{comparison}\nWrote {output / REPORT} and {output / 'results.csv'}")
