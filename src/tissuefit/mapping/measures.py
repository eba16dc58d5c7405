"""The areas and shares of a map, or of a part of it."""

from typing import Any, NamedTuple

import numpy as np

from tissuefit.common.types import Bools, Ints, Pixels
from tissuefit.mapping import withholding
from tissuefit.mapping.masks import Painted
from tissuefit.slides.raster import Window

MEASURES = (
    *("area_mm2", "share", "weighted_area_mm2", "weighted_share", "area_px", "weighted_area_px"),
    *("unfamiliar_area_mm2", "unfamiliar_area_px", "partial_share", "partial_weighted_share"),
)
NO_REGION = "no region"
EVERYWHERE = slice(0, None), slice(0, None)

Figures = dict[str, float | None]


class Bed(NamedTuple):
    """The pixels around the class of ``--within``, and the same if unfamiliar tissue counted."""

    found: Bools
    guessed: Bools


class Measurer(NamedTuple):
    """Attributes:
    pixel: The area of one of the mask's pixels, in the slide's.
    square_microns: The area of one of the slide's pixels, if it has a scale.
    marks_unfamiliar: Whether the model does. If not, that area is unknown, and not 0.
    keeps_unfamiliar: Whether unfamiliar tissue is counted by its best guess.
    damaged: Which of the mask's pixels lie on tiles that could not be read, if any do.
    bed: If there is one, only the tissue in it is measured.
    """

    painted: Painted
    classes: tuple[str, ...]
    pixel: float
    square_microns: float | None
    marks_unfamiliar: bool
    keeps_unfamiliar: bool
    damaged: Bools | None
    bed: Bed | None

    def measure(self, window: Window, region: Bools | None) -> dict[str, Any]:
        """An empty slide has no tissue, but of an empty region nothing is known."""
        guesses, counted = self.painted.guesses[window], self.painted.counted[window]
        inside = _within(self.bed.found[window], region) if self.bed else region
        tissue = _within(guesses > 0, inside)
        top, whole = self._tally(counted[tissue]), int(np.count_nonzero(tissue))
        strange = self._tally(guesses[tissue & self.painted.unfamiliar[window]])
        weighted = self.painted.shares.pixels(window, tissue & (counted > 0))
        classes = {
            name: self.area("", top[index])
            | self.area("weighted_", weighted[index])
            | _or_unknown(self.area("unfamiliar_", strange[index]), self.marks_unfamiliar)
            for index, name in enumerate(self.classes)
        }
        known, unfamiliar = inside is None or bool(whole), float(strange.sum())
        empty = _count(self.painted.empty, window, inside)
        measured: dict[str, Any] = {
            **_or_unknown(self.area("tissue_", whole), known),
            **_or_unknown(self.area("empty_", empty), known and self.painted.empty is not None),
            **_or_unknown(
                self._figures("unfamiliar_", unfamiliar, whole), known and self.marks_unfamiliar
            ),
            **self._unmeasured(window, region),
            "classes": {name: _or_unknown(its, known) for name, its in classes.items()},
        }
        if known:
            return self._with_shares(measured)
        for figures in measured["classes"].values():
            figures |= dict.fromkeys(name for name in MEASURES if "share" in name)
        could_have_bed = any(its["area_px"] for its in measured["beyond_bed"].values())
        otherwise = withholding.UNFAMILIAR if could_have_bed else NO_REGION
        return measured | {"status": measured["fault"] or otherwise}

    def _unmeasured(self, window: Window, region: Bools | None) -> dict[str, Any]:
        """What could change the figures. Outside a bed, that is what could have been in it."""
        guesses, beyond_bed = self.painted.guesses[window], {}
        tissue = int(np.count_nonzero(_within(guesses > 0, region)))
        is_mostly_unfamiliar = 2 * _count(self.painted.unfamiliar, window, region) > tissue
        damaged = _count(self.damaged, window, region)
        if self.bed:
            beyond = _within(self.bed.guessed[window] & ~self.bed.found[window], region)
            areas = (self.area("", pixels) for pixels in self._tally(guesses[beyond]))
            beyond_bed = dict(zip(self.classes, areas, strict=True))
        return {
            **self.area("damaged_", damaged),
            "mostly_unfamiliar": is_mostly_unfamiliar,
            "beyond_bed": beyond_bed,
            "fault": withholding.fault_of(
                damaged / max(damaged + tissue, 1),
                is_mostly_unfamiliar and not self.keeps_unfamiliar,
            ),
        }

    def _with_shares(self, measured: dict[str, Any]) -> dict[str, Any]:
        shares, fault = withholding.shares_of(self.classes), measured["fault"]
        found = withholding.figures_of([measured], shares, fault, self.keeps_unfamiliar)
        for (kind, index), partial in found.partial.items():
            figures = measured["classes"][self.classes[index]]
            figures[f"{kind}share"] = found.trusted[kind, index]
            figures[f"partial_{kind}share"] = partial
        return measured | {"status": found.status}

    def area(self, prefix: str, pixels: float) -> Figures:
        area = float(pixels) * self.pixel
        in_mm2 = round(area * self.square_microns / 1e6, 6) if self.square_microns else None
        return {f"{prefix}area_mm2": in_mm2, f"{prefix}area_px": round(area)}

    def _figures(self, prefix: str, pixels: float, whole: float) -> Figures:
        share = round(float(pixels / whole), 6) if whole else None
        return self.area(prefix, pixels) | {f"{prefix}share": share}

    def _tally(self, labels: Pixels) -> Ints:
        return np.bincount(labels, minlength=len(self.classes) + 1)[1:]


def _within(mask: Bools, inside: Bools | None) -> Bools:
    return mask if inside is None else mask & inside


def _count(mask: Bools | None, window: Window, inside: Bools | None) -> int:
    return 0 if mask is None else int(np.count_nonzero(_within(mask[window], inside)))


def _or_unknown(figures: Figures, known: bool) -> Figures:
    return figures if known else dict.fromkeys(figures)
