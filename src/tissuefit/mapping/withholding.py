"""When a share or a ratio is NA: whenever tissue that could not be measured might change it."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tissuefit.mapping.ratios import Ratio

OK = "ok"
MOSTLY_UNFAMILIAR, DAMAGED, UNFAMILIAR = "mostly unfamiliar", "damaged", "unfamiliar tissue"
#: The prefixes of the two kinds of area: by top class, and weighted by probability.
KINDS = ("", "weighted_")
#: How far a figure may move when unfamiliar tissue is counted by its best guess.
MAX_MOVE = 0.05
MAX_DAMAGED_SHARE = 0.05

EXPLANATIONS = {
    MOSTLY_UNFAMILIAR: "most of the tissue is unfamiliar",
    DAMAGED: f"over {MAX_DAMAGED_SHARE:.0%} of the tissue is damaged",
    UNFAMILIAR: f"unfamiliar tissue could move it by over {MAX_MOVE}",
}

#: The areas of one map or region, laid out as in summary.json.
Measured = Mapping[str, Any]


class Figures(NamedTuple):
    """Some ratios of areas, each by its kind of area and its place among those asked for.

    Attributes:
        partial: From the tissue that was measured.
        trusted: The same, or None where it is withheld.
        status: Why any is withheld, or else ``OK``.
    """

    partial: dict[tuple[str, int], float | None]
    trusted: dict[tuple[str, int], float | None]
    status: str


def shares_of(classes: Sequence[str]) -> list[Ratio]:
    """Each class over all of them."""
    return [Ratio(f"share_{name}", (name,), tuple(classes)) for name in classes]


def fault_of(damaged_share: float, is_mostly_unfamiliar: bool) -> str | None:
    """Why no share or ratio of a map or region can be trusted, if none can."""
    if damaged_share > MAX_DAMAGED_SHARE:
        return DAMAGED
    return MOSTLY_UNFAMILIAR if is_mostly_unfamiliar else None


def figures_of(
    parts: Sequence[Measured], ratios: Sequence[Ratio], fault: str | None, keeps_unfamiliar: bool
) -> Figures:
    """The ratios of the summed areas of these maps. A ``fault`` withholds them all."""
    unit = "px" if len(parts) == 1 or parts[0]["tissue_area_mm2"] is None else "mm2"

    def summed(kind: str) -> dict[str, float]:
        key = f"{kind}area_{unit}"
        return {n: sum(p["classes"][n][key] or 0 for p in parts) for n in parts[0]["classes"]}

    guessed = summed("unfamiliar_")
    for part in parts:  # Unfamiliar tissue of a bed's own class would also make the bed larger.
        for name, beyond in part["beyond_bed"].items():
            guessed[name] += beyond[f"area_{unit}"]
    partial, trusted, status = {}, {}, fault or OK
    for kind in KINDS:
        areas = summed(kind)
        with_guesses = areas if keeps_unfamiliar else {n: areas[n] + guessed[n] for n in areas}
        for index, ratio in enumerate(ratios):
            value, guess = ratio.of(areas), ratio.of(with_guesses)
            would_move = guess is not None and (value is None or abs(guess - value) > MAX_MOVE)
            partial[kind, index] = value
            trusted[kind, index] = None if fault or would_move else value
            if would_move and not fault:
                status = UNFAMILIAR
    return Figures(partial, trusted, status)
