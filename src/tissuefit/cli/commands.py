"""The commands. Each imports the library when it runs, so that --help answers at once."""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import tissuefit
from tissuefit.cli import printing
from tissuefit.common.outputs import check_writable

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)

_DATA = "A folder of class folders, or a table with path, label and optionally group columns."

ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A .tfit file.")]
OutputFolder = Annotated[Path, Option("--output", "-o", metavar="DIR", help="Where to write.")]
Mpp = Annotated[float | None, Option(metavar="MPP", help="Microns per pixel of the input.")]
Device = Annotated[str, Option(metavar="NAME", help="auto, cpu, cuda or mps.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace earlier results of the same name.")]


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"tissuefit {tissuefit.__version__}")
        raise typer.Exit


@app.callback()
def root(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Fit a tissue classifier from a few labels, and map whole slides with it.

    Start with: tissuefit demo
    """


@app.command()
def demo(output: OutputFolder = Path("tissuefit-demo"), overwrite: Overwrite = False) -> None:
    """Fit and map a small histology image."""
    printing.demo(output, tissuefit.run_demo(output, overwrite=overwrite))


@app.command()
def fit(
    data: Annotated[list[Path], Argument(metavar="DATA...", help=_DATA)],
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL.tfit", help="Where to write.")],
    mpp: Mpp = None,
    method: Annotated[
        str, Option(metavar="NAME", help="auto (our best) or pdbl (the paper's).")
    ] = "auto",
    encoder: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="A short name such as resnet50, efficientnet_b0 or shufflenet_v2, a timm or "
            "hf-hub: name, or a local folder or safetensors file.",
        ),
    ] = None,
    levels: Annotated[
        str | None, Option(metavar="SIZES", help="The pyramid, such as 224,160,112.")
    ] = None,
    int8: Annotated[bool, Option(help="Quantise the encoders that lose nothing by it.")] = True,
    bundle: Annotated[bool, Option("--bundle", help="Include the encoder's weights.")] = False,
    device: Device = "auto",
    overwrite: Overwrite = False,
) -> None:
    """Fit a classifier to labelled patches."""
    try:
        sizes = None if levels is None else [int(size) for size in levels.split(",")]
    except ValueError:
        raise tissuefit.TissuefitError(
            f"--levels {levels}: give sizes such as 224,160,112."
        ) from None
    _check_output(output, data, overwrite)
    model = tissuefit.fit(
        data, method=method, encoder=encoder, levels=sizes, mpp=mpp, int8=int8, device=device
    )
    model.save(output, bundle=bundle, overwrite=overwrite)
    printing.fitted(output, model.info())


@app.command()
def predict(
    model: ModelFile,
    images: Annotated[list[Path], Argument(metavar="IMAGE_OR_FOLDER...", help="What to classify.")],
    output: Annotated[Path, Option("--output", "-o", metavar="FILE.csv", help="Where to write.")],
    mpp: Mpp = None,
    device: Device = "auto",
    overwrite: Overwrite = False,
) -> None:
    """Classify patches, into a table of probabilities."""
    _check_output(output, [model, *images], overwrite)
    predictions = tissuefit.load(model, device=device).predict(images, mpp=mpp)
    predictions.save(output, overwrite=overwrite)
    printing.predicted(output, predictions.labels)


@app.command()
def evaluate(
    model: ModelFile,
    data: Annotated[Path, Argument(metavar="DATA", help=_DATA)],
    output: OutputFolder,
    mpp: Mpp = None,
    device: Device = "auto",
    overwrite: Overwrite = False,
) -> None:
    """Score a model on labelled patches, with a report."""
    from tissuefit.evaluation.evaluate import METRICS, REPORT, check_report_folder

    check_report_folder(output, overwrite=overwrite)
    evaluation = tissuefit.load(model, device=device).evaluate(data, mpp=mpp)
    evaluation.save(output, overwrite=overwrite)
    print(f"{evaluation}\nWrote {output / REPORT} and {output / METRICS}")


@app.command("map")
def map_slides(
    model: ModelFile,
    slides: Annotated[list[Path], Argument(metavar="SLIDE_OR_FOLDER...", help="What to map.")],
    output: OutputFolder,
    mpp: Mpp = None,
    force_mpp: Annotated[
        bool, Option("--force-mpp", help="Use --mpp even where a slide records another scale.")
    ] = False,
    vote: Annotated[
        int | None,
        Option(metavar="STRIDE", help="Vote among overlapping windows, as the paper does at 104."),
    ] = None,
    device: Device = "auto",
    overwrite: Overwrite = False,
) -> None:
    """Map the tissue of whole slides, and measure its areas."""
    summaries = tissuefit.load(model, device=device).map_all(
        slides, output, mpp=mpp, force_mpp=force_mpp, vote=vote, overwrite=overwrite
    )
    printing.mapped(output, summaries)


@app.command()
def info(
    path: Annotated[Path, Argument(metavar="MODEL|SLIDE", help="What to describe.")],
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """Describe a model or a slide."""
    facts = tissuefit.info(path)
    print(json.dumps(facts, indent=2) if as_json else printing.facts(facts))


def _check_output(output: Path, inputs: list[Path], overwrite: bool) -> None:
    if any(output.resolve() == path.resolve() for path in inputs):
        raise tissuefit.TissuefitError(f"{output}: is also an input. Choose another name for -o.")
    check_writable(output, overwrite=overwrite)
