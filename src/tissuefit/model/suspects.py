"""Training labels that cross-validation disagrees with, and that are worth checking."""

from pathlib import Path
from typing import NamedTuple

from tissuefit.data.example import SlidePatch, name_of
from tissuefit.data.patches import ImageRequest


class SuspectLabel(NamedTuple):
    """A labelled patch or region, and how much the model doubted it when it was held out.

    Attributes:
        request: How to read its pixels.
        label: The class that it was given.
        rival: The highest-scoring of the other classes.
        doubt: How far the rival scored above the given label. Above 0, the rival was predicted.
    """

    request: ImageRequest
    label: str
    rival: str
    doubt: float

    @property
    def path(self) -> Path:
        """Its file or slide. For an image in memory, a name such as ``image 3``."""
        return Path(name_of(self.request.source))

    @property
    def position(self) -> tuple[int, int] | None:
        """For a patch of a slide, its centre in the slide's full-resolution pixels."""
        if not isinstance(box := self.request.source, SlidePatch):
            return None
        mpp, model_mpp = box.scan.mpp or (1, 1), box.scan.model_mpp or 1
        return (
            round((box.left + box.size[0] / 2) * model_mpp / mpp[0]),
            round((box.top + box.size[1] / 2) * model_mpp / mpp[1]),
        )
