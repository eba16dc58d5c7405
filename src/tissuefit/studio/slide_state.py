"""One slide in the studio, and its pixels for the viewer."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np

from tissuefit.common.errors import TissuefitError
from tissuefit.common.types import Pixels, Size
from tissuefit.data.example import Scan
from tissuefit.slides.pixels import resample
from tissuefit.slides.readers import open_slide
from tissuefit.slides.slide import Box, Slide
from tissuefit.slides.view import View, overview

VIEWER_TILE = 512
#: A viewer tile is read from a pyramid level that is at most this many times finer than the tile.
#: If the slide has no such level, the tile is cut from an overview.
_FINEST_SOURCE = 8
_MAX_OVERVIEW = 8192
_THUMBNAIL_SIDE = 160

#: Only a few slides are held open, as each has a cache of its own tiles.
_slide_at = lru_cache(4)(lambda path, fingerprint: open_slide(path))


@dataclass(eq=False)
class SlideState:
    """An open slide, with any error that reading it gave.

    Attributes:
        size: The slide's width and height. Like all boxes and shapes, it is in full-resolution
            pixels.
        patient: Its patient, if that is known.
    """

    name: str
    scan: Scan
    size: Size
    patient: str | None
    error: str | None = None
    #: The tiles that could not be decoded. They are kept here, as the slide may be opened again.
    damaged: set[Box] = field(default_factory=set)
    _reading: threading.Lock = field(default_factory=threading.Lock)

    @property
    def path(self) -> Path:
        assert isinstance(self.scan.source, Path)
        return self.scan.source

    @property
    def slide(self) -> Slide:
        found: Slide = _slide_at(self.path, self.scan.fingerprint)
        self.damaged |= found.damaged
        return found

    @property
    def whole(self) -> Box:
        return 0, 0, *self.size

    @cached_property
    def thumbnail(self) -> Pixels:
        shrink = max(max(self.size) / _THUMBNAIL_SIDE, 1)
        width, height = (max(round(side / shrink), 1) for side in self.size)
        return overview(self.slide, (width, height))

    @contextmanager
    def noting_failure(self) -> Iterator[None]:
        """Mark the slide as failed if the block cannot read it. The rest then go on without it."""
        try:
            yield
        except TissuefitError as error:
            self.error = str(error)
            raise

    def view(self) -> View:
        return View(self.slide, self.scan.mpp, self.scan.model_mpp)

    def tile(self, shrink: int, column: int, row: int) -> Pixels | None:
        """A tile of the slide at 1 / ``shrink`` of its size, or None past its edge."""
        start = np.multiply((column, row), VIEWER_TILE * shrink)
        end = np.minimum(start + VIEWER_TILE * shrink, self.size)
        if start.min() < 0 or (end <= start).any():
            return None
        width, height = (-((start - end) // shrink)).tolist()
        if any(shrink / _FINEST_SOURCE <= level <= shrink for level in self.slide.downsamples):
            return self.slide.read((*start.tolist(), *end.tolist()), (width, height))
        with self._reading:
            whole = self._overview
        scale = len(whole) / self.size[1]
        (left, top), (right, bottom) = (start * scale).astype(int), np.ceil(end * scale).astype(int)
        return resample(whole[min(top, len(whole) - 1) : bottom, left:right], (width, height))

    @cached_property
    def _overview(self) -> Pixels:
        shrink = max(2 * _FINEST_SOURCE, max(self.size) // _MAX_OVERVIEW)
        return overview(self.slide, (-(-self.size[0] // shrink), -(-self.size[1] // shrink)))
