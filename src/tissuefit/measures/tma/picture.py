"""The picture of a tissue microarray, in which a person checks each core's name and patient."""

import numpy as np
from PIL import Image, ImageDraw

from tissuefit.mapping.overlay import legend_font, trace_outlines
from tissuefit.mapping.result import TissueMap
from tissuefit.measures.tma.cores import Microarray

#: The picture is enlarged until this many pixels lie between cores, within the longest side.
_PITCH, _LONGEST_SIDE = 130, 5000
_LONGEST_LABEL = 14
_BLUE, _GREY, _RED = (0, 60, 160), (130, 130, 130), (230, 0, 0)


def draw_cores(tissue_map: TissueMap, array: Microarray) -> Image.Image:
    """Cores are outlined in blue, and strays in red. The names of missing cores are grey."""
    picture, longest = Image.fromarray(tissue_map.picture), max(tissue_map.slide_size)
    centres = np.array([core.centre for core in array.cores if core.centre]).reshape(-1, 2)
    gaps = np.linalg.norm(np.diff(centres, axis=0), axis=1)
    pitch = float(np.median(gaps)) if len(gaps) else longest
    side = np.clip(_PITCH * longest / max(pitch, 1), max(picture.size), _LONGEST_SIDE)
    shrink = longest / float(side)
    width, height = (round(length / shrink) for length in tissue_map.slide_size)
    pixels = np.array(picture.resize((width, height), Image.Resampling.BILINEAR))
    trace_outlines(pixels, [core.outline for core in array.cores], shrink, _BLUE)
    trace_outlines(pixels, array.strays, shrink, _RED)

    picture, font = Image.fromarray(pixels), legend_font(int(np.clip(pitch / shrink / 8, 10, 28)))
    draw = ImageDraw.Draw(picture)
    for core in array.cores:
        if core.centre:
            patient = core.patient or ""
            if len(patient) > _LONGEST_LABEL:  # Identifiers differ most at their ends.
                patient = "…" + patient[1 - _LONGEST_LABEL :]
            draw.multiline_text(
                (core.centre[0] / shrink, core.centre[1] / shrink),
                f"{core.name}\n{patient}".strip(),
                _GREY if core.outline.is_empty else "black",
                font,
                anchor="mm",
                align="center",
                stroke_width=2,
                stroke_fill="white",
            )
    return picture
