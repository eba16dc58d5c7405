"""Finding pen marks on an overview, by colours that H&E and DAB do not have."""

from collections.abc import Collection, Iterable
from typing import Any, Literal, get_args

import cv2
import numpy as np

from tissuefit.common.types import Bools, Pixels
from tissuefit.slides.morphology import NEIGHBOURS, disc, spread

InkColour = Literal["black", "blue", "green", "red"]
INK_COLOURS: tuple[InkColour, ...] = get_args(InkColour)

#: Anything narrower is pigment, or the dye on a margin.
_NARROWEST_MICRONS = 40
#: Ink lies on the coverslip, out of focus, so it fades over about this distance.
_HALO_MICRONS = 150
#: Grey levels. Ink on bare glass varies less than this between neighbouring pixels.
_EVEN = 8
#: The share of a class's patches that must have an ink's colour for it to count as a stain.
_STAIN_SHARE = 0.2


def find_ink(overview: Pixels, microns_per_pixel: float, stains: Collection[str] = ()) -> Bools:
    """Which pixels lie under a pen mark. Colours among ``stains`` are not taken for ink."""
    colours, fringe = _colours(overview)
    core = np.zeros(overview.shape[:2], bool)
    for colour, found in colours.items():
        if colour not in stains:
            core |= found
    if not core.any():
        return core
    opening = disc(_NARROWEST_MICRONS / microns_per_pixel)
    ink = cv2.morphologyEx(core.view(np.uint8), cv2.MORPH_OPEN, opening) > 0
    if not ink.any():
        return ink
    ink = spread(ink, core | fringe, _HALO_MICRONS / microns_per_pixel)
    return np.asarray(cv2.dilate(ink.view(np.uint8), opening) > 0)


def inks_that_are_stains(classes: Iterable[Iterable[Pixels]]) -> tuple[InkColour, ...]:
    """The ink colours that are common in some class's patches, such as a trichrome's blue.

    ``classes`` holds each class's patches, at the resolution of an overview.
    """
    found = set()
    for patches in classes:
        shares = [[mask.mean() for mask in _colours(patch)[0].values()] for patch in patches]
        is_common: Any = np.mean(shares, 0) > _STAIN_SHARE if shares else []
        found |= {colour for colour, common in zip(INK_COLOURS, is_common, strict=False) if common}
    return tuple(sorted(found))


def _colours(overview: Pixels) -> tuple[dict[InkColour, Bools], Bools]:
    """Where each ink's colour is unmistakable, and where a faint ink could be."""
    red, green, blue = (plane.astype(np.int16) for plane in cv2.split(cv2.blur(overview, (3, 3))))
    planes = cv2.split(overview)
    even = cv2.morphologyEx(planes[1], cv2.MORPH_GRADIENT, NEIGHBOURS) <= _EVEN
    # Stain leaves light between the cells, and ink does not.
    brightest_red = cv2.dilate(planes[0], NEIGHBOURS)
    greener, bluer = green - red, blue - red
    most, least = (
        np.maximum(np.maximum(red, green), blue),
        np.minimum(np.minimum(red, green), blue),
    )
    neutral = most - least <= 25
    colours: dict[InkColour, Bools] = {
        "black": neutral & ((most <= 60) | (even & (most <= 120))),
        "blue": ((brightest_red <= 90) & (greener >= 4) & (bluer >= 18) & (blue > green + 5))
        | (even & (red <= 150) & (greener >= -10) & (bluer >= 60) & (blue > green + 5)),
        "green": (greener >= 15) & (blue <= green + 5) & (red <= 190),
        "red": even & (red - np.maximum(green, blue) >= 100) & (most - least >= 110),
    }
    return colours, np.asarray(((greener > -22) | even) & (least < 225))
