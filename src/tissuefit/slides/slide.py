"""The interface that every slide reader offers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from itertools import product
from typing import Any, NamedTuple, Self

import numpy as np

from tissuefit.common.errors import TissuefitError
from tissuefit.common.types import Pixels, Size
from tissuefit.slides.identity import fingerprint
from tissuefit.slides.pixels import resample
from tissuefit.slides.scale import Mpp, is_plausible
from tissuefit.slides.source import SlideSource

#: Left, top, right and bottom.
Box = tuple[float, float, float, float]
MAX_SIDE = 1_000_000
MAX_DAMAGED_TILES = 200
#: How many times smaller than it is stored a JPEG can be decoded.
_REDUCTIONS = 8, 4, 2


class UnreadableError(Exception):
    """Some of the pixels that were asked for cannot be decoded."""


class Scene(NamedTuple):
    """One scanned area of a file that has several, in the slide's pixels."""

    name: str
    left: int
    top: int
    width: int
    height: int


class SlideFrame(NamedTuple):
    """What places annotations on a slide without opening it. ``Slide`` describes each field."""

    source: SlideSource
    size: Size
    mpp: Mpp | None
    origin: tuple[int, int]
    scenes: Mapping[int, Scene]

    @classmethod
    def of(cls, slide: Slide) -> SlideFrame:
        return cls(slide.source, slide.size, slide.mpp, slide.origin, slide.scenes)


class Slide(ABC):
    """A brightfield image that may be too large to hold. Several threads may read at once.

    Coordinates are full-resolution pixels from the top left of the scanned area, as in QuPath.

    Attributes:
        source: Its file, or the image in memory.
        size: Width and height at full resolution.
        downsamples: How much coarser each pyramid level is, starting at 1.
        mpp: Microns per pixel along x and y, or None if the file has no believable scale.
        origin: Where the scanned area starts in the file's own frame, which ASAP and CLAM use.
        scanner: Its maker, model and serial number, as far as the file says.
        scenes: For CZI, each scene by its number from 1.
        scale_note: Why the file's scale was not believed, if so.
        damaged: The full-resolution tiles that could not be decoded so far. They read as white.
    """

    origin: tuple[int, int] = (0, 0)
    scanner: str | None = None
    scenes: Mapping[int, Scene] = {}

    def __init__(
        self, source: SlideSource, size: Size, downsamples: tuple[float, ...], mpp: Mpp | None
    ) -> None:
        if not 0 < min(size) <= max(size) <= MAX_SIDE:
            raise TissuefitError(
                f"{source}: is {size[0]:,} x {size[1]:,} pixels, and a side must be from 1 to "
                f"{MAX_SIDE:,}. Export the part that holds the tissue."
            )
        self.source = source
        self.size = size
        self.downsamples = downsamples
        self.mpp = mpp
        self.damaged: set[Box] = set()
        self.scale_note: str | None = None
        if mpp is not None and not all(map(is_plausible, mpp)):
            self.mpp = None
            self.scale_note = (
                f"it records {mpp[0]:.4g} microns per pixel, which is not a microscope's scale"
            )

    def read(self, box: Box, size: Size, *, reduced: bool = False) -> Pixels:
        """Read a box as RGB of this size, from the coarsest level that is fine enough.

        Args:
            reduced: Let JPEG tiles be decoded at a half, a quarter or an eighth of their size. That
                is about twice as quick, and gives slightly different pixels.
        """
        # The margin lets a level of 4.0002 serve for 4.
        needed = 1.01 * min((box[2] - box[0]) / size[0], (box[3] - box[1]) / size[1])
        level = max(sum(downsample <= needed for downsample in self.downsamples) - 1, 0)
        downsample = self.downsamples[level]
        reduction = next((n for n in _REDUCTIONS if n * downsample <= needed), 1)
        if reduced:
            window = self._window(box, downsample * reduction)
            if (pixels := self._read_reduced(level, reduction, *window)) is not None:
                return resample(pixels, size)
        return self._read_from(level, box, size)

    def fingerprint(self) -> str:
        return fingerprint(self.source)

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
            "origin": list(self.origin),
            "scanner": self.scanner,
        }

    def _window(self, box: Box, downsample: float) -> tuple[int, int, Size]:
        """The left, top and size of a box, in pixels that are this much coarser."""
        edges = [round(edge / downsample) for edge in box]
        width, height = max(edges[2] - edges[0], 1), max(edges[3] - edges[1], 1)
        left = min(edges[0], round(self.size[0] / downsample) - width)
        top = min(edges[1], round(self.size[1] / downsample) - height)
        return left, top, (width, height)

    def _read_from(self, level: int, box: Box, size: Size) -> Pixels:
        window = self._window(box, self.downsamples[level])
        try:
            pixels = self._read_level(level, *window)
        except UnreadableError:
            pixels = self._salvage(level, *window)
        return resample(pixels, size)

    def _read_reduced(
        self, level: int, reduction: int, left: int, top: int, size: Size
    ) -> Pixels | None:
        """RGB pixels of a level, decoded this many times smaller. None if that cannot be done."""
        return None

    def _salvage(self, level: int, left: int, top: int, size: Size) -> Pixels:
        """Read a box tile by tile, after reading it whole has failed.

        A bad tile is rebuilt from the next finer level. At full resolution it is recorded as
        damaged and left white.
        """
        pixels = np.full((size[1], size[0], 3), 255, np.uint8)
        downsample, (width, height) = self.downsamples[level], self._tile_size(level)
        shift_x, shift_y = (math.floor(edge / downsample) for edge in self.origin)
        for y, x in product(
            range(top - (top + shift_y) % height, top + size[1], height),
            range(left - (left + shift_x) % width, left + size[0], width),
        ):
            tile = x, y, x + width, y + height
            if level == 0 and tile in self.damaged:
                continue
            x0, y0 = max(x, left), max(y, top)
            x1, y1 = min(x + width, left + size[0]), min(y + height, top + size[1])
            part = pixels[y0 - top : y1 - top, x0 - left : x1 - left]
            try:
                part[:] = self._read_level(level, x0, y0, (x1 - x0, y1 - y0))
            except UnreadableError as error:
                if level:
                    box = x0 * downsample, y0 * downsample, x1 * downsample, y1 * downsample
                    part[:] = self._read_from(level - 1, box, (x1 - x0, y1 - y0))
                    continue
                self.damaged.add(tile)
                if len(self.damaged) > MAX_DAMAGED_TILES:
                    raise TissuefitError(
                        f"{self.source}: over {MAX_DAMAGED_TILES} of its tiles are damaged "
                        f"({error}). Copy or scan it again."
                    ) from error
        return pixels

    def _tile_size(self, level: int) -> Size:
        """How much of a level is lost with one bad tile."""
        return 512, 512

    @abstractmethod
    def _read_level(self, level: int, left: int, top: int, size: Size) -> Pixels:
        """RGB pixels, with ``left`` and ``top`` counted in that level's own pixels.

        Raises ``UnreadableError`` if any is damaged, and must still be able to read the others.
        """

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def not_brightfield(path: SlideSource, evidence: str) -> TissuefitError:
    return TissuefitError(
        f"{path}: {evidence}, so it is not a brightfield scan. Give an RGB image of a stained "
        "section."
    )
