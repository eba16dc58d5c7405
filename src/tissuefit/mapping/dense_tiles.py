"""Encoding a slide's tiles for the dense head, and then decoding them in blocks."""

import math
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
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
    OUTPUTS_PER_TOKEN,
    PIXELS_PER_TOKEN,
    REACH,
    TILE,
    TOKEN,
    TOKENS_PER_TILE,
    shrink,
)
from tissuefit.mapping.grid import STRIP_WINDOWS, runs_of
from tissuefit.model.dense_head import DenseHead
from tissuefit.runtime.program import CompiledDecoder
from tissuefit.slides.view import View

#: How many tiles of context the decoder needs on each side of a block.
HALO_TILES = math.ceil(REACH / TOKENS_PER_TILE)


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


class EncodedTile(NamedTuple):
    """A tile's tokens after the decoder's projection, its shrunken pixels, and its mean token."""

    projected: Floats
    pixels: Pixels
    mean_token: Floats


class Replay(NamedTuple):
    """How to map tiles that were encoded earlier, without the encoder.

    Attributes:
        tiles: Yields the wanted tiles, row by row.
        decoder: Stands in for the head's own, which is slow to compile.
        on_block: Is shown each block as it is decoded.
    """

    tiles: Callable[[Bools], Generator[EncodedTile]]
    decoder: CompiledDecoder
    on_block: Callable[[DecodedBlock], None]


