"""The interface that every slide reader offers."""

import hashlib
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, Self

from tissuefit.common.types import Pixels, Size
from tissuefit.slides.pixels import resample
from tissuefit.slides.scale import Mpp, is_plausible

#: Left, top, right and bottom.
Box = tuple[float, float, float, float]
_FINGERPRINT_BYTES = 1 << 20


class Slide(ABC):
    """A brightfield image that may be too large to hold. Several threads may read at once.

    Coordinates are full-resolution pixels from the top left of the scanned area, as in QuPath.

    Attributes:
        size: Width and height at full resolution.
        downsamples: How much coarser each pyramid level is, starting at 1.
        mpp: Microns per pixel along x and y, or None if the file has no believable scale.
        series: For DICOM, the series: each of its files opens the same slide.
        scale_note: Why the file's scale was not believed, if so.
    """

    series: str | None = None

    def __init__(
        self, path: Path, size: Size, downsamples: tuple[float, ...], mpp: Mpp | None
    ) -> None:
        self.path = path
        self.size = size
        self.downsamples = downsamples
        self.mpp = mpp
        self.scale_note: str | None = None
        if mpp is not None and not all(map(is_plausible, mpp)):
            self.mpp = None
            self.scale_note = (
                f"it records {mpp[0]:.4g} microns per pixel, which is not a microscope's scale"
            )

    def read(self, box: Box, size: Size) -> Pixels:
        """A box inside the slide as RGB of this size, from the coarsest level that is enough."""
        needed = min((box[2] - box[0]) / size[0], (box[3] - box[1]) / size[1])
        # The margin lets a level of 4.0002 serve for 4.
        level = max(sum(downsample <= needed * 1.01 for downsample in self.downsamples) - 1, 0)
        downsample = self.downsamples[level]
        edges = [round(edge / downsample) for edge in box]
        width, height = max(edges[2] - edges[0], 1), max(edges[3] - edges[1], 1)
        left = min(edges[0], round(self.size[0] / downsample) - width)
        top = min(edges[1], round(self.size[1] / downsample) - height)
        return resample(self._read_level(level, left, top, (width, height)), size)

    def fingerprint(self) -> str:
        """Tells slides of one name apart, from the file's length and its two ends."""
        with self.path.open("rb") as file:
            start = file.read(_FINGERPRINT_BYTES)
            offset = file.seek(max(self.path.stat().st_size - _FINGERPRINT_BYTES, 0))
            return hashlib.sha256(b"%d" % offset + start + file.read()).hexdigest()[:16]

    def describe(self) -> dict[str, Any]:
        mpp_x, mpp_y = self.mpp or (None, None)
        return {
            "width": self.size[0],
            "height": self.size[1],
            "mpp": sum(self.mpp) / 2 if self.mpp else None,
            "mpp_x": mpp_x,
            "mpp_y": mpp_y,
            "scale_note": self.scale_note,
            "downsamples": list(self.downsamples),
        }

    @abstractmethod
    def _read_level(self, level: int, left: int, top: int, size: Size) -> Pixels:
        """RGB pixels, with ``left`` and ``top`` counted in that level's own pixels."""

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
