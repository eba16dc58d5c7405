"""A slide as a grid of tiles: where its tissue is, and the tokens of the tiles read so far."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple

import cv2
import numpy as np

from tissuefit.common.progress import progress
from tissuefit.common.types import Bools, Floats, Ints, Size
from tissuefit.heads.linear import LinearHead
from tissuefit.mapping.grid import STRIP_WINDOWS, runs_of
from tissuefit.mapping.mapper import survey_and_normalise
from tissuefit.mapping.roi import resize_mask
from tissuefit.model.colour_policy import ColourPolicy
from tissuefit.slides.identity import last_modified
from tissuefit.slides.slide import Box
from tissuefit.slides.survey import Survey
from tissuefit.slides.view import View
from tissuefit.studio.live.tile_store import TOKEN_STEP, TileStore
from tissuefit.studio.slide_state import SlideState

#: A slide is judged by this many sample blocks of 2 x 2 tiles, unless it is in view.
_SAMPLE_BLOCKS = 32
#: How many tiles are encoded, and how many tokens are scored, at a time.
_BATCH, _TOKENS_AT_ONCE = 200, 256


class TileLayout(NamedTuple):
    """How tiles, tokens and mask pixels lie on a slide. Pairs are in the order rows, columns.

    Attributes:
        grid: The number of tokens along a tile's side.
        first_tokens: The index of each tile's first token.
        token_size: A token's height and width, in the slide's pixels.
        tiles_of_pixels: The tile that each row and each column of the mask lies in.
    """

    grid: int
    first_tokens: tuple[Ints, Ints]
    token_size: Floats
    tiles_of_pixels: tuple[Ints, Ints]

    @property
    def tiles(self) -> tuple[int, int]:
        return len(self.first_tokens[0]), len(self.first_tokens[1])

    @property
    def mask_shape(self) -> tuple[int, int]:
        return len(self.tiles_of_pixels[0]), len(self.tiles_of_pixels[1])

    @property
    def tile_size(self) -> Floats:
        return self.token_size * self.grid

    def in_mask(self, tiles: Bools) -> Bools:
        """Which pixels of the mask lie in these tiles."""
        return tiles.take(self.tiles_of_pixels[1], 1).take(self.tiles_of_pixels[0], 0)

    def tiles_in(self, box: Box) -> Bools:
        """Which tiles a box touches."""
        first, stop = (np.reshape(box, (2, 2))[:, ::-1] / self.tile_size).clip(0, self.tiles)
        touched = np.zeros(self.tiles, bool)
        (top, left), (bottom, right) = first.astype(int), np.ceil(stop).astype(int)
        touched[top:bottom, left:right] = True
        return touched


class SlideTissue(NamedTuple):
    """A survey's tissue mask, packed into bits, and the share of each tile that is tissue."""

    packed: Any
    width: int
    cover: Floats

    @property
    def wanted(self) -> Bools:
        return self.cover > 0

    def mask(self, shape: tuple[int, ...] | None = None) -> Bools:
        """The mask in this shape, or else in that of the survey."""
        surveyed = np.unpackbits(self.packed, 1, self.width).view(bool)
        return resize_mask(surveyed, shape) if shape else surveyed


