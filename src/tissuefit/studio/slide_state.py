"""One slide in the studio: its pixels for the viewer, and what has been encoded of it."""

import threading
from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np

from tissuefit.common.types import Bools, Floats, Ints, Pixels, Size
from tissuefit.data.example import Scan, SlidePatch
from tissuefit.data.patches import ImageRequest
from tissuefit.features.extractor import Extractor
from tissuefit.heads.ood import OODDetector
from tissuefit.mapping.grid import lay_windows
from tissuefit.mapping.mapper import survey_and_normalise
from tissuefit.mapping.stitching import MAX_OOD_SCORE, read_windows
from tissuefit.model.colour_policy import ColourPolicy
from tissuefit.slides.identity import last_modified
from tissuefit.slides.pixels import resample
from tissuefit.slides.readers import open_slide
from tissuefit.slides.slide import Box, Slide
from tissuefit.slides.view import View, overview
from tissuefit.studio.projection import RandomProjection
from tissuefit.studio.projection_store import ProjectionStore

VIEWER_TILE = 512
#: A viewer tile is read from a pyramid level that is at most this many times finer than the tile.
#: If the slide has no such level, the tile is cut from an overview.
_FINEST_SOURCE = 8
_MAX_OVERVIEW = 8192
_FEATURES_AT_ONCE = 512

#: Only a few slides are held open, as each has a cache of its own tiles.
_slide_at = lru_cache(4)(lambda path, fingerprint: open_slide(path))


@dataclass(eq=False)
class SlideState:
    """An open slide, with any error that reading it gave.

    Attributes:
        size: The slide's width and height. Like all boxes and shapes, it is in full-resolution
            pixels.
        group: Its patient, or else its name.
    """

    name: str
    scan: Scan
    size: Size
    group: str
    encoded_slide: EncodedSlide | None = None
    error: str | None = None
    _reading: threading.Lock = field(default_factory=threading.Lock)

    @property
    def path(self) -> Path:
        assert isinstance(self.scan.source, Path)
        return self.scan.source

    @property
    def slide(self) -> Slide:
        found: Slide = _slide_at(self.path, self.scan.fingerprint)
        return found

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


class EncodedSlide:
    """Where a slide's tissue is, and what has been encoded of it."""

    def __init__(
        self,
        slide_state: SlideState,
        extractor: Extractor,
        projection: RandomProjection,
        colours: ColourPolicy,
    ) -> None:
        view, patch = slide_state.view(), extractor.patch_size
        self.tissue = survey_and_normalise(view, patch, colours).tissue
        self._x, self._y, self.wanted = lay_windows(view.size, patch, None, self.tissue)
        #: A patch's width and height in the slide's pixels.
        self.patch: Floats = np.multiply(patch, view.pixel_size)
        self._slide_state, self._extractor, self._projection = slide_state, extractor, projection
        self._recolour = view.recolour
        identity = (
            slide_state.scan[1:],
            last_modified(slide_state.path),
            extractor.identity,
            colours,
        )
        self.store = ProjectionStore(identity, self.wanted, extractor.runner.grid, projection)
        self._scored: tuple[OODDetector | None, Floats] = None, np.zeros(0)

    @property
    def waiting(self) -> Bools:
        return self.wanted & ~self.store.ready

    def patches_in(self, box: Box, border: int = 0) -> tuple[slice, slice]:
        """The rows and columns of the patches that a box touches."""
        first = (np.floor(box[:2] / self.patch) - border).clip(0, self.wanted.shape[::-1])
        stop = (np.ceil(box[2:] / self.patch) + border).clip(first, self.wanted.shape[::-1])
        return slice(int(first[1]), int(stop[1])), slice(int(first[0]), int(stop[0]))

    def encode(self, patches: Bools) -> None:
        view = self._slide_state.view()
        view.recolour = self._recolour
        with closing(read_windows(view, self._x, self._y, patches)) as pixels:
            encoded = self._extractor.runner.run(pixels, self._projection.weights)
            self.store.add(zip(*np.nonzero(patches), strict=True), encoded)

    def request(self, top: int, left: int) -> ImageRequest:
        """How to read the window that starts at this grid position."""
        width, height = size = self._extractor.patch_size
        corner = left * width // self.store.grid, top * height // self.store.grid
        return ImageRequest(
            SlidePatch(self._slide_state.scan, *corner, size), recolour=self._recolour
        )

    def ood_scores(self, detector: OODDetector | None, rows: Ints, columns: Ints) -> Floats:
        """The out-of-distribution scores of encoded patches, cached for the latest detector."""
        if detector is None:
            return np.zeros(len(rows), np.float32)
        last_detector, scores = self._scored
        if last_detector is not detector:
            self._scored = detector, (scores := np.full(self.wanted.shape, np.nan, np.float32))
        missing = np.flatnonzero(np.isnan(scores[rows, columns]))
        for start in range(0, len(missing), _FEATURES_AT_ONCE):
            batch = tuple(
                part[missing[start : start + _FEATURES_AT_ONCE]] for part in (rows, columns)
            )
            scores[batch] = detector.scores(self.store.features(*batch)).clip(max=MAX_OOD_SCORE)
        return np.asarray(scores[rows, columns])
