"""Telling tissue from glass on an overview. In doubt it is tissue: the model then decides."""

import cv2
import numpy as np

from tissuefit.common.types import Bools, Pixels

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
#: Even the densest stain is brighter than this, on average.
_DARK_FIELD = 40
#: A speck is dust if it is smaller than a square of the first side, and this far from any other.
_DUST_MICRONS = 20
_LONE_MICRONS = 30
#: In pixels. It bounds the time taken on a very fine overview.
_MAX_RADIUS = 32
_NEIGHBOURS = np.ones((3, 3), np.uint8)


def is_brightfield(overview: Pixels) -> bool:
    """Whether the background is light. Fluorescence is bright marks on black."""
    return bool(_sample(overview).mean() > _DARK_FIELD)


def find_tissue(overview: Pixels, microns_per_pixel: float) -> Bools:
    """Which pixels of an overview are stained, or are fat."""
    glass = _glass_colour(overview)
    red, green, blue = (
        level - np.minimum(overview[..., channel], level) for channel, level in enumerate(glass)
    )
    most, least = np.maximum(np.maximum(red, green), blue), np.minimum(np.minimum(red, green), blue)
    stained = (most - least > _TINT) | (most > _DARKNESS)

    thin = cv2.morphologyEx(most, cv2.MORPH_TOPHAT, _NEIGHBOURS) > _MEMBRANE
    black = cv2.inRange(overview, np.zeros(3), np.full(3, _BLACK, float))
    scanned = cv2.dilate(black, _NEIGHBOURS) == 0
    marks = _without_dust((stained | thin) & scanned, microns_per_pixel).view(np.uint8)
    gap = _disc(_GAP_MICRONS / microns_per_pixel)
    return np.asarray(cv2.morphologyEx(marks, cv2.MORPH_CLOSE, gap) > 0)


def _without_dust(marks: Bools, microns_per_pixel: float) -> Bools:
    """Drop lone specks. Specks close together, such as the nuclei of pale stroma, count as one."""
    near = cv2.dilate(marks.view(np.uint8), _disc(_LONE_MICRONS / microns_per_pixel))
    clusters = np.asarray(cv2.connectedComponents(near)[1], np.int32)[marks]
    kept = np.zeros_like(marks)
    kept[marks] = (np.bincount(clusters) >= (_DUST_MICRONS / microns_per_pixel) ** 2)[clusters]
    return kept


def _disc(diameter: float) -> Pixels:
    side = min(round(diameter / 2), _MAX_RADIUS) * 2 + 1
    return np.asarray(cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (side, side)))


def _glass_colour(overview: Pixels) -> list[int]:
    """The colour of the brightest even area that is not pink, or white if there is none."""
    unevenness = cv2.morphologyEx(overview[..., 1], cv2.MORPH_GRADIENT, _NEIGHBOURS)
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
