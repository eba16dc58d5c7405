"""What a slide's bare glass looks like, and whether the slide is a brightfield scan at all."""

import cv2
import numpy as np

from tissuefit.common.errors import TissuefitError
from tissuefit.common.types import Bools, Pixels
from tissuefit.slides.morphology import NEIGHBOURS, disc
from tissuefit.slides.slide import not_brightfield
from tissuefit.slides.source import SlideSource

#: Grey levels by which a colour must differ from that of glass to count as a stain.
TINT = 10
#: Glass is at least this bright in every channel, and no more tinted or uneven than this.
DIMMEST_GLASS, _GLASS_TINT, _GLASS_UNEVENNESS = 150, 40, 6
#: Some scanners fill what they skip with black, which is darker than any stain.
BLACK = 6
#: A brightfield scan has a mean above ``_DARK_FIELD``, or else most of its scanned pixels are above
#: ``_DENSEST_STAIN`` in every channel. A fluorescent dye is dark in at least one channel.
_DARK_FIELD, _DENSEST_STAIN = 40, 80
#: A shadow is brighter than black ink, and yellowed glass absorbs less blue than DAB does.
_SHADOW_BRIGHTNESS, _YELLOWEST = 120, 70
_DISCOLOURED_MICRONS = 70


def glass_colour(overview: Pixels) -> list[int]:
    """The colour of the brightest even area that is not pink, or white if there is none."""
    unevenness = cv2.morphologyEx(cv2.extractChannel(overview, 1), cv2.MORPH_GRADIENT, NEIGHBOURS)
    colours = _sample(overview).astype(np.int16)
    red, green, blue = colours
    darkest, lightest = colours.min(0), colours.max(0)
    glassy = (
        (_sample(np.asarray(unevenness))[0] <= _GLASS_UNEVENNESS)
        & (darkest >= DIMMEST_GLASS)
        & (darkest < 255)  # Pure white is where nothing was scanned.
        & (lightest - darkest <= _GLASS_TINT)
        & (np.minimum(red, blue) - green <= TINT)
    )
    if glassy.sum() <= 0.01 * np.sum(lightest > BLACK):
        return [255] * 3
    brightest = glassy & (green >= np.percentile(green[glassy], 90) - TINT)
    return [*map(int, np.median(colours[:, brightest], axis=1))]


def find_discoloured(overview: Pixels, glass: list[int], microns_per_pixel: float) -> Bools:
    """Glass that is yellowed or in shadow: wide, even areas that are yellow or grey."""
    planes = cv2.split(overview)
    # How much darker than glass each channel is.
    red, green, blue = (
        level - plane.astype(np.int16) for plane, level in zip(planes, glass, strict=True)
    )
    # Haematoxylin and eosin both absorb more green than blue.
    is_yellow_or_grey = (
        (np.maximum(red, green) - blue <= TINT // 2)
        & (blue - red <= _YELLOWEST)
        & (planes[2] > _SHADOW_BRIGHTNESS)
    )
    is_even = cv2.morphologyEx(planes[1], cv2.MORPH_GRADIENT, NEIGHBOURS) <= _GLASS_UNEVENNESS
    kernel = disc(_DISCOLOURED_MICRONS / microns_per_pixel)
    wide = cv2.morphologyEx((is_yellow_or_grey & is_even).view(np.uint8), cv2.MORPH_OPEN, kernel)
    return np.asarray((cv2.dilate(wide, NEIGHBOURS) > 0) & is_yellow_or_grey)


def check_brightfield(path: SlideSource, pixels: Pixels) -> None:
    """Refuse fluorescence, and a scan whose colours were decoded wrongly."""
    colours = _sample(pixels)
    darkest, is_scanned = colours.min(0), colours.max(0) > BLACK
    if colours.mean() <= _DARK_FIELD and not (
        is_scanned.any() and np.median(darkest[is_scanned]) > _DENSEST_STAIN
    ):
        raise not_brightfield(path, "is mostly black, as fluorescence is")
    if _has_false_colours(colours.compress(is_scanned & (darkest < 255), 1)):
        raise TissuefitError(
            f"{path}: its colours are false, as the file confuses YCbCr with RGB. Convert it again "
            "with the right photometric interpretation, or use the scanner's own file."
        )


def _has_false_colours(colours: Pixels) -> bool:
    """Whether the colour space was decoded wrongly, judged by what should be white.

    White turns salmon if YCbCr is read as RGB, and magenta if RGB is read as YCbCr.
    """
    if not colours.size or np.mean(colours.min(0) > 190) > 0.001:
        return False
    red_excess = colours[0].astype(np.int16) - colours[1]
    red, green, blue = np.median(colours[:, red_excess >= np.percentile(red_excess, 98)], axis=1)
    is_salmon = red > 200 and abs(green - 128) < 10 and abs(blue - 128) < 12
    return bool(is_salmon or min(red, blue) > 250)


def _sample(image: Pixels) -> Pixels:
    """Evenly spread pixels (channels, n), a few hundred thousand at most."""
    skip = max(round((image.shape[0] * image.shape[1] / 3e5) ** 0.5), 1)
    spread = image[::skip, ::skip]
    return spread.reshape(spread.shape[0] * spread.shape[1], -1).T.copy()
