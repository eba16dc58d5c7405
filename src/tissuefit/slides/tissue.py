"""Telling tissue from glass and pen. A doubtful pixel counts as tissue, for the model to judge."""

from collections.abc import Collection
from itertools import product
from typing import Any

import cv2
import numpy as np

from tissuefit.common.threads import prefetch
from tissuefit.common.types import Bools, Pixels
from tissuefit.slides.glass import BLACK, DIMMEST_GLASS, TINT, find_discoloured, glass_colour
from tissuefit.slides.ink import find_ink
from tissuefit.slides.morphology import MAX_RADIUS, NEIGHBOURS, disc

#: Grey levels by which an untinted pixel must be darker than glass.
_DARKNESS = 30
#: Grey levels by which a thin membrane must be darker than its surroundings.
_MEMBRANE = 10
#: The membranes of pale fat are fainter, down to this. They count only where they fill this share
#: of a wide area.
_FAINT_MEMBRANE, _FAINT_SHARE, _FAT_MICRONS = 3, 0.03, 240
_NOISE_WEIGHT = 1.5
#: Pale gaps up to this wide between tissue are fat cells or lumens, and belong to it.
_GAP_MICRONS = 120
#: A space that holds a disc of this width is bare glass, and not a lumen.
_OPEN_GLASS_MICRONS = 500
#: A speck is dust if it is smaller than a square of side ``_DUST_MICRONS``, and is
#: ``_LONE_MICRONS`` away from any other.
_DUST_MICRONS = 20
_LONE_MICRONS = 30
#: A grey line that is narrower than this is a hair, or the edge of a bubble or coverslip.
_LINE_MICRONS = 80
#: A large overview is examined in blocks, each with a border, and bare glass is skipped.
_BLOCK = 768
_REACH = 3 * MAX_RADIUS


def find_tissue(
    overview: Pixels, microns_per_pixel: float, stains: Collection[str] = ()
) -> tuple[Bools, Bools]:
    """Which pixels of an overview are stained or are fat, and which are under a pen mark."""
    glass = glass_colour(overview)
    tissue, ink = np.zeros(overview.shape[:2], bool), np.zeros(overview.shape[:2], bool)
    glass_range = np.subtract(glass, TINT).astype(float), np.full(3, 255.0)

    def examine(corner: tuple[int, ...]) -> None:
        top, left = corner
        area = overview[max(top - _REACH, 0) :, max(left - _REACH, 0) :]
        area = area[: _BLOCK + _REACH + min(top, _REACH), : _BLOCK + _REACH + min(left, _REACH)]
        if cv2.inRange(area, *glass_range).all():
            return
        inner = np.s_[min(top, _REACH) :, min(left, _REACH) :]
        for whole, part in zip(
            (tissue, ink), _examine(area, glass, microns_per_pixel, stains), strict=True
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
    is_bright = cv2.inRange(overview, np.full(3, DIMMEST_GLASS, float), np.full(3, 255.0)) > 0
    return np.asarray(spaces & is_bright & coarse.any())


def _examine(
    overview: Pixels, glass: list[int], microns_per_pixel: float, stains: Collection[str]
) -> tuple[Bools, Bools]:
    # How much darker than glass each channel is.
    red, green, blue = (
        level - np.minimum(plane, level)
        for plane, level in zip(cv2.split(overview), glass, strict=True)
    )
    most, least = np.maximum(np.maximum(red, green), blue), np.minimum(np.minimum(red, green), blue)
    tinted = most - least > TINT
    stained = (tinted | (most > _DARKNESS)) & ~find_discoloured(overview, glass, microns_per_pixel)

    membranes = cv2.morphologyEx(most, cv2.MORPH_TOPHAT, NEIGHBOURS) > _MEMBRANE
    black = cv2.inRange(overview, np.zeros(3), np.full(3, BLACK, float))
    scanned = cv2.dilate(black, NEIGHBOURS) == 0
    marks = (stained | membranes) & scanned
    if not marks.any():
        return marks, marks
    ink = find_ink(
        np.asarray(cv2.bitwise_or(overview, cv2.merge([black] * 3))), microns_per_pixel, stains
    )
    kept = _without_dust(marks & ~ink, microns_per_pixel)
    kept |= _pale_fat(overview, scanned & ~stained & ~ink, microns_per_pixel)
    tissue = _closed(kept, _GAP_MICRONS / microns_per_pixel)
    tissue = _without_grey_lines(tissue & ~ink, tinted & stained, microns_per_pixel)
    return tissue, ink & marks


def _closed(marks: Bools, gap: float) -> Bools:
    # The image goes on as its edge is. A gap that the edge cuts is then closed like any other, and
    # the glass between tissue and the edge is not a gap.
    padded = np.pad(marks.view(np.uint8), MAX_RADIUS, "edge")
    closed = cv2.morphologyEx(padded, cv2.MORPH_CLOSE, disc(gap))
    return np.asarray(closed[MAX_RADIUS:-MAX_RADIUS, MAX_RADIUS:-MAX_RADIUS] > 0)


def _pale_fat(overview: Pixels, pale: Bools, microns_per_pixel: float) -> Bools:
    """The wide areas over which faint membranes form a mesh.

    A membrane is only darker than its surroundings, while noise is as often brighter.
    """
    green = cv2.extractChannel(overview, 1)
    around = cv2.medianBlur(green, 5)
    faint = pale & (cv2.subtract(around, green) >= _FAINT_MEMBRANE)
    away_from_stain = cv2.erode(pale.view(np.uint8), NEIGHBOURS, iterations=2) > 0
    noise = away_from_stain & (cv2.subtract(green, around) >= _FAINT_MEMBRANE)
    width = _FAT_MICRONS / microns_per_pixel
    window = disc(width).shape
    is_dense = cv2.blur(faint - _NOISE_WEIGHT * noise.astype(np.float32), window) > _FAINT_SHARE
    if not is_dense.any():
        return np.zeros_like(pale)
    is_in_a_line = cv2.filter2D(faint.view(np.uint8), -1, NEIGHBOURS) > 1
    mesh = _closed(faint & is_dense & is_in_a_line, width / 1.5).view(np.uint8)
    return np.asarray(cv2.morphologyEx(mesh, cv2.MORPH_OPEN, np.ones(window, np.uint8)) > 0)


def _without_grey_lines(tissue: Bools, tinted: Bools, microns_per_pixel: float) -> Bools:
    kernel = disc(_LINE_MICRONS / microns_per_pixel)
    wide = cv2.erode(tissue.view(np.uint8), kernel)
    return np.asarray(tissue & (cv2.dilate(wide | tinted.view(np.uint8), kernel, iterations=2) > 0))


def _without_dust(marks: Bools, microns_per_pixel: float) -> Bools:
    """Drop lone specks. Specks close together, such as the nuclei of pale stroma, count as one."""
    near = cv2.dilate(marks.view(np.uint8), disc(_LONE_MICRONS / microns_per_pixel))
    clusters = np.asarray(cv2.connectedComponents(near)[1], np.int32)[marks]
    kept = np.zeros_like(marks)
    kept[marks] = (np.bincount(clusters) >= (_DUST_MICRONS / microns_per_pixel) ** 2)[clusters]
    return kept
