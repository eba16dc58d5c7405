"""One slide as the studio works on it: its pixels, and once it is surveyed, its cells."""

import threading
from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np

from tissuefit.common.types import Bools, Floats, Ints, Pixels, Size
from tissuefit.data.example import Scan, SlidePatch
from tissuefit.data.patches import Item
from tissuefit.features.methods import AnyExtractor
from tissuefit.heads.familiarity import Familiarity
from tissuefit.labelling.cells import CellStore
from tissuefit.labelling.coding import Coding
from tissuefit.mapping.lattice import lay_windows
from tissuefit.mapping.mapper import prepare
from tissuefit.mapping.windows import MOST_UNFAMILIAR, read_windows
from tissuefit.model.colours import ColourPolicy
from tissuefit.slides.pixels import resample
from tissuefit.slides.readers import open_slide
from tissuefit.slides.slide import Box, Slide
from tissuefit.slides.view import View, overview

TILE = 512
#: A tile is read from a level at most this much finer. Without one, it is cut from an overview.
_FINEST_SOURCE = 8
_MAX_OVERVIEW = 8192
_FEATURES_AT_ONCE = 512

#: Only a few slides are held open, as each has a cache of its own tiles.
_slide_at = lru_cache(4)(lambda path, fingerprint: open_slide(path))


@dataclass(eq=False)
class Sheet:
    """Attributes:
    size: In full-resolution pixels, as all boxes and shapes are.
    group: Its patient, or else its name.
    """

    name: str
    scan: Scan
    size: Size
    group: str
    surveyed: Surveyed | None = None
    error: str | None = None
    _reading: threading.Lock = field(default_factory=threading.Lock)

    @property
    def path(self) -> Path:
        return self.scan.path

    @property
    def slide(self) -> Slide:
        found: Slide = _slide_at(self.path, self.scan.fingerprint)
        return found

    def view(self) -> View:
        return View(self.slide, self.scan.mpp, self.scan.model_mpp)

    def tile(self, shrink: int, column: int, row: int) -> Pixels | None:
        """A tile of the slide at 1 / ``shrink`` of its size, or None past its edge."""
        start = np.multiply((column, row), TILE * shrink)
        end = np.minimum(start + TILE * shrink, self.size)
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


class Surveyed:
    """Where a slide's tissue is, and what has been encoded of it."""

    def __init__(
        self, sheet: Sheet, extractor: AnyExtractor, coding: Coding, colours: ColourPolicy
    ) -> None:
        view, patch = sheet.view(), extractor.patch_size
        self.tissue = prepare(view, patch, colours).tissue
        self._x, self._y, self.wanted = lay_windows(view.size, patch, None, self.tissue)
        #: A patch's width and height in the slide's pixels.
        self.patch: Floats = np.multiply(patch, view.steps)
        self._sheet, self._extractor, self._coding = sheet, extractor, coding
        self._recolour = view.recolour
        identity = sheet.scan[1:], sheet.path.stat().st_mtime_ns, extractor.identity, colours
        self.store = CellStore(identity, self.wanted, extractor.runner.grid, coding)
        self._scored: tuple[Familiarity | None, Floats] = None, np.zeros(0)

    @property
    def waiting(self) -> Bools:
        return self.wanted & ~self.store.ready

    def patches_in(self, box: Box, border: int = 0) -> tuple[slice, slice]:
        """The rows and columns of the patches that a box touches."""
        first = (np.floor(box[:2] / self.patch) - border).clip(0, self.wanted.shape[::-1])
        stop = (np.ceil(box[2:] / self.patch) + border).clip(first, self.wanted.shape[::-1])
        return slice(int(first[1]), int(stop[1])), slice(int(first[0]), int(stop[0]))

    def encode(self, patches: Bools) -> None:
        view = self._sheet.view()
        view.recolour = self._recolour
        with closing(read_windows(view, self._x, self._y, patches)) as pixels:
            encoded = self._extractor.runner.run(pixels, self._coding.weights)
            self.store.add(zip(*np.nonzero(patches), strict=True), encoded)

    def item(self, top: int, left: int) -> Item:
        """The window that starts at this cell."""
        width, height = size = self._extractor.patch_size
        corner = left * width // self.store.grid, top * height // self.store.grid
        return Item(SlidePatch(self._sheet.scan, *corner, size), recolour=self._recolour)

    def unfamiliarity(self, known: Familiarity | None, rows: Ints, columns: Ints) -> Floats:
        """Of patches that are ready. The last measure's scores are remembered."""
        if known is None:
            return np.zeros(len(rows), np.float32)
        measure, scores = self._scored
        if measure is not known:
            self._scored = known, (scores := np.full(self.wanted.shape, np.nan, np.float32))
        missing = np.flatnonzero(np.isnan(scores[rows, columns]))
        for start in range(0, len(missing), _FEATURES_AT_ONCE):
            some = tuple(
                part[missing[start : start + _FEATURES_AT_ONCE]] for part in (rows, columns)
            )
            scores[some] = known.scores(self.store.features(*some)).clip(max=MOST_UNFAMILIAR)
        return np.asarray(scores[rows, columns])