class EncodedSlide(ABC):
    """The base of the two ways to encode a slide: for a dense head, and for a patch classifier.

    Attributes:
        window: How many tokens along a side are averaged to classify a point.
        reach: No point of a map depends on tiles that are further away than this.
        tissue: The tissue that the latest model maps.
    """

    window: int
    reach: int
    store: TileStore

    def __init__(self, slide: SlideState, footprint: Size, colours: ColourPolicy) -> None:
        self.slide, self._footprint, self._colours = slide, footprint, colours
        view = slide.view()
        survey = survey_and_normalise(view, footprint, colours)
        self.recolour, self.detail = view.recolour, survey.detail
        self.layout = self._lay_out(view, survey)
        self.tissue = self._tissue_of(survey)
        self._surveys, self._encoding = {False: self.tissue}, threading.Lock()
        self._identity = slide.scan[1:], last_modified(slide.path), colours

    @abstractmethod
    def _lay_out(self, view: View, survey: Survey) -> TileLayout: ...

    @abstractmethod
    def _read(self, tiles: Bools) -> Generator[Any]:
        """The pixels of each of these tiles, row by row."""

    @abstractmethod
    def _encode(self, pixels: Sequence[Any]) -> Iterator[tuple[Floats, Any]]:
        """The tokens and the extra array of each tile."""

    def view(self) -> View:
        view = self.slide.view()
        view.recolour = self.recolour
        return view

    def find_tissue(self, *, lumens: bool) -> None:
        """Set ``tissue``. With ``lumens``, it includes the wide spaces in and beside it."""
        if lumens not in self._surveys:
            view = self.slide.view()
            survey = survey_and_normalise(view, self._footprint, self._colours, lumens=lumens)
            self._surveys[lumens] = self._tissue_of(survey)
        self.tissue = self._surveys[lumens]

    def encode(self, tiles: Bools) -> None:
        """Encode those of these tiles that are not in the store yet."""
        missing = np.argwhere(tiles & ~self.store.ready)
        with progress(f"Reading {self.slide.name}", len(missing)) as advance:
            for start in range(0, len(missing), _BATCH):
                with self._encoding, self.slide.noting_failure():
                    batch = self.chosen(missing[start : start + _BATCH]) & ~self.store.ready
                    strips = self.strips_through(batch)
                    with closing(self._read(strips)) as read:
                        pixels = list(compress(read, batch[strips]))
                    encoded = zip(np.argwhere(batch), self._encode(pixels), strict=True)
                    self.store.add((at, *arrays) for at, arrays in encoded)
                advance(_BATCH)

    def chosen(self, places: Ints) -> Bools:
        """A mask of the tiles at these rows and columns (..., 2)."""
        tiles = np.zeros(self.layout.tiles, bool)
        tiles[*places.reshape(-1, 2).T] = True
        return tiles

    @cached_property
    def sample_blocks(self) -> Ints:
        """A random sample of the tissue, as the rows and columns of tiles (blocks, 2, 2, 2)."""
        cover = self._surveys[False].cover
        last = np.subtract(cover.shape, 1)
        corners = np.argwhere(np.ones_like(cover[::2, ::2])) * 2
        tiles = (corners[:, None, None] + np.indices((2, 2)).transpose(1, 2, 0)).clip(max=last)
        tissue = cover[tiles[..., 0], tiles[..., 1]].mean((1, 2))
        order = np.random.default_rng(0).permutation(np.flatnonzero(tissue))
        return np.asarray(
            tiles[order[np.argsort(tissue[order] < 0.5, kind="stable")][:_SAMPLE_BLOCKS]]
        )

    def tiles_under(self, points: Ints) -> Bools:
        """The tiles that are needed to classify these tokens (n, 2)."""
        return self.chosen(np.stack(self._locate(*self._windows(points))[:2], -1))

    def features(self, points: Ints) -> tuple[Floats, Bools]:
        """The mean token around each of these tokens (n, 2) that has been read, and which have."""
        index, records = self.store.read()
        rows, columns, down, across = self._locate(*self._windows(points))
        is_read = (index[rows, columns] >= 0).all((1, 2))
        tokens = records["tokens"][index[rows, columns][is_read], down[is_read], across[is_read]]
        sums = tokens[:, 0, 0] if self.window == 1 else tokens.sum((1, 2), np.float32)
        return np.multiply(sums, TOKEN_STEP / self.window**2, dtype=np.float32), is_read

    def scores(self, rows: Ints, columns: Ints, layer: LinearHead) -> Floats:
        """A layer's scores (rows, columns, C) at evenly spaced tokens. They are 0 where unread."""
        index, records = self.store.read()
        *tiles, down, across = self._locate(rows[:, None], columns[None])
        is_read = (numbers := index[*tiles]) >= 0
        places, weights = [part[is_read] for part in (numbers, down, across)], layer.weights
        found = np.empty((len(places[0]), weights.shape[1]), np.float32)
        for start in range(0, len(found), _TOKENS_AT_ONCE):
            part = slice(start, start + _TOKENS_AT_ONCE)
            tokens = records["tokens"][*(axis[part] for axis in places)]
            np.matmul(tokens.astype(np.float32), weights, out=found[part])
        scores = np.zeros((*is_read.shape, weights.shape[1]), np.float32)
        scores[is_read] = found * TOKEN_STEP + layer.bias
        step = int(np.diff(rows, append=rows[-1] + 1)[0])
        return averaged(scores, is_read, self.window // step)

    def strips_through(self, tiles: Bools) -> Bools:
        """Widen some tiles to the strips that ``map`` reads, so that they are resampled alike."""
        strips, rows = np.zeros_like(tiles), np.flatnonzero(tiles.any(1))
        for row, first, count in runs_of((self.tissue.wanted | tiles)[rows], STRIP_WINDOWS):
            strip = np.s_[rows[row], first : first + count]
            strips[strip] = tiles[strip].any()
        return strips

    def _windows(self, points: Ints) -> tuple[Ints, Ints]:
        offsets = np.arange(self.window) - self.window // 2
        return points[:, 0, None, None] + offsets[:, None], points[:, 1, None, None] + offsets

    def _locate(self, rows: Ints, columns: Ints) -> tuple[Ints, ...]:
        """The row and column of each token's tile, and then its row and column in that tile."""
        grid, tiles, within = self.layout.grid, [], []
        for tokens, firsts in zip((rows, columns), self.layout.first_tokens, strict=True):
            tiles.append((tokens // grid).clip(0, len(firsts) - 1))
            within.append((tokens - firsts[tiles[-1]]).clip(0, grid - 1))
        return tuple(np.broadcast_arrays(*tiles, *within))

    def _tissue_of(self, survey: Survey) -> SlideTissue:
        mask, layout = resize_mask(survey.tissue, self.layout.mask_shape), self.layout
        cover: Any = mask
        for axis, tiles in enumerate(layout.tiles_of_pixels):
            used, starts, counts = np.unique(tiles, return_index=True, return_counts=True)
            means = np.add.reduceat(cover, starts, axis, np.float32).swapaxes(0, axis)
            cover = np.zeros((layout.tiles[axis], means.shape[1]), np.float32)
            cover[used] = means / counts[:, None]
            cover = cover.swapaxes(0, axis)
        return SlideTissue(np.packbits(survey.tissue, 1), survey.tissue.shape[1], cover)


def averaged(scores: Floats, is_read: Bools, window: int) -> Floats:
    """Average scores (rows, columns, C) over a square of the tokens that have been read."""
    if window <= 1:
        return scores
    counts = cv2.blur(is_read.astype(np.float32), (window, window)).clip(1e-6)
    planes = np.ascontiguousarray(np.moveaxis(scores, -1, 0))
    return np.dstack([cv2.blur(plane, (window, window)) / counts for plane in planes])


def around(tiles: Bools, reach: int) -> Bools:
    """The tiles that lie within this many tiles of any of these."""
    square = np.ones((2 * reach + 1, 2 * reach + 1), np.uint8)
    return np.asarray(cv2.dilate(tiles.view(np.uint8), square) > 0)