class TileGrid:
    """Decodes the wanted tiles of a view whose sides are whole numbers of tokens.

    The last tile of a row or column is moved back until it lies on the slide, so the encoder never
    sees padding. That tile contributes only the tokens that its neighbour does not cover.

    Attributes:
        ood_scores: Each tile's out-of-distribution score. By the time that a block is yielded, the
            scores of its tiles and of the context around them are filled in.
    """

    def __init__(
        self, head: DenseHead, view: View, wanted: Bools, replay: Replay | None = None
    ) -> None:
        self._head, self._view, self._wanted, self._replay = head, view, wanted, replay
        self._width, self._height = (side // TOKEN for side in view.size)
        self.ood_scores = np.zeros(wanted.shape, np.float32)

    def bands(self) -> Generator[Iterator[DecodedBlock]]:
        """Yield the blocks of each band of ``BLOCK_TILES`` rows of tiles.

        Only the tiles near the current band are kept in memory.
        """
        if not self._wanted.any():
            return
        held: dict[tuple[int, int], EncodedTile] = {}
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

    def _encode_rows(self) -> Generator[dict[tuple[int, int], EncodedTile]]:
        source = self._replay.tiles if self._replay else self._encode
        with (
            closing(source(self._wanted)) as tiles,
            progress(f"Mapping {self._view.slide.source.name}", int(self._wanted.sum())) as advance,
        ):
            for row, wanted in enumerate(self._wanted):
                columns = np.flatnonzero(wanted).tolist()
                done = list(islice(tiles, len(columns)))
                if done and (detector := self._head.ood_detector):
                    means = np.array([tile.mean_token for tile in done])
                    self.ood_scores[row, columns] = detector.scores(means)
                advance(len(done))
                yield {(row, column): tile for column, tile in zip(columns, done, strict=True)}

    def _encode(self, wanted: Bools) -> Generator[EncodedTile]:
        head, waiting = self._head, deque[Pixels]()
        weights, bias = head.arrays["project.weight"].T.copy(), head.arrays["project.bias"]

        def for_encoder() -> Iterator[Pixels]:
            for tile, shrunk in tiles:
                waiting.append(shrunk)
                yield tile

        with closing(read_tiles(self._view, wanted)) as tiles:
            for encoded in head.encoder().run(for_encoder(), weights):
                yield EncodedTile(encoded.scores + bias, waiting.popleft(), encoded.features)

    def _decode(
        self, held: dict[tuple[int, int], EncodedTile], top: int, left: int
    ) -> DecodedBlock:
        near = range(-HALO_TILES, BLOCK_TILES + HALO_TILES)
        positions = [
            at for at in product((top + n for n in near), (left + n for n in near)) if at in held
        ]
        rows, columns = zip(*positions, strict=True)
        down = _Span.of(top, rows, self._height, self._head.reach)
        across = _Span.of(left, columns, self._width, self._head.reach)
        projected, pixels, present = self._head.blank_block(len(down.given), len(across.given))
        for row, column in positions:
            tile = held[row, column]
            source, target = zip(down.of_tile(row), across.of_tile(column), strict=True)
            projected[0][target], present[0, 0][target] = tile.projected[source], 1
            pixels[0][_in_pixels(target)] = tile.pixels[_in_pixels(source)]
        decoder = self._replay.decoder if self._replay else self._head.decoder
        decoded = decoder(projected, pixels, present)[0]
        shape = (OUTPUTS_PER_TOKEN * len(span.block) for span in (down, across))
        outputs = np.full((len(decoded), *shape), 1 / (len(decoded) - 1), np.float32)
        source, target = zip(down.of_outputs(), across.of_outputs(), strict=True)
        outputs[:, *target] = decoded[:, *source]
        block = DecodedBlock(top, left, outputs[:-1], outputs[-1])
        if self._replay:
            self._replay.on_block(block)
        return block


def read_tiles(view: View, wanted: Bools) -> Generator[tuple[Pixels, Pixels]]:
    """The wanted tiles, row by row, each at the encoder's and the decoder's resolution."""
    width, height = (side // TOKEN for side in view.size)

    def read_strip(run: tuple[int, int, int]) -> list[tuple[Pixels, Pixels]]:
        row, first, count = run
        lefts = [TOKEN * first_token(column, width) for column in range(first, first + count)]
        size = lefts[-1] - lefts[0] + TILE, TILE
        strip = view.read_on_glass(lefts[0], TOKEN * first_token(row, height), size)
        tiles = [strip[:, left - lefts[0] :][:, :TILE] for left in lefts]
        return [(tile, shrink(tile)) for tile in tiles]

    with closing(prefetch(read_strip, runs_of(wanted, STRIP_WINDOWS))) as strips:
        for strip in strips:
            yield from strip


def first_token(index: int, tokens: int) -> int:
    """The index of a tile's first token, along a side of the slide that has this many tokens."""
    return max(min(index * TOKENS_PER_TILE, tokens - TOKENS_PER_TILE), 0)


class _Span(NamedTuple):
    """Where a block lies along one side of a slide, counted in tokens.

    Attributes:
        block: The tokens whose outputs are wanted.
        given: The tokens that the decoder is given. They stop where the encoded tiles do, so a
            small image or the rim of a section costs no more than its area.
        side: The number of tokens along this side of the slide.
    """

    block: range
    given: range
    side: int

    @classmethod
    def of(cls, first_tile: int, encoded_tiles: Sequence[int], side: int, reach: int) -> _Span:
        start, stop = first_tile * TOKENS_PER_TILE, (first_tile + BLOCK_TILES) * TOKENS_PER_TILE
        given = range(
            max(start - reach, min(encoded_tiles) * TOKENS_PER_TILE),
            min(stop + reach, (max(encoded_tiles) + 1) * TOKENS_PER_TILE, side),
        )
        return cls(range(start, min(stop, side)), given, side)

    def of_tile(self, index: int) -> tuple[slice, slice]:
        """The tokens that a tile gives: where they lie in the tile, and among those given."""
        own = _shared(range(index * TOKENS_PER_TILE, (index + 1) * TOKENS_PER_TILE), self.given)
        return _within(own, first_token(index, self.side)), _within(own, self.given.start)

    def of_outputs(self) -> tuple[slice, slice]:
        """The outputs that are kept: where they lie among the decoder's, and in the block."""
        kept = _shared(self.block, self.given)
        return (
            _within(kept, self.given.start, OUTPUTS_PER_TOKEN),
            _within(kept, self.block.start, OUTPUTS_PER_TOKEN),
        )


def _shared(first: range, second: range) -> range:
    start = max(first.start, second.start)
    return range(start, max(min(first.stop, second.stop), start))


def _within(tokens: range, origin: int, scale: int = 1) -> slice:
    return slice((tokens.start - origin) * scale, (tokens.stop - origin) * scale)


def _in_pixels(window: tuple[slice, ...]) -> tuple[slice, ...]:
    return tuple(slice(s.start * PIXELS_PER_TOKEN, s.stop * PIXELS_PER_TOKEN) for s in window)


def _block_starts(columns: list[int]) -> list[int]:
    """The first columns of the fewest blocks that cover these ascending columns."""
    starts: list[int] = []
    for column in columns:
        if not starts or column >= starts[-1] + BLOCK_TILES:
            starts.append(column)
    return starts
