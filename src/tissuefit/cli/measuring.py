"""The command that measures finished maps."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option
from typer.core import TyperCommand

import tissuefit
from tissuefit.cli import options, printing


class MeasureCommand(TyperCommand):
    """Lets ``--tma`` stand without its value, which Typer has no setting for."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        words = [
            "--tma=" if word == "--tma" and following.startswith("-") else word
            for word, following in zip(args, [*args[1:], "-"], strict=False)
        ]
        return super().parse_args(ctx, words)


def measure(
    maps: Annotated[Path, Argument(metavar="MAPS", help="A folder that map wrote.")],
    output: options.OutputFolder,
    regions: Annotated[
        Path | None,
        Option(metavar="PATH", help="Measure inside an annotation file or mask, or a folder."),
    ] = None,
    within: options.Within = None,
    margin: options.Margin = None,
    ratio: options.Ratios = None,
    bands: Annotated[
        list[str] | None,
        Option(
            metavar="CLASS:EDGES",
            help="Areas by distance from a border, in microns: Tumor:-100,0,100, or "
            "within:-500,0,500 for the border of the measured region. Repeatable.",
        ),
    ] = None,
    min_area: Annotated[
        float | None,
        Option(metavar="UM2", help="The smallest connected region that counts, in square microns."),
    ] = None,
    tma: Annotated[
        str | None,
        Option(
            metavar="[LAYOUT]",
            help="Find the cores of a tissue microarray. LAYOUT gives their patients.",
        ),
    ] = None,
    orientation: Annotated[
        str | None,
        Option(metavar="CORNER", help="Where the layout's first core is on the scan: top-left."),
    ] = None,
    points: Annotated[
        Path | None,
        Option(metavar="FILE", help="A table of x and y in pixels, or Visium's tissue_positions."),
    ] = None,
    radius: Annotated[
        float | None,
        Option(metavar="MICRONS", help="Around each point. The default is 50, or a Visium spot's."),
    ] = None,
    distance_to: Annotated[
        list[str] | None,
        Option(metavar="CLASS", help="Give each point's distance to this class. Repeatable."),
    ] = None,
    cores: options.Cores = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Measure finished maps: regions, margins, shapes, cores and points."""
    measurements = tissuefit.measure(
        maps,
        output,
        regions=regions,
        within=within,
        margin=margin,
        ratios=ratio or (),
        bands=bands or (),
        min_area=min_area,
        tma=tma or tma is not None,
        orientation=orientation,
        points=points,
        radius=radius,
        distance_to=distance_to or (),
        overwrite=overwrite,
    )
    printing.measured(output, str(measurements), measurements.tables)
