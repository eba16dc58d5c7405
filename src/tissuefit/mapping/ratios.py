"""Ratios of class areas, such as Stroma/(Tumor+Stroma)."""

import re
from collections.abc import Mapping, Sequence

from msgspec import Struct

from tissuefit.common.arguments import argument
from tissuefit.common.errors import TissuefitError


class Ratio(Struct, frozen=True, rename={"numerator": "above", "denominator": "below"}):
    """The summed area of some classes, divided by that of others."""

    name: str
    numerator: tuple[str, ...]
    denominator: tuple[str, ...]

    def of(self, areas: Mapping[str, float]) -> float | None:
        numerator = sum(areas[name] for name in self.numerator)
        denominator = sum(areas[name] for name in self.denominator)
        return round(numerator / denominator, 6) if denominator else None


def parse_ratio(text: str, classes: Sequence[str]) -> Ratio:
    """Parse a formula of the form ``[NAME=]A/(A+B)``.

    Classes are matched by their whole names, so a name may itself contain any of those signs.
    """
    class_pattern = "|".join(map(re.escape, sorted(classes, key=len, reverse=True)))
    side_pattern = (
        rf"(?:{class_pattern})|\(\s*(?:{class_pattern})(?:\s*\+\s*(?:{class_pattern}))*\s*\)"
    )
    match = re.fullmatch(
        rf"(?:([^=]+?)\s*=\s*)??({side_pattern})\s*/\s*({side_pattern})", text.strip()
    )
    if not match:
        first, second, *_ = classes
        raise TissuefitError(
            f"{argument('ratios', text)}: give classes or bracketed sums of them, as in "
            f"NAME={first}/({first}+{second}). The model's classes are {', '.join(classes)}."
        )
    numerator, denominator = (
        tuple(re.findall(class_pattern, part)) for part in (match[2], match[3])
    )
    return Ratio(match[1] or text.strip(), numerator, denominator)
