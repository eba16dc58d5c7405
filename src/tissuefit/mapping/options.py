"""What a user can ask of a map."""

import math
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

from tissuefit.common.errors import TissuefitError
from tissuefit.model.classifier import Classifier
from tissuefit.slides.scale import StatedScale

MARGIN = 250.0


@dataclass(frozen=True)
class MapOptions:
    scale: StatedScale = field(default_factory=StatedScale)
    vote: int | None = None
    within: str | None = None
    #: In microns, or in pixels for a model with no scale.
    margin: float | None = None
    probabilities: bool = False
    keep_ink: bool = False
    keep_unfamiliar: bool = False

    def check(self, classifier: Classifier) -> None:
        side = min(classifier.geometry.patch_size)
        if self.vote is not None and not (
            isinstance(self.vote, Integral) and 1 <= self.vote <= side
        ):
            raise TissuefitError(
                f"--vote {self.vote}: give a whole number from 1 to the patch size, {side}."
            )
        if self.within is not None and self.within not in classifier.classes:
            raise TissuefitError(
                f"--within {self.within}: the model has no such class. Choose from "
                f"{', '.join(classifier.classes)}."
            )
        if self.margin is not None and not (self.within and 0 <= self.margin < math.inf):
            raise TissuefitError(
                f"--margin {self.margin:g}: give 0 or more microns, with --within."
            )

    @property
    def reach(self) -> float:
        return MARGIN if self.margin is None else float(self.margin)

    def record(self, *, regions: bool) -> dict[str, Any]:
        """All that changes the figures, and that maps in one table must therefore share."""
        return {
            "vote_stride": int(self.vote) if self.vote else None,
            "within": self.within,
            "margin": self.reach if self.within else None,
            "regions_given": regions,
            "keep_ink": self.keep_ink,
            "keep_unfamiliar": self.keep_unfamiliar,
        }
