"""The picture of a map: class colours over the slide, a legend and a scale bar."""

import math
from collections.abc import Iterator, Mapping, Sequence
from importlib.metadata import distribution

import cv2
import numpy as np
import shapely
from PIL import Image, ImageDraw, ImageFont

from tissuefit.common.colours import UNFAMILIAR_COLOUR, Colour
from tissuefit.common.types import Bools, Pixels
from tissuefit.mapping.summary import MapSummary
from tissuefit.mapping.withholding import EXPLANATIONS
from tissuefit.slides.annotations.shapes import Area
from tissuefit.slides.slide import Box

_OPACITY = 0.5
_LARGEST_PICTURE, _LEAST_ZOOM = 1600, 0.5
_STRIPES = 12
_MARGIN = 28
_LINE = 44
_TEXT_SIZE = 28
#: Matplotlib's font. OpenCV's has a slashed zero, which looks like an 8 in a small legend.
_FONT = "matplotlib/mpl-data/fonts/ttf/DejaVuSans.ttf"
_LONGEST_NAME = 48
_LONGEST_BAR = 300
_INK, _GREY, _RED = (25, 25, 25), (105, 105, 105), (230, 0, 0)


def draw_overlay(
    picture: Pixels,
    mask: Pixels,
    summary: MapSummary,
    colours: Mapping[str, Colour],
    outlines: Sequence[Area],
    damaged: Sequence[Box],
) -> Pixels:
    tinted = tint(picture, mask, list(colours.values()))
    shrink = summary.slide.width / picture.shape[1]
    trace_outlines(tinted, outlines, shrink, _INK)
    trace_outlines(tinted, [shapely.box(*box) for box in damaged], shrink, _RED)
    # The legend is drawn for the largest picture, and shrinks with a smaller one.
    zoom = float(np.clip(max(picture.shape[:2]) / _LARGEST_PICTURE, _LEAST_ZOOM, 1))
    panel = _panel(summary, colours, shrink * zoom)
    panel = np.asarray(cv2.resize(panel, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA))
    canvas = np.full(
        (max(len(tinted), len(panel)), tinted.shape[1] + panel.shape[1], 3), 255, np.uint8
    )
    canvas[: len(tinted), : tinted.shape[1]] = tinted
    canvas[: len(panel), tinted.shape[1] :] = panel
    return canvas


