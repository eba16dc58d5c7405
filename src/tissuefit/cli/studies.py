"""The commands that score a model, reproduce the papers and fetch their data."""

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
        int | None,
        Option(metavar="N", help="Also train networks, for so many epochs. The paper's is 50."),
    ] = None,
    folds: Annotated[
        int | None, Option(metavar="N", help="Run only so many of each experiment's folds.")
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
    weights = {name: file or name for name, _, file in (e.partition("=") for e in encoder or ())}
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
