"""When a share or a ratio is NA: whenever tissue that could not be measured might change it."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from tissuefit.mapping.ratios import Ratio
from tissuefit.mapping.summary import AREA_KINDS, OK, AreaKind, AreaUnit, TissueAreas

MOSTLY_UNFAMILIAR, DAMAGED, UNFAMILIAR_TISSUE = "mostly unfamiliar", "damaged", "unfamiliar tissue"
#: How far a figure may move when unfamiliar tissue is counted by its best guess.
MAX_MOVE = 0.05
MAX_DAMAGED_SHARE = 0.05
EXPLANATIONS = {
    MOSTLY_UNFAMILIAR: "most of the tissue is unfamiliar",
    DAMAGED: f"over {MAX_DAMAGED_SHARE:.0%} of the tissue is damaged",
    UNFAMILIAR_TISSUE: f"unfamiliar tissue could move it by over {100 * MAX_MOVE:g} points",
}


class RatioValue(NamedTuple):
    """A ratio of areas.

    Attributes:
        partial: Its value in the tissue that was measured, leaving out the rest.
        reported: The same, or None if it is withheld.
    """

    partial: float | None = None
    reported: float | None = None


class RatioValues(NamedTuple):
    """The values of some ratios for each kind of area.

    ``status`` says why any is withheld, and is ``OK`` if none is.
    """

    values: dict[tuple[AreaKind, Ratio], RatioValue]
    status: str


def class_share(name: str, classes: Sequence[str]) -> Ratio:
    """The ratio of one class's area to the total area of all the classes."""
    return Ratio(f"share_{name}", (name,), tuple(classes))


def fault_of(damaged_share: float, is_mostly_unfamiliar: bool) -> str | None:
    """The reason that no share or ratio of a map or region can be trusted, or else None."""
    if damaged_share > MAX_DAMAGED_SHARE:
        return DAMAGED
    return MOSTLY_UNFAMILIAR if is_mostly_unfamiliar else None


def evaluate_ratios(
    parts: Sequence[TissueAreas], ratios: Sequence[Ratio], fault: str | None, keeps_unfamiliar: bool
) -> RatioValues:
    """The ratios of the summed areas of these maps. A ``fault`` withholds them all."""
    unit: AreaUnit = "px" if len(parts) == 1 or parts[0].tissue_area_mm2 is None else "mm2"

    def summed(kind: AreaKind | Literal["unfamiliar_"]) -> dict[str, float]:
        return {
            name: sum(part.classes[name].area(kind, unit) or 0 for part in parts)
            for name in parts[0].classes
        }

    guessed = summed("unfamiliar_")
    for part in parts:  # Unfamiliar tissue of a bed's own class would also make the bed larger.
        for name, beyond in part.beyond_bed.items():
            guessed[name] += beyond.in_unit(unit) or 0

    values, status = {}, fault or OK
    for kind in AREA_KINDS:
        areas = summed(kind)
        with_guesses = areas if keeps_unfamiliar else {n: areas[n] + guessed[n] for n in areas}
        for ratio in ratios:
            value, guess = ratio.of(areas), ratio.of(with_guesses)
            would_move = guess is not None and (value is None or abs(guess - value) > MAX_MOVE)
            values[kind, ratio] = RatioValue(value, None if fault or would_move else value)
            if would_move and not fault:
                status = UNFAMILIAR_TISSUE
    return RatioValues(values, status)
