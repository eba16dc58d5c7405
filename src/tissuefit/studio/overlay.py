"""Drawing the part of a map that is in view, as a picture to lay over the slide."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import cv2
import numpy as np

from tissuefit.common.colours import UNFAMILIAR_COLOUR, Colour
from tissuefit.common.types import Bools, Floats, Ints, Pixels, Size
from tissuefit.heads.linear import softmax
from tissuefit.slides.slide import Box
from tissuefit.studio.live.encoded_slide import EncodedSlide
from tissuefit.studio.live.preview import Preview
from tissuefit.studio.live.slide_map import SlideMap

OverlayKind = Literal["classes", "confidence", "unfamiliar", "result"]
#: The longest side of a picture, and the most tokens that a preview scores for one.
_MAX_SIDE, _MAX_TOKENS = 1000, 30_000
#: The out-of-distribution scores at the two ends of the unfamiliarity overlay's colour scale.
_FAMILIAR, _FOREIGN = 0.6, 1.4
_STRIPES = 4


class Overlay(NamedTuple):
    """An RGBA picture that spans a box of the slide. It is transparent outside the tissue."""

    box: Box
    pixels: Pixels


class MaskWindow(NamedTuple):
    """The evenly spaced rows and columns of a mask that are drawn, and the box that they span."""

    rows: Ints
    columns: Ints
    box: Box

    @classmethod
    def of(cls, box: Box, slide_size: Size, mask_shape: tuple[int, ...]) -> MaskWindow | None:
        """The part of a mask that a box touches. None if the box lies off the slide."""
        pixel = np.divide(slide_size, mask_shape[::-1])
        first, stop = (np.reshape(box, (2, 2)) / pixel).clip(0, mask_shape[::-1])
        first, stop = np.floor(first), np.ceil(stop)
        if (stop <= first).any():
            return None
        counts = np.ceil((stop - first) / np.ceil((stop - first).max() / _MAX_SIDE)).astype(int)
        columns, rows = (
            (start + (np.arange(count) + 0.5) * (end - start) / count).astype(int)
            for start, end, count in zip(first, stop, counts, strict=True)
        )
        return cls(rows, columns, (*(first * pixel).tolist(), *(stop * pixel).tolist()))

    def cut(self, mask: Any) -> Any:
        return mask.take(self.rows, 0).take(self.columns, 1)


def draw_mask(
    mask: Pixels, slide_size: Size, box: Box, colours: Sequence[Colour]
) -> Overlay | None:
    """Draw a finished map, in which the value after the last class is unfamiliar tissue."""
    if not (window := MaskWindow.of(box, slide_size, mask.shape)):
        return None
    values = window.cut(mask)
    return Overlay(window.box, _classes(values, values > len(colours), colours))


def draw_live_map(
    slide: EncodedSlide,
    shown: SlideMap | None,
    preview: Preview | None,
    box: Box,
    kind: OverlayKind,
    colours: Mapping[int, Colour],
) -> Overlay | None:
    """Draw a map, a preview, or a map that a preview corrects. ``colours`` are by class number."""
    layout = slide.layout
    if not (window := MaskWindow.of(box, slide.slide.size, layout.mask_shape)):
        return None
    tiles = np.ix_(
        layout.tiles_of_pixels[0][window.rows], layout.tiles_of_pixels[1][window.columns]
    )
    if shown:
        guesses, unfamiliar = window.cut(shown.guesses), window.cut(shown.unfamiliar)
        numbers = shown.model.numbers
    else:
        is_read = window.cut(slide.tissue.mask(layout.mask_shape)) & slide.store.ready[tiles]
        guesses, unfamiliar, numbers = is_read.view(np.uint8), np.zeros_like(is_read), []
    if kind == "unfamiliar":
        scores = shown.ood_scores[tiles] if shown else np.zeros(guesses.shape, np.float32)
        return Overlay(window.box, _scale((_FOREIGN - scores) / (_FOREIGN - _FAMILIAR), guesses))
    if kind == "classes" and not preview:
        return Overlay(window.box, _classes(guesses, unfamiliar, [colours[n] for n in numbers]))

    tokens = _TokenWindow.of(slide, window)
    before = after = shown.logits[np.ix_(tokens.rows, tokens.columns)] if shown else np.zeros(0)
    if preview:
        after = slide.scores(tokens.rows, tokens.columns, preview.layer)
        after += before @ preview.mixing if shown else 0
    if kind == "confidence":
        sureness, chance = tokens.enlarge(softmax(after).max(-1)), 1 / after.shape[-1]
        return Overlay(window.box, _scale((sureness - chance) / (1 - chance), guesses))
    assert preview is not None
    corrected = tokens.top_class(after)
    if shown:  # The map is finer than the tokens, so it stands wherever the preview agrees with it.
        values = [preview.numbers.index(n) + 1 if n in preview.numbers else 0 for n in numbers]
        renumber = np.array([0, *values], np.uint8).take
        is_same = (renumber(tokens.top_class(before)) == corrected) & (renumber(guesses) > 0)
        corrected = np.where(is_same, renumber(guesses), corrected)
    palette = [colours[number] for number in preview.numbers]
    pixels = _classes(corrected * (guesses > 0), unfamiliar, palette, shows_guess=True)
    return Overlay(window.box, pixels)


class _TokenWindow(NamedTuple):
    """Evenly spaced tokens under a picture. ``transform`` takes its pixels to their indices."""

    rows: Ints
    columns: Ints
    transform: Floats
    size: Size

    @classmethod
    def of(cls, slide: EncodedSlide, window: MaskWindow) -> _TokenWindow:
        layout, size = slide.layout, (len(window.columns), len(window.rows))
        start, end = np.reshape(window.box, (2, 2)) / layout.token_size[::-1]
        step = int(np.ceil(np.sqrt(np.prod(end - start) / _MAX_TOKENS)))
        first = (start - slide.window).clip(0).astype(int)
        stop = np.minimum(end + slide.window + 1, np.multiply(layout.tiles[::-1], layout.grid))
        columns, rows = (
            np.arange(a, b, step) for a, b in zip(first, stop.astype(int), strict=True)
        )
        scale = (end - start) / size
        offset = start + scale / 2 - 0.5 - first
        return cls(rows, columns, np.column_stack([np.diag(scale), offset]) / step, size)

    def enlarge(self, plane: Floats) -> Floats:
        how = {"flags": cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, "borderMode": cv2.BORDER_REPLICATE}
        plane = np.ascontiguousarray(plane, np.float32)
        return np.asarray(cv2.warpAffine(plane, self.transform, self.size, **how))  # type: ignore[call-overload]

    def top_class(self, logits: Floats) -> Pixels:
        """Each pixel's top class, numbered from 1, when these logits are interpolated."""
        best, found = (
            np.full(self.size[::-1], -np.inf, np.float32),
            np.zeros(self.size[::-1], np.uint8),
        )
        for value, plane in enumerate(map(self.enlarge, np.moveaxis(logits, -1, 0)), 1):
            np.maximum(found, (plane > best).view(np.uint8) * np.uint8(value), out=found)
            np.maximum(best, plane, out=best)
        return found


def _classes(
    values: Pixels, unfamiliar: Bools, colours: Sequence[Colour], *, shows_guess: bool = False
) -> Pixels:
    """Colour classes, numbered from 1. Unfamiliar tissue is striped, on white or on its guess."""
    palette = np.full((len(colours) + 3, 4), 255, np.uint8)
    palette[0], palette[1:-2, :3], palette[-1, :3] = 0, colours, UNFAMILIAR_COLOUR
    indices = values.astype(np.uint16)
    if unfamiliar.any():
        is_stripe = np.add.outer(*map(np.arange, values.shape)) % _STRIPES == 0
        indices[unfamiliar & (not shows_guess)] = len(palette) - 2
        indices[unfamiliar & is_stripe] = len(palette) - 1
    return palette.take(indices, 0)


def _scale(goodness: Floats, guesses: Pixels) -> Pixels:
    """Colour values from 0 to 1: yellow at 0, which needs a look, and dark purple at 1."""
    levels = (255 * (1 - goodness.clip(0, 1))).astype(np.uint8)
    rgb = cv2.applyColorMap(levels, cv2.COLORMAP_VIRIDIS)[..., ::-1]
    return np.dstack([rgb, (guesses > 0).view(np.uint8) * np.uint8(255)])
