"""Encoding a slide's tiles for the dense head, and then decoding them in blocks."""

import math
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing
from functools import partial
from itertools import islice, product
from typing import NamedTuple

import numpy as np

from tissuefit.common.progress import progress
from tissuefit.common.threads import prefetch
from tissuefit.common.types import Bools, Floats, Pixels
from tissuefit.features.tiles import (
    BLOCK_TILES,
    BLOCK_TOKENS,
    OUTPUTS_PER_TOKEN,
    PIXELS_PER_TOKEN,
    REACH,
    TILE,
    TOKEN,
    TOKENS_PER_TILE,
    shrink,
)
from tissuefit.mapping.grid import runs_of
from tissuefit.model.dense_head import DenseHead
from tissuefit.slides.view import View

#: How many tiles of context the decoder needs on each side of a block.
HALO_TILES = math.ceil(REACH / TOKENS_PER_TILE)
_STRIP_TILES = 8


class DecodedBlock(NamedTuple):
    """The decoder's output for a square of tiles, cropped to the slide.

    Attributes:
        row: The row of the block's top-left tile. ``column`` is that tile's column.
        probabilities: Each class's probability (C, H, W).
        empty_logit: The logit of empty space (H, W).
    """

    row: int
    column: int
    probabilities: Floats
    empty_logit: Floats


class _Tile(NamedTuple):
    projected: Floats
    pixels: Pixels


class TileGrid:
    """Decodes the wanted tiles of a view whose sides are whole numbers of tokens.

    The last tile of a row or column is moved back until it lies on the slide, so the encoder never
    sees padding. That tile contributes only the tokens that its neighbour does not cover.

    Attributes:
        ood_scores: Each tile's out-of-distribution score. By the time that a block is yielded, the
            scores of its tiles and of the context around them are filled in.
    """

    def __init__(self, head: DenseHead, view: View, wanted: Bools) -> None:
        self._head, self._view, self._wanted = head, view, wanted
        self._width, self._height = (side // TOKEN for side in view.size)
        self.ood_scores = np.zeros(wanted.shape, np.float32)

    def bands(self) -> Generator[Iterator[DecodedBlock]]:
        """Yield the blocks of each band of ``BLOCK_TILES`` rows of tiles.

        Only the tiles near the current band are kept in memory.
        """
        if not self._wanted.any():
            return
        held: dict[tuple[int, int], _Tile] = {}
        rows_encoded = 0
        with closing(self._encode_rows()) as rows:
            for top in range(0, len(self._wanted), BLOCK_TILES):
                held = {
                    position: tile
                    for position, tile in held.items()
                    if position[0] >= top - HALO_TILES
                }
                for row in islice(rows, top + BLOCK_TILES + HALO_TILES - rows_encoded):
                    held |= row
                    rows_encoded += 1
                columns = np.flatnonzero(self._wanted[top : top + BLOCK_TILES].any(0))
                yield map(partial(self._decode, held, top), _block_starts(columns.tolist()))

    def _encode_rows(self) -> Generator[dict[tuple[int, int], _Tile]]:
        head, waiting = self._head, deque[Pixels]()
        weights, bias = head.arrays["project.weight"].T.copy(), head.arrays["project.bias"]

        def tiles() -> Iterator[Pixels]:
            for strip in strips:
                for tile, shrunk in strip:
                    waiting.append(shrunk)
                    yield tile

        runs = runs_of(self._wanted, _STRIP_TILES)
        with (
            closing(prefetch(lambda run: self._read_strip(*run), runs)) as strips,
            progress(f"Mapping {self._view.slide.source.name}", int(self._wanted.sum())) as advance,
        ):
            results = head.encoder().run(tiles(), weights)
            for row, wanted in enumerate(self._wanted):
                columns = np.flatnonzero(wanted).tolist()
                done = list(islice(results, len(columns)))
                if done and head.ood_detector:
                    means = np.array([tile.features for tile in done])
                    self.ood_scores[row, columns] = head.ood_detector.scores(means)
                advance(len(done))
                yield {
                    (row, column): _Tile(tile.scores + bias, waiting.popleft())
                    for column, tile in zip(columns, done, strict=True)
                }

    def _read_strip(self, row: int, first: int, count: int) -> list[tuple[Pixels, Pixels]]:
        """Read a run of neighbouring tiles, each at the encoder's and the decoder's resolution."""
        lefts = [TOKEN * _start(column, self._width) for column in range(first, first + count)]
        size = lefts[-1] - lefts[0] + TILE, TILE
        strip = self._view.read_on_glass(lefts[0], TOKEN * _start(row, self._height), size)
        tiles = [strip[:, left - lefts[0] :][:, :TILE] for left in lefts]
        return [(tile, shrink(tile)) for tile in tiles]

    def _decode(self, held: dict[tuple[int, int], _Tile], top: int, left: int) -> DecodedBlock:
        projected, pixels, present = self._head.blank_block()
        near = range(-HALO_TILES, BLOCK_TILES + HALO_TILES)
        for row, column in product((top + n for n in near), (left + n for n in near)):
            if tile := held.get((row, column)):
                source, target = zip(
                    _overlap(row, top, self._height),
                    _overlap(column, left, self._width),
                    strict=True,
                )
                projected[0][target], present[0, 0][target] = tile.projected[source], 1
                pixels[0][_in_pixels(target)] = tile.pixels[_in_pixels(source)]
        height, width = (
            OUTPUTS_PER_TOKEN * min(BLOCK_TILES * TOKENS_PER_TILE, side - TOKENS_PER_TILE * start)
            for side, start in ((self._height, top), (self._width, left))
        )
        margin = OUTPUTS_PER_TOKEN * REACH
        outputs = self._head.decoder(projected, pixels, present)[0, :, margin:, margin:]
        return DecodedBlock(top, left, outputs[:-1, :height, :width], outputs[-1, :height, :width])


def _start(index: int, tokens: int) -> int:
    """The index of a tile's first token, along a side of the slide that has this many tokens."""
    return max(min(index * TOKENS_PER_TILE, tokens - TOKENS_PER_TILE), 0)


def _overlap(index: int, first_of_block: int, tokens: int) -> tuple[slice, slice]:
    """The tokens that a tile gives to a block: where they lie in the tile, and in the block."""
    origin, tile_start = first_of_block * TOKENS_PER_TILE - REACH, _start(index, tokens)
    begin = max(index * TOKENS_PER_TILE, origin)
    end = max(min((index + 1) * TOKENS_PER_TILE, tokens, origin + BLOCK_TOKENS), begin)
    return slice(begin - tile_start, end - tile_start), slice(begin - origin, end - origin)


def _in_pixels(window: tuple[slice, ...]) -> tuple[slice, ...]:
    return tuple(slice(s.start * PIXELS_PER_TOKEN, s.stop * PIXELS_PER_TOKEN) for s in window)


def _block_starts(columns: list[int]) -> list[int]:
    """The first columns of the fewest blocks that cover these ascending columns."""
    starts: list[int] = []
    for column in columns:
        if not starts or column >= starts[-1] + BLOCK_TILES:
            starts.append(column)
    return starts
