"""How a model treats colour. The same policy applies to fitting and to mapping."""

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
        icc: Colour profiles are ignored, because patches cut by other tools never carry one.
        stain: The target stain to which each slide is normalised, if any.
        not_ink: The pen colours that occur in the training data, and so count as tissue.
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
        """Find the pen colours that occur in the training patches, which are grouped by class.

        The patches are downsampled to the resolution at which a map looks for ink. ``tile`` is the
        side of a dense head's tile, measured in patches, if the model has a dense head.
        """
        sides = {max(round(MASK_PIXELS_PER_PATCH / span), 1) for span in (1, tile or 1)}
        downsampled = (
            [resample(patch, (side, side)) for patch in of_class[:50]]
            for of_class in patches
            for side in sides
        )
        not_ink = {*inks_that_are_stains(downsampled), *(earlier.not_ink if earlier else ())}
        return cls(stain=stain, not_ink=tuple(sorted(not_ink)))
