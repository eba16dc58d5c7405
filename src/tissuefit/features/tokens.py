"""Encoded crops for training a decoder: an encoder's tokens, with the pixels and their labels."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from tissuefit.common.progress import progress
from tissuefit.common.types import Floats, Ints, Pixels
from tissuefit.data.crops import Crop
from tissuefit.data.training_regions import CROP_SIDE
from tissuefit.features.tiles import PIXELS_PER_TOKEN, TILE, TOKEN, TOKENS_PER_TILE, shrink
from tissuefit.runtime.program import Runner

_TILES_A_SIDE = CROP_SIDE // TILE


class EncodedCrops(NamedTuple):
    """The tokens, pixels and labels of some crops.

    Attributes:
        tokens: Float16 (crops, H, W, D).
        pixels: (crops, 8H, 8W, 3).
        labels: (crops, 8H, 8W), with ``UNLABELLED`` where a pixel has no class.
    """

    tokens: Floats
    pixels: Pixels
    labels: Pixels

    def tile_means(self, rows: Ints) -> Floats:
        """The mean token (rows, tiles, D) of each tile of these crops."""
        shape = _TILES_A_SIDE, TOKENS_PER_TILE, _TILES_A_SIDE, TOKENS_PER_TILE, -1
        means = [self.tokens[row].astype(np.float32).reshape(shape).mean((1, 3)) for row in rows]
        return np.reshape(means, (len(rows), _TILES_A_SIDE**2, -1))


def encode_crops(runner: Runner, crops: Iterable[Crop], count: int) -> EncodedCrops:
    """Encode ``count`` crops, each as the tiles that a map would cut it into."""
    side = CROP_SIDE // TOKEN
    encoded = EncodedCrops(
        np.empty((count, side, side, runner.width), np.float16),
        np.empty((count, side * PIXELS_PER_TOKEN, side * PIXELS_PER_TOKEN, 3), np.uint8),
        np.empty((count, side * PIXELS_PER_TOKEN, side * PIXELS_PER_TOKEN), np.uint8),
    )
    positions = list(np.ndindex(_TILES_A_SIDE, _TILES_A_SIDE))

    def tiles() -> Iterator[Pixels]:
        step = TOKEN // PIXELS_PER_TOKEN
        for row, (pixels, labels) in enumerate(crops):
            encoded.pixels[row], encoded.labels[row] = shrink(pixels), labels[::step, ::step]
            yield from (pixels[y * TILE :, x * TILE :][:TILE, :TILE] for y, x in positions)

    feature_maps = runner.feature_maps(tiles())
    with progress("Encoding the labelled tissue", count) as advance:
        for tokens in encoded.tokens:
            for (y, x), tile in zip(positions, islice(feature_maps, len(positions)), strict=True):
                corner = tokens[y * TOKENS_PER_TILE :, x * TOKENS_PER_TILE :]
                corner[:TOKENS_PER_TILE, :TOKENS_PER_TILE] = tile
            advance(1)
    next(feature_maps, None)  # Lets the runner finish, and give back its threads.
    return encoded
