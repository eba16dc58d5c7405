"""The commands that score models and methods."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import tissuefit
from tissuefit.cli import options


def evaluate(
    model: options.ModelFile,
    data: options.Data,
    output: options.OutputFolder,
    mpp: options.Mpp = None,
    force_mpp: options.ForceMpp = False,
    merge: options.Merge = None,
    ignore: options.Ignore = None,
    max_per_class: options.MaxPerClass = 500,
    magnification: options.Magnification = None,
    binary: options.Binary = False,
    device: options.Device = "auto",
    cores: options.Cores = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Score a model on labelled data, with a report."""
    from tissuefit.evaluation.evaluate import METRICS, REPORT, check_report_folder

    check_report_folder(output, overwrite=overwrite)
    evaluation = tissuefit.load(model, device=device).evaluate(
        data,
        **options.selection(mpp, force_mpp, merge, ignore, max_per_class, magnification, binary),
    )
    evaluation.save(output, overwrite=overwrite)
    print(f"{evaluation}\nWrote {output / REPORT} and {output / METRICS}")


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


def reproduce(
    paper: Annotated[str, Argument(metavar="PAPER", help="pdbl or breakhis.")],
    data: Annotated[Path, Option(metavar="DIR", help="A data set's folder, or a folder of them.")],
    output: options.OutputFolder,
    tables: Annotated[
        list[str] | None,
        Argument(metavar="[TABLE]...", help="Such as III or figure, or 5. By default all."),
    ] = None,
    encoder: Annotated[
        list[str] | None,
        Option(metavar="NAME[=WEIGHTS]", help="Run only this network. Repeatable."),
    ] = None,
    epochs: Annotated[
        int | None, Option(metavar="N", help="Also run the cells that train. The paper's is 50.")
    ] = None,
    folds: Annotated[
        int | None, Option(metavar="N", help="Run only so many of each cell's folds.")
    ] = None,
    balance: Annotated[bool, Option(help="Undersample BreakHis, as its main tables do.")] = True,
    source: Annotated[
        Path | None,
        Option(metavar="DATA", help="In place of Kather's, for VI, VII and the figure."),
    ] = None,
    target: Annotated[Path | None, Option(metavar="DATA", help="The second lab's, for VI.")] = None,
    slide: Annotated[Path | None, Option(metavar="FILE", help="The slide for the figure.")] = None,
    mpp: options.Mpp = None,
    device: options.Device = "auto",
    cores: options.Cores = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Run a paper's tables, beside its published figures."""
    from tissuefit.papers.reproduction import REPORT, RESULTS, check_reproduction_folder

    check_reproduction_folder(output, overwrite=overwrite)
    weights = {name: its or name for name, _, its in (e.partition("=") for e in encoder or ())}
    result = tissuefit.reproduce(
        paper,
        tables or (),
        data=data,
        encoders=weights,
        epochs=epochs,
        folds=folds,
        balance=balance,
        source=source,
        target=target,
        slide=slide,
        mpp=mpp,
        device=device,
    )
    result.save(output, overwrite=overwrite)
    print(f"{result}\nWrote {output / REPORT} and {output / RESULTS}")


def download(
    name: Annotated[
        str, Argument(metavar="NAME", help="kather2016, kather2019, kather2019-val or breakhis.")
    ],
    output: options.OutputFolder,
) -> None:
    """Fetch a public data set from its publisher."""
    print("It is in", " and ".join(map(str, tissuefit.download(name, output))))
