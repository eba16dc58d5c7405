"""How a model treats colour, the same when it is fitted as when it maps."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from tissuefit.common.types import Pixels
from tissuefit.slides.ink import InkColour, inks_that_are_stains
from tissuefit.slides.pixels import resample
from tissuefit.slides.stain import Stain
from tissuefit.slides.survey import MASK_PIXELS_PER_PATCH


class ColourPolicy(Struct, frozen=True):
    """How a model treats colour profiles, stains and pen marks.

    Attributes:
        icc: Colour profiles are not applied, as patches cut by other tools never carry theirs.
        stain: The colours onto which each slide is normalised, if any.
        not_ink: The colours of pen that the training data has, and that are therefore tissue.
    """

    icc: Literal["ignored"] = "ignored"
    stain: Stain | None = None
    not_ink: tuple[InkColour, ...] = ()

    @classmethod
    def of(
        cls,
        patches: Sequence[Sequence[Pixels]],
        stain: Stain | None,
        earlier: ColourPolicy | None,
        tile: float | None = None,
    ) -> ColourPolicy:
        """Find the colours of pen that occur in training patches, which are given by class.

        The patches are shrunk as a slide is when a map looks for ink. ``tile`` is the side of a
        dense head's tile in patches, if there is such a head.
        """
        sides = {max(round(MASK_PIXELS_PER_PATCH / span), 1) for span in (1, tile or 1)}
        small = (
            [resample(patch, (side, side)) for patch in members[:50]]
            for members in patches
            for side in sides
        )
        found = {*inks_that_are_stains(small), *(earlier.not_ink if earlier else ())}
        return cls(stain=stain, not_ink=tuple(sorted(found)))
