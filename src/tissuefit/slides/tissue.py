"""Telling tissue from glass and pen. In doubt it is tissue, for the model to judge."""

from collections.abc import Collection
from itertools import product
from typing import Any

import cv2
import numpy as np

from tissuefit.common.threads import prefetch
from tissuefit.common.types import Bools, Pixels
from tissuefit.slides.ink import find_ink
from tissuefit.slides.morphology import MAX_RADIUS, disc

#: Grey levels by which a pixel must differ from glass, in colour or in brightness.
_TINT = 10
_DARKNESS = 30
#: Grey levels by which a thin membrane must be darker than its surroundings.
_MEMBRANE = 10
#: Glass is at least this bright in every channel, and no more tinted or uneven than this.
_GLASS_BRIGHTNESS = 150
_GLASS_TINT = 40
_GLASS_UNEVENNESS = 6
#: Some scanners fill what they skip with black, which is darker than any stain.
_BLACK = 6
#: Pale gaps up to this wide between tissue are fat cells or lumens, and belong to it.
_GAP_MICRONS = 120
#: A space that holds a disc of this width is bare glass, and no lumen.
_OPEN_GLASS_MICRONS = 500
#: Even the densest stain is brighter than this, on average.
_DARK_FIELD = 40
#: A speck is dust if it is smaller than a square of the first side, and this far from any other.
_DUST_MICRONS = 20
_LONE_MICRONS = 30
#: A large overview is examined in blocks, each with a border, and bare glass is skipped.
_BLOCK = 768
_REACH = 2 * MAX_RADIUS
_NEIGHBOURS = np.ones((3, 3), np.uint8)


def is_brightfield(overview: Pixels) -> bool:
    """Whether the background is light. Fluorescence is bright marks on black."""
    return bool(_sample(overview).mean() > _DARK_FIELD)


def find_tissue(
    overview: Pixels, microns_per_pixel: float, stains: Collection[str] = ()
) -> tuple[Bools, Bools]:
    """Which pixels of an overview are stained or are fat, and which are under a pen mark."""
    glass = _glass_colour(overview)
    tissue, ink = np.zeros(overview.shape[:2], bool), np.zeros(overview.shape[:2], bool)
    bare = np.subtract(glass, _TINT).astype(float), np.full(3, 255.0)

    def examine(corner: tuple[int, ...]) -> None:
        top, left = corner
        near = overview[max(top - _REACH, 0) :, max(left - _REACH, 0) :]
        near = near[: _BLOCK + _REACH + min(top, _REACH), : _BLOCK + _REACH + min(left, _REACH)]
        if cv2.inRange(near, *bare).all():
            return
        inner = np.s_[min(top, _REACH) :, min(left, _REACH) :]
        for whole, part in zip(
            (tissue, ink), _examine(near, glass, microns_per_pixel, stains), strict=True
        ):
            whole[top : top + _BLOCK, left : left + _BLOCK] = part[inner][:_BLOCK, :_BLOCK]

    height, width = overview.shape[:2]
    list(prefetch(examine, product(range(0, height, _BLOCK), range(0, width, _BLOCK))))
    return tissue, ink


def find_wide_spaces(overview: Pixels, tissue: Bools, microns_per_pixel: float) -> Bools:
    """The glass near tissue that is too narrow to be the open glass of the slide."""
    step = max(round(_OPEN_GLASS_MICRONS / microns_per_pixel / 16), 1)
    radius = _OPEN_GLASS_MICRONS / microns_per_pixel / step / 2

    def distance_to(mask: Bools) -> Any:
        return cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)

    coarse = tissue[::step, ::step]
    centres = distance_to(np.pad(coarse, 1, constant_values=True))[1:-1, 1:-1] > radius
    spaces = (distance_to(centres) > radius + 1) & (distance_to(coarse) <= radius)
    spaces = spaces.repeat(step, 0).repeat(step, 1)[: len(tissue), : tissue.shape[1]]
    is_bright = cv2.inRange(overview, np.full(3, _GLASS_BRIGHTNESS, float), np.full(3, 255.0)) > 0
    return np.asarray(spaces & is_bright & coarse.any())


def _examine(
    overview: Pixels, glass: list[int], microns_per_pixel: float, stains: Collection[str]
) -> tuple[Bools, Bools]:
    red, green, blue = (
        level - np.minimum(plane, level)
        for plane, level in zip(cv2.split(overview), glass, strict=True)
    )
    most, least = np.maximum(np.maximum(red, green), blue), np.minimum(np.minimum(red, green), blue)
    stained = (most - least > _TINT) | (most > _DARKNESS)

    thin = cv2.morphologyEx(most, cv2.MORPH_TOPHAT, _NEIGHBOURS) > _MEMBRANE
    black = cv2.inRange(overview, np.zeros(3), np.full(3, _BLACK, float))
    marks = (stained | thin) & (cv2.dilate(black, _NEIGHBOURS) == 0)
    if not marks.any():
        return marks, marks
    ink = find_ink(
        np.asarray(cv2.bitwise_or(overview, cv2.merge([black] * 3))), microns_per_pixel, stains
    )
    kept = _without_dust(marks & ~ink, microns_per_pixel).view(np.uint8)
    # Without a border, the glass between tissue and the image's edge would count as a gap.
    closed = cv2.morphologyEx(
        np.pad(kept, MAX_RADIUS), cv2.MORPH_CLOSE, disc(_GAP_MICRONS / microns_per_pixel)
    )
    closed = closed[MAX_RADIUS:-MAX_RADIUS, MAX_RADIUS:-MAX_RADIUS]
    return (closed > 0) & ~ink, ink & marks


def _without_dust(marks: Bools, microns_per_pixel: float) -> Bools:
    """Drop lone specks. Specks close together, such as the nuclei of pale stroma, count as one."""
    near = cv2.dilate(marks.view(np.uint8), disc(_LONE_MICRONS / microns_per_pixel))
    clusters = np.asarray(cv2.connectedComponents(near)[1], np.int32)[marks]
    kept = np.zeros_like(marks)
    kept[marks] = (np.bincount(clusters) >= (_DUST_MICRONS / microns_per_pixel) ** 2)[clusters]
    return kept


def _glass_colour(overview: Pixels) -> list[int]:
    """The colour of the brightest even area that is not pink, or white if there is none."""
    unevenness = cv2.morphologyEx(cv2.extractChannel(overview, 1), cv2.MORPH_GRADIENT, _NEIGHBOURS)
    colours = _sample(overview).astype(int)
    red, green, blue = colours.T
    darkest = colours.min(1)
    glassy = (
        (_sample(np.asarray(unevenness))[:, 0] <= _GLASS_UNEVENNESS)
        & (darkest >= _GLASS_BRIGHTNESS)
        & (darkest < 255)  # Pure white is where nothing was scanned.
        & (colours.max(1) - darkest <= _GLASS_TINT)
        & (np.minimum(red, blue) - green <= _TINT)
    )
    if glassy.mean() < 0.01:
        return [255] * 3
    brightest = glassy & (green >= np.percentile(green[glassy], 90) - _TINT)
    return [*map(int, np.median(colours[brightest], axis=0))]


def _sample(image: Pixels) -> Pixels:
    """Evenly spread pixels (n, channels), a few hundred thousand at most."""
    skip = max(round((image.shape[0] * image.shape[1] / 3e5) ** 0.5), 1)
    spread = image[::skip, ::skip]
    return spread.reshape(spread.shape[0] * spread.shape[1], -1)
