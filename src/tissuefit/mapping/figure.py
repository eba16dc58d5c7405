"""A map on Matplotlib axes."""

from collections.abc import Mapping

from matplotlib.axes import Axes
from matplotlib.patches import Patch

from tissuefit.common.colours import UNFAMILIAR_COLOUR, Colour, hex_code
from tissuefit.common.types import Pixels, Size
from tissuefit.data.classes import UNFAMILIAR
from tissuefit.mapping.overlay import tint


def plot_map(
    axes: Axes | None,
    picture: Pixels,
    mask: Pixels,
    colours: Mapping[str, Colour],
    slide_size: Size,
) -> Axes:
    """Draw the mask over the picture, with a legend. The axes are in the slide's pixels."""
    if axes is None:
        from matplotlib import pyplot

        axes = pyplot.subplots(layout="constrained")[1]
    width, height = slide_size
    axes.imshow(tint(picture, mask, list(colours.values())), extent=(0, width, height, 0))
    axes.set(xlabel="x (pixels)", ylabel="y (pixels)")
    keys = {name: Patch(facecolor=hex_code(colour)) for name, colour in colours.items()}
    if (mask == len(colours) + 1).any():
        keys[UNFAMILIAR] = Patch(
            facecolor="white", edgecolor=hex_code(UNFAMILIAR_COLOUR), hatch="///"
        )
    legend = axes.legend(
        list(keys.values()), list(keys), loc="upper left", bbox_to_anchor=(1, 1), frameon=False
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    return axes
