"""What a user can ask of a map."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import TYPE_CHECKING

from tissuefit.common.arguments import argument
from tissuefit.common.errors import TissuefitError
from tissuefit.mapping.summary import MapSettings
from tissuefit.slides.scale import StatedScale

if TYPE_CHECKING:
    from tissuefit.model.classifier import Classifier

MARGIN = 250.0


def check_class(option: str, name: str, classes: Sequence[str]) -> None:
    if name not in classes:
        raise TissuefitError(
            f"{option}: the model has no such class. Choose from {', '.join(classes)}."
        )


@dataclass(frozen=True)
class MapOptions:
    """How to map a slide. ``Model.map`` describes each option."""

    scale: StatedScale = field(default_factory=StatedScale)
    vote: int | None = None
    within: str | None = None
    #: In microns, or in pixels for a model with no scale.
    margin: float | None = None
    probabilities: bool = False
    keep_ink: bool = False
    keep_unfamiliar: bool = False

    def check(self, classifier: Classifier) -> None:
        """Refuse options that this model cannot take."""
        side = min(classifier.geometry.patch_size)
        if self.vote is not None and not (
            isinstance(self.vote, Integral) and 1 <= self.vote <= side
        ):
            raise TissuefitError(
                f"{argument('vote', self.vote)}: give a whole number from 1 to the patch size, "
                f"{side}."
            )
        self.check_within(classifier.classes)

    def check_within(self, classes: Sequence[str]) -> None:
        if self.within is not None:
            check_class(argument("within", self.within), self.within, classes)
        if self.margin is not None and not (self.within and 0 <= self.margin < math.inf):
            raise TissuefitError(
                f"{argument('margin', self.margin)}: give 0 or more microns, with "
                f"{argument('within')}."
            )

    @property
    def margin_or_default(self) -> float:
        """The margin around the class that ``within`` names, or the default margin."""
        return MARGIN if self.margin is None else float(self.margin)

    def settings(self, *, regions: bool) -> MapSettings:
        """The options as a summary records them. ``regions`` is whether any were given."""
        return MapSettings(
            vote_stride=int(self.vote) if self.vote else None,
            within=self.within,
            margin=self.margin_or_default if self.within else None,
            regions_given=regions,
            keep_ink=bool(self.keep_ink),
            keep_unfamiliar=bool(self.keep_unfamiliar),
        )
