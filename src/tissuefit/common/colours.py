"""A colour for each class, the same in maps, regions and reports."""

import colorsys
import math
from collections.abc import Mapping, Sequence

Colour = tuple[int, int, int]

UNFAMILIAR_COLOUR = 20, 20, 20

#: Colours that are closer than this, in RGB, cannot be told apart in an overlay.
_LEAST_DISTANCE = 30

# The default colours. They are easy to tell apart, and the first few are unlike the pink and purple
# of H&E.
_FIRST = [
    "0072b2",
    "e69f00",
    "009e73",
    "f0e442",
    "d7191c",
    "56d4f0",
    "8c510a",
    "9ad93b",
    "3b1f8f",
    "ff7fd4",
    "555555",
    "00594d",
]


def class_colours(count: int) -> list[Colour]:
    chosen = [tuple(bytes.fromhex(code)) for code in _FIRST[:count]]
    for index in range(len(chosen), count):
        rgb = colorsys.hsv_to_rgb(
            index * 0.618034 % 1, 0.5 + index % 2 * 0.4, 0.6 + index % 3 * 0.2
        )
        chosen.append(tuple(round(255 * channel) for channel in rgb))
    return [(red, green, blue) for red, green, blue in chosen]


def assign_colours(classes: Sequence[str], stated: Mapping[str, Colour]) -> dict[str, Colour]:
    """A colour for each class: its stated one, or a default if that is missing or already taken."""
    chosen: dict[str, Colour] = {}
    for name, colour in stated.items():
        if name in classes and colour not in chosen.values():
            chosen[name] = colour
    defaults, reserved = class_colours(2 * len(classes)), list(chosen.values())
    for index, name in enumerate(classes):
        if name not in chosen:
            unused = [c for c in (defaults[index], *defaults) if c not in chosen.values()]
            distinct = (
                c for c in unused if all(math.dist(c, r) >= _LEAST_DISTANCE for r in reserved)
            )
            chosen[name] = next(distinct, unused[0])
    return {name: chosen[name] for name in classes}


def unpack_colour(number: int) -> Colour:
    """The colour that is written as 0xRRGGBB."""
    return number >> 16 & 255, number >> 8 & 255, number & 255


def hex_code(colour: Sequence[int]) -> str:
    return f"#{bytes(colour).hex()}"
