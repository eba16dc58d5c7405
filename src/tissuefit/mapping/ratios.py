"""Ratios of class areas, such as Stroma/(Tumor+Stroma)."""

import re
from collections.abc import Mapping, Sequence

from msgspec import Struct

from tissuefit.common.arguments import argument
from tissuefit.common.errors import TissuefitError


class Ratio(Struct, frozen=True):
    name: str
    above: tuple[str, ...]
    below: tuple[str, ...]

    def of(self, areas: Mapping[str, float]) -> float | None:
        above, below = (sum(areas[name] for name in side) for side in (self.above, self.below))
        return round(above / below, 6) if below else None


def parse_ratio(text: str, classes: Sequence[str]) -> Ratio:
    """``[NAME=]A/(A+B)``. The classes are matched by name, so they may hold any of those signs."""
    one = "|".join(map(re.escape, sorted(classes, key=len, reverse=True)))
    side = rf"(?:{one})|\(\s*(?:{one})(?:\s*\+\s*(?:{one}))*\s*\)"
    found = re.fullmatch(rf"(?:([^=]+?)\s*=\s*)??({side})\s*/\s*({side})", text.strip())
    if not found:
        first, second, *_ = classes
        raise TissuefitError(
            f"{argument('ratios', text)}: give classes or bracketed sums of them, as in "
            f"NAME={first}/({first}+{second}). The model's classes are {', '.join(classes)}."
        )
    above, below = (tuple(re.findall(one, part)) for part in (found[2], found[3]))
    return Ratio(found[1] or text.strip(), above, below)
