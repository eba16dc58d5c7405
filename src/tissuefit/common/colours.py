"""A colour for each class, the same in maps, regions and reports."""

import colorsys

Colour = tuple[int, int, int]

UNFAMILIAR_COLOUR = 20, 20, 20

# Far from one another, and the first few far from the pink and purple of H&E.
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
