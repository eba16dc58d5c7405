"""The arguments and options that several commands share, and their parsing."""

from __future__ import annotations

import csv
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import tissuefit
from tissuefit.common.errors import TissuefitError
from tissuefit.common.outputs import check_writable

_DATA = (
    "Slides with annotation files beside them, a folder of images, masks and classes.csv, a table "
    "of slides with path and patient columns, a folder of class folders, or a table of patches "
    "with path, label and optionally group columns."
)

Data = Annotated[list[Path], Argument(metavar="DATA...", help=_DATA)]
Slides = Annotated[
    list[Path],
    Argument(metavar="SLIDE_OR_FOLDER...", help="Slides, folders, or a path,patient table."),
]
ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A .tfit file.")]
OutputFolder = Annotated[Path, Option("--output", "-o", metavar="DIR", help="Where to write.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace earlier results of the same name.")]
Device = Annotated[str, Option(metavar="NAME", help="auto, cpu, cuda or mps.")]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Run on the workers of this Dask scheduler.")
]


def _limit_cores(count: int | None) -> None:
    if count is not None:
        tissuefit.limit_cores(count)


Cores = Annotated[
    int | None, Option(metavar="N", callback=_limit_cores, help="Use no more than N cores.")
]

Mpp = Annotated[float | None, Option(metavar="MPP", help="Microns per pixel of the input.")]
ForceMpp = Annotated[
    bool, Option("--force-mpp", help="Use --mpp even where a slide records another scale.")
]
PatchSize = Annotated[
    int | None, Option(metavar="PIXELS", help="The side of a patch. The default for slides is 224.")
]
TargetMpp = Annotated[
    float | None,
    Option(metavar="MPP", help="The model's microns per pixel. The default for slides is 0.5."),
]
KeepInk = Annotated[bool, Option("--keep-ink", help="Count the colours of pen as tissue.")]

Within = Annotated[
    str | None, Option(metavar="CLASS", help="Measure only around this class: a tumour bed.")
]
Margin = Annotated[
    float | None, Option(metavar="MICRONS", help="How far around --within. The default is 250.")
]
Ratios = Annotated[
    list[str] | None,
    Option(metavar="FORMULA", help='For the tables: "TSR=Stroma/(Tumor+Stroma)". Repeatable.'),
]

Merge = Annotated[
    list[str] | None, Option(metavar="NEW=OLD,...", help="Join or rename classes. Repeatable.")
]
Ignore = Annotated[list[str] | None, Option(metavar="CLASS", help="Leave a class out. Repeatable.")]
MaxPerClass = Annotated[
    int, Option(metavar="N", help="The most patches to cut from one class's annotations.")
]

Encoder = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="A short name such as resnet50, efficientnet_b0, phikon or uni, a timm or "
        "hf-hub: name, or a local folder or safetensors file.",
    ),
]
Levels = Annotated[
    str | None,
    Option(metavar="SIZES", help="The sizes to which a patch is resized, such as 224,160,112."),
]
Int8 = Annotated[bool, Option(help="Quantise the encoders that lose nothing by it.")]
Fast = Annotated[
    bool, Option("--fast", help="Fit in about half the time, for a little less accuracy.")
]
METHODS = "auto (the most accurate), fast, pdbl, handcrafted, transfer, finetune or scratch."
Classifier = Annotated[
    str | None,
    Option(
        metavar="NAME[:SETTINGS]",
        help="ridge, pdbl, rf, svm, lr, lda, knn, cart or nb. For example, rf:trees=1000 or "
        "svm:kernel=rbf,C=5.",
    ),
]
NewModel = Annotated[Path, Option("--output", "-o", metavar="MODEL.tfit", help="Where to write.")]
Bundle = Annotated[bool, Option("--bundle", help="Include the encoder's weights, for use offline.")]
KeepSummary = Annotated[
    bool, Option(help="Include the statistics that update needs to add more data.")
]

Magnification = Annotated[
    str | None, Option(metavar="X", help="For BreakHis: 40, 100, 200, 400, or all to pool them.")
]
Binary = Annotated[bool, Option("--binary", help="For BreakHis: benign or malignant.")]
Balance = Annotated[bool, Option("--balance", help="Undersample each class to the smallest.")]
Augment = Annotated[bool, Option("--augment", help="Add ten altered copies of each image.")]
Seed = Annotated[int, Option(metavar="N", help="The seed of everything that is random.")]
Epochs = Annotated[int | None, Option(metavar="N", help="Training: epochs. The default is 50.")]
LearningRate = Annotated[
    float | None, Option(metavar="RATE", help="Training: the default is 0.001.")
]
BatchSize = Annotated[int | None, Option(metavar="N", help="Training: the default is 20.")]
Layers = Annotated[
    str | None,
    Option(metavar="WHICH", help="Training: all, layerwise, or a number of last stages."),
]
Validation = Annotated[
    float | None,
    Option(metavar="SHARE", help="Training: held out to choose the epoch. The default is 0.2."),
]


def selection(
    mpp: float | None,
    force_mpp: bool,
    merge: list[str] | None,
    ignore: list[str] | None,
    max_per_class: int,
    magnification: str | None,
    binary: bool,
) -> dict[str, Any]:
    """The options that choose labels, as keyword arguments for the library."""
    return {
        "mpp": mpp,
        "force_mpp": force_mpp,
        "merge": _merges(merge),
        "ignore": ignore,
        "max_per_class": max_per_class,
        "magnification": magnification,
        "binary": binary,
    }


def training(*settings: float | str | None) -> tissuefit.Training | None:
    """Build a ``Training`` from its options, in the order of its fields. None if none was given."""
    names = (field.name for field in fields(tissuefit.Training))
    given: dict[str, Any] = {n: v for n, v in zip(names, settings, strict=True) if v is not None}
    return tissuefit.Training(**given) if given else None


def sizes(levels: str | None) -> list[int] | None:
    try:
        return None if levels is None else [int(size) for size in levels.split(",")]
    except ValueError:
        raise TissuefitError(f"--levels {levels}: give sizes such as 224,160,112.") from None


def _merges(options: list[str] | None) -> dict[str, list[str]]:
    """Parse each ``--merge NEW=OLD,...``. A name with a comma goes in double quotes, as in CSV."""
    merged: dict[str, list[str]] = {}
    for option in options or []:
        new, _, old = " ".join(option.splitlines()).partition("=")
        if not (new and old):
            raise TissuefitError(f"--merge {option}: give NEW=OLD, as in Tumor=tumour,cancer.")
        merged.setdefault(new, []).extend(next(csv.reader([old], skipinitialspace=True)))
    return merged


def check_output(output: Path, inputs: list[Path], overwrite: bool) -> None:
    if any(output.resolve() == path.resolve() for path in inputs):
        raise TissuefitError(f"{output}: is also an input. Choose another name for -o.")
    check_writable(output, overwrite=overwrite)
