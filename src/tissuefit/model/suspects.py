"""Training images in the order in which their labels are worth checking."""

from pathlib import Path
from typing import NamedTuple

from tissuefit.data.example import SlidePatch, name_of
from tissuefit.data.patches import Item


class Suspect(NamedTuple):
    """Attributes:
    rival: The other class that it is most like.
    doubt: How far that class scores above its own when it is held out. Above 0, the rival wins.
    """

    item: Item
    label: str
    rival: str
    doubt: float

    @property
    def path(self) -> Path:
        return Path(name_of(self.item.source))

    @property
    def position(self) -> tuple[int, int] | None:
        """For a patch of a slide, its centre in the slide's full-resolution pixels."""
        if not isinstance(box := self.item.source, SlidePatch):
            return None
        mpp, model_mpp = box.scan.mpp or (1, 1), box.scan.model_mpp or 1
        return (
            round((box.left + box.size[0] / 2) * model_mpp / mpp[0]),
            round((box.top + box.size[1] / 2) * model_mpp / mpp[1]),
        )
