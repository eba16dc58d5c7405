"""The commands. Each imports the library when it runs, so that --help answers at once."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import tissuefit
from tissuefit.cli import fitting, measuring, options, printing, slides, studies

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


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


def demo(
    output: options.OutputFolder = Path("tissuefit-demo"), overwrite: options.Overwrite = False
) -> None:
    """Fit and map a small histology image."""
    printing.demo(output, tissuefit.run_demo(output, overwrite=overwrite))


def predict(
    model: options.ModelFile,
    images: Annotated[list[Path], Argument(metavar="IMAGE_OR_FOLDER...", help="What to classify.")],
    output: Annotated[Path, Option("--output", "-o", metavar="FILE.csv", help="Where to write.")],
    mpp: options.Mpp = None,
    one_slide: Annotated[
        bool, Option("--one-slide", help="The images share a slide: normalise its stain.")
    ] = False,
    device: options.Device = "auto",
    cores: options.Cores = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Classify patches, into a table of probabilities."""
    options.check_output(output, [model, *images], overwrite)
    predictions = tissuefit.load(model, device=device).predict(images, mpp=mpp, one_slide=one_slide)
    predictions.save(output, overwrite=overwrite)
    printing.predicted(output, predictions.labels, predictions.unfamiliar)


def export(
    model: options.ModelFile,
    to: Annotated[str, Option(metavar="FORMAT", help="wsinfer (a folder) or onnx (a file).")],
    output: Annotated[Path, Option("--output", "-o", metavar="PATH", help="Where to write.")],
    overwrite: options.Overwrite = False,
) -> None:
    """Write a model for WSInfer, QuPath or ONNX Runtime."""
    if not output.is_dir():
        options.check_output(output, [model], overwrite)
    tissuefit.load(model).export(output, to=to, overwrite=overwrite)
    print(f"Wrote {output}")


def info(
    path: Annotated[Path, Argument(metavar="MODEL|SLIDE|ANNOTATIONS", help="What to describe.")],
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """Describe a model, a slide or an annotation file."""
    facts = tissuefit.info(path)
    print(json.dumps(facts, indent=2) if as_json else printing.facts(facts))


def cache(clear: Annotated[bool, Option("--clear", help="Empty it.")] = False) -> None:
    """Say where the cache is and how large, or clear it."""
    if clear:
        tissuefit.clear_cache()
    printing.cache(tissuefit.cache_info())


_COMMANDS: dict[str, Callable[..., None]] = {
    "demo": demo,
    "fit": fitting.fit,
    "predict": predict,
    "evaluate": studies.evaluate,
    "map": slides.map_slides,
    "measure": measuring.measure,
    "update": fitting.update,
    "compare": fitting.compare,
    "reproduce": studies.reproduce,
    "download": studies.download,
    "embed": slides.embed,
    "studio": slides.studio,
    "export": export,
    "bundle": fitting.bundle,
    "info": info,
    "cache": cache,
}
for _name, _command in _COMMANDS.items():
    app.command(_name, cls=measuring.MeasureCommand if _name == "measure" else None)(_command)
