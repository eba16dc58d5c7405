"""The commands that work through slides."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import tissuefit
from tissuefit.cli import options, printing


def map_slides(
    model: options.ModelFile,
    slides: options.Slides,
    output: options.OutputFolder,
    mpp: options.Mpp = None,
    force_mpp: options.ForceMpp = False,
    regions: Annotated[
        Path | None,
        Option(
            metavar="PATH", help="Map only inside an annotation file or mask, or a folder of them."
        ),
    ] = None,
    within: options.Within = None,
    margin: options.Margin = None,
    ratio: options.Ratios = None,
    probabilities: Annotated[
        bool, Option("--probabilities", help="Also write a probability map for each class.")
    ] = False,
    keep_ink: options.KeepInk = False,
    keep_unfamiliar: Annotated[
        bool, Option("--keep-unfamiliar", help="Count unfamiliar tissue as the best guess.")
    ] = False,
    vote: Annotated[
        int | None,
        Option(metavar="STRIDE", help="Vote among overlapping windows, as the paper does at 104."),
    ] = None,
    device: options.Device = "auto",
    cores: options.Cores = None,
    scheduler: options.Scheduler = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Map the tissue of whole slides, and measure its areas."""
    with _reporting(output, printing.mapped) as finished:
        finished |= tissuefit.load(model, device=device).map_all(
            slides,
            output,
            mpp=mpp,
            force_mpp=force_mpp,
            vote=vote,
            regions=regions,
            within=within,
            margin=margin,
            probabilities=probabilities,
            keep_ink=keep_ink,
            keep_unfamiliar=keep_unfamiliar,
            ratios=ratio or (),
            scheduler=scheduler,
            overwrite=overwrite,
        )


def embed(
    slides: options.Slides,
    output: options.OutputFolder,
    encoder: options.Encoder = None,
    levels: options.Levels = None,
    mpp: options.Mpp = None,
    force_mpp: options.ForceMpp = False,
    patch_size: Annotated[int, Option(metavar="PIXELS", help="The side of a patch.")] = 224,
    target_mpp: Annotated[float, Option(metavar="MPP", help="Microns per pixel of a patch.")] = 0.5,
    keep_ink: options.KeepInk = False,
    int8: options.Int8 = True,
    device: options.Device = "auto",
    cores: options.Cores = None,
    scheduler: options.Scheduler = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Write slides' patch features for CLAM and TRIDENT."""
    with _reporting(output, printing.embedded) as finished:
        finished |= tissuefit.embed(
            slides,
            output,
            encoder=encoder,
            levels=options.sizes(levels),
            mpp=mpp,
            force_mpp=force_mpp,
            patch_size=patch_size,
            target_mpp=target_mpp,
            keep_ink=keep_ink,
            int8=int8,
            device=device,
            scheduler=scheduler,
            overwrite=overwrite,
        )


def studio(
    slides: Annotated[
        list[Path],
        Argument(
            metavar="SLIDE_OR_FOLDER...",
            help="Slides, folders, a path,patient table, or a folder that map wrote.",
        ),
    ],
    output: Annotated[
        Path, Option("--output", "-o", metavar="DIR", help="Where labels, models and maps go.")
    ] = Path("tissuefit-labels"),
    model: Annotated[
        Path | None,
        Option("--model", metavar="MODEL", help="Start from this .tfit, to correct it."),
    ] = None,
    fast: options.Fast = False,
    encoder: options.Encoder = None,
    levels: options.Levels = None,
    patch_size: options.PatchSize = None,
    target_mpp: options.TargetMpp = None,
    mpp: options.Mpp = None,
    force_mpp: options.ForceMpp = False,
    keep_ink: options.KeepInk = False,
    port: Annotated[int, Option(metavar="N", help="By default, any free one.")] = 0,
    browser: Annotated[bool, Option("--open", help="Open it in the browser too.")] = False,
    device: options.Device = "auto",
    cores: options.Cores = None,
) -> None:
    """Label slides in the browser, and watch the map change."""
    tissuefit.run_studio(
        slides,
        output,
        model=model,
        fast=fast,
        encoder=encoder,
        levels=options.sizes(levels),
        patch_size=patch_size,
        target_mpp=target_mpp,
        mpp=mpp,
        force_mpp=force_mpp,
        keep_ink=keep_ink,
        device=device,
        port=port,
        browser=browser,
    )


@contextmanager
def _reporting(
    output: Path, report: Callable[[Path, dict[str, Any]], None]
) -> Iterator[dict[str, Any]]:
    """Report the slides that were finished, whether or not others failed."""
    finished: dict[str, Any] = {}
    try:
        yield finished
    except tissuefit.SlidesFailedError as error:
        finished |= error.finished
        raise
    except KeyboardInterrupt:
        print("Stopped. Finished slides are kept: run the same command to go on.", file=sys.stderr)
        raise
    finally:
        if finished:
            report(output, finished)
