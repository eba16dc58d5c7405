"""Telling tissue from glass on an overview. In doubt it is tissue: the model then decides."""

import cv2
import numpy as np

from tissuefit.common.types import Bools, Pixels

#: Grey levels by which a pixel must differ from glass, in colour or in brightness.
_TINT = 10
_DARKNESS = 30
#: Grey levels by which a thin membrane must be darker than its surroundings.
_MEMBRANE = 10
#: Glass is at least this bright in every channel, and no more tinted than this.
_GLASS_BRIGHTNESS = 190
_GLASS_TINT = 20
#: Pale gaps up to this wide between tissue are fat cells or lumens, and belong to it.
GAP_MICRONS = 120
#: A lone speck smaller than a square of this side is dust.
_DUST_MICRONS = 20


def find_tissue(overview: Pixels, microns_per_pixel: float) -> Bools:
    """Which pixels of an overview are stained, or are fat."""
    glass = _glass_colour(overview)
    red, green, blue = (
        level - np.minimum(overview[..., channel], level) for channel, level in enumerate(glass)
    )
    most, least = np.maximum(np.maximum(red, green), blue), np.minimum(np.minimum(red, green), blue)
    stained = (most - least > _TINT) | (most > _DARKNESS)

    thin = cv2.morphologyEx(most, cv2.MORPH_TOPHAT, np.ones((3, 3), np.uint8)) > _MEMBRANE
    marks = _without_dust(stained | thin, _DUST_MICRONS**2 / microns_per_pixel**2)
    side = min(round(GAP_MICRONS / microns_per_pixel / 2), 32) * 2 + 1
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (side, side))
    return np.asarray(cv2.morphologyEx(marks.view(np.uint8), cv2.MORPH_CLOSE, disc) > 0)


def _without_dust(marks: Bools, least_pixels: float) -> Bools:
    _, specks, statistics, _ = cv2.connectedComponentsWithStats(marks.view(np.uint8))
    return np.asarray(marks & (statistics[:, cv2.CC_STAT_AREA] >= least_pixels)[np.asarray(specks)])


def _glass_colour(overview: Pixels) -> list[int]:
    """The usual colour of bright, nearly grey pixels. Pure white is where nothing was scanned."""
    skip = max(round((overview.size / 1e6) ** 0.5), 1)
    sample = overview[::skip, ::skip].reshape(-1, 3)
    darkest, tint = sample.min(1), np.ptp(sample, axis=1)
    glass = sample[(darkest >= _GLASS_BRIGHTNESS) & (darkest < 255) & (tint <= _GLASS_TINT)]
    return [*map(int, np.median(glass, axis=0))] if len(glass) else [255] * 3