def tint(picture: Pixels, mask: Pixels, colours: Sequence[Sequence[int]]) -> Pixels:
    """A picture with the classes of a mask over it, and stripes over what is unfamiliar."""
    labels = cv2.resize(mask, picture.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    # Blending with a grey copy gives a class the same hue, whatever the stain beneath it.
    grey = cv2.cvtColor(cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
    palette = np.full((256, 1, 3), 255, np.uint8)
    palette[1 : len(colours) + 1, 0] = colours
    predictions = cv2.LUT(cv2.cvtColor(labels, cv2.COLOR_GRAY2RGB), palette)
    blended = cv2.addWeighted(predictions, _OPACITY, grey, 1 - _OPACITY, 0)
    tinted = np.asarray(cv2.copyTo(blended, labels, picture.copy()), np.uint8)
    _hatch(tinted, mask == len(colours) + 1)
    return tinted


def _hatch(picture: Pixels, where: Bools) -> None:
    """Draw stripes on the picture. No class is striped, so they cannot be taken for one."""
    if where.any():
        size = picture.shape[1::-1]
        inside = cv2.resize(where.view(np.uint8), size, interpolation=cv2.INTER_NEAREST_EXACT)
        stripes = np.add.outer(*map(np.arange, picture.shape[:2])) % _STRIPES < _STRIPES // 4
        picture[stripes & (inside > 0)] = UNFAMILIAR_COLOUR


def trace_outlines(picture: Pixels, areas: Sequence[Area], shrink: float, colour: Colour) -> None:
    rings = shapely.get_rings(shapely.get_parts(areas)) if areas else []
    lines = [(shapely.get_coordinates(ring) / shrink).round().astype(np.int32) for ring in rings]
    cv2.polylines(picture, lines, True, (255, 255, 255), 5, cv2.LINE_AA)
    cv2.polylines(picture, lines, True, colour, 2, cv2.LINE_AA)


def _remarks(summary: MapSummary) -> Iterator[str]:
    slide, areas, facts = summary.slide, summary.areas, summary.map
    if facts.smallest_structure_um:
        yield f"Resolves structures from {facts.smallest_structure_um:.0f} µm"
    else:
        yield f"Resolves structures from {facts.smallest_structure_px} px"
    if areas.mostly_unfamiliar:
        yield "Mostly unfamiliar: do not trust this map"
    if areas.status in EXPLANATIONS and not areas.has_every_share:
        yield f"NA: {EXPLANATIONS[areas.status]}"
    if areas.unfamiliar_share:
        fate = ", but counted" if summary.settings.keep_unfamiliar else " (striped)"
        yield f"Unfamiliar{fate}: {_percent(areas.unfamiliar_share)} of the tissue"
    if areas.empty_area_px:
        yield "Empty space is uncoloured, and in no class"
    if facts.regions is not None:
        yield "Areas are inside the black outline"
    if slide.ink_area_px:
        yield "Pen marks are left out"
    if slide.damaged_tiles:
        yield f"Damaged tiles, in red: {slide.damaged_tiles}"


def _panel(summary: MapSummary, colours: Mapping[str, Colour], slide_pixels: float) -> Pixels:
    """Draw the legend: a table of areas, a scale bar and notes.

    ``slide_pixels`` is how many of the slide's pixels span one pixel of the panel.
    """
    mpp = summary.slide.mpp_x
    unit, area_format = ("mm²", ",.3f") if mpp else ("px", ",")
    table = [("", unit, "share")] + [
        (
            _short(name),
            "NA"
            if (area := figures.area("", summary.slide.unit)) is None
            else format(area, area_format),
            _percent(figures.share),
        )
        for name, figures in summary.areas.classes.items()
    ]
    notes = [_short(summary.slide.slide), *_remarks(summary)]
    font = legend_font()

    def width(text: str) -> int:
        return math.ceil(font.getlength(text))

    def write(text: str, left: int, line: int, colour: Colour = _INK) -> None:
        draw.text((left, _MARGIN + line * _LINE + _TEXT_SIZE), text, colour, font, anchor="ls")

    columns = [max(map(width, cells)) + _MARGIN for cells in zip(*table, strict=True)]
    right_edges = (np.cumsum(columns) + _LINE).tolist()
    inner_width = max(right_edges[-1], _LONGEST_BAR, *(width(note) + _MARGIN for note in notes))
    size = inner_width + 2 * _MARGIN, (len(table) + len(notes) + 4) * _LINE + _MARGIN
    panel = Image.new("RGB", size, "white")
    draw = ImageDraw.Draw(panel)

    write(notes[0], _MARGIN, 0)
    for line, (name, *numbers) in enumerate(table, 1):
        write(name, _MARGIN + _LINE, line)
        for number, right in zip(numbers, right_edges[1:], strict=True):
            write(number, right - width(number), line, _INK if name else _GREY)
    for line, colour in enumerate(colours.values(), 2):
        top = _MARGIN + line * _LINE
        panel.paste(tuple(colour), (_MARGIN, top + 5, _MARGIN + 26, top + 31))

    line = len(table) + 2
    per_pixel = slide_pixels * (mpp or 1)
    length = _round_length(_LONGEST_BAR * per_pixel)
    top = _MARGIN + line * _LINE + 24
    panel.paste(_INK, (_MARGIN, top, _MARGIN + round(length / per_pixel), top + 8))
    label = (
        f"{length / 1000:g} mm" if mpp and length >= 1000 else f"{length:g} {'µm' if mpp else 'px'}"
    )
    write(label, _MARGIN, line + 1)
    for below, note in enumerate(notes[1:], line + 2):
        write(note, _MARGIN, below, _GREY)
    return np.asarray(panel)


def legend_font(size: int = _TEXT_SIZE) -> ImageFont.FreeTypeFont:
    """Load the font without importing Matplotlib, which is slow."""
    return ImageFont.truetype(str(distribution("matplotlib").locate_file(_FONT)), size)


def _round_length(longest: float) -> float:
    power = 10.0 ** math.floor(math.log10(longest))
    return max(digit * power for digit in (1, 2, 5) if digit * power <= longest)


def _percent(share: float | None) -> str:
    return "NA" if share is None else f"{share:.1%}"


def _short(text: str) -> str:
    text = "".join(letter if letter.isprintable() else "?" for letter in text)
    return text if len(text) <= _LONGEST_NAME else text[: _LONGEST_NAME - 1] + "…"
