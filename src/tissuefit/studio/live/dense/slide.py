"""A slide's tiles as a dense head takes them: tokens, with shrunken pixels as the extra array."""

from collections.abc import Generator, Iterator, Sequence

import numpy as np
import torch

from tissuefit.common.types import Bools, Floats, Pixels
from tissuefit.features.encoder import EncoderExtractor
from tissuefit.features.tiles import PIXELS_PER_TOKEN, TILE, TOKEN, TOKENS_PER_TILE
from tissuefit.mapping.dense_mapper import DenseLayout
from tissuefit.mapping.dense_tiles import HALO_TILES, EncodedTile, first_token, read_tiles
from tissuefit.model.colour_policy import ColourPolicy
from tissuefit.model.dense_head import DenseHead
from tissuefit.slides.survey import Survey
from tissuefit.slides.view import View
from tissuefit.studio.live.encoded_slide import EncodedSlide, TileLayout
from tissuefit.studio.live.tile_store import TOKEN_STEP, TileStore
from tissuefit.studio.slide_state import SlideState

_TILES_AT_ONCE = 16


class DenseSlide(EncodedSlide):
    window, reach = 1, HALO_TILES

    def __init__(
        self, slide: SlideState, encoder: EncoderExtractor, downsample: float, colours: ColourPolicy
    ) -> None:
        self._encoder, self._downsample = encoder, downsample
        super().__init__(slide, (round(TILE * downsample),) * 2, colours)
        side = TOKENS_PER_TILE * PIXELS_PER_TOKEN
        self.store = TileStore(
            (self._identity, encoder.identity, downsample),
            self.layout.tiles,
            (TOKENS_PER_TILE, TOKENS_PER_TILE, encoder.runner.width),
            ("u1", (side, side, 3)),
        )

    def replay(self, head: DenseHead, wanted: Bools) -> Generator[EncodedTile]:
        """The wanted tiles as the encoder would give them to this head."""
        index, records = self.store.read()
        weights = torch.from_numpy(head.arrays["project.weight"].T * TOKEN_STEP)
        bias = head.arrays["project.bias"]
        numbers = index[wanted]
        for start in range(0, len(numbers), _TILES_AT_ONCE):
            batch = records[numbers[start : start + _TILES_AT_ONCE]]
            tokens = torch.from_numpy(batch["tokens"]).float()
            projected, means = (tokens @ weights).numpy(), tokens.mean((1, 2)).numpy() * TOKEN_STEP
            yield from map(EncodedTile, projected + bias, batch["extra"], means, strict=True)

    def _lay_out(self, view: View, survey: Survey) -> TileLayout:
        dense = DenseLayout.of(view, self._downsample)
        tokens = np.array(dense.view.size[::-1]) // TOKEN
        down, across = (
            np.array([first_token(tile, count) for tile in range(-(-count // TOKENS_PER_TILE))])
            for count in tokens.tolist()
        )
        rows, columns = (
            np.arange(side) // (dense.per_token * TOKENS_PER_TILE) for side in dense.mask_shape
        )
        token_size = view.slide.size[::-1] / tokens
        return TileLayout(TOKENS_PER_TILE, (down, across), token_size, (rows, columns))

    def _read(self, tiles: Bools) -> Generator[tuple[Pixels, Pixels]]:
        return read_tiles(DenseLayout.of(self.view(), self._downsample).view, tiles)

    def _encode(self, pixels: Sequence[tuple[Pixels, Pixels]]) -> Iterator[tuple[Floats, Pixels]]:
        tokens = self._encoder.runner.feature_maps(whole for whole, _ in pixels)
        return zip(tokens, (shrunk for _, shrunk in pixels), strict=True)
