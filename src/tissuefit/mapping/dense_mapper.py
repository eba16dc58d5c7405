"""Mapping a slide with a dense head."""

import math
from contextlib import closing
from typing import Any, NamedTuple

import cv2
import numpy as np

from tissuefit.common.arguments import argument
from tissuefit.common.errors import TissuefitError
from tissuefit.common.types import Bools, Floats, Ints, Pixels
from tissuefit.features.tiles import BLOCK_TILES, OUTPUTS_PER_TOKEN, TOKEN, TOKENS_PER_TILE
from tissuefit.heads.ood import confidence_factor
from tissuefit.mapping.damage import ReadableTissue
from tissuefit.mapping.dense_tiles import HALO_TILES, DecodedBlock, Replay, TileGrid
from tissuefit.mapping.options import MapOptions
from tissuefit.mapping.pixel_predictions import PixelPredictions, counted_guesses
from tissuefit.mapping.stitching import MAX_OOD_SCORE
from tissuefit.mapping.suggestions import suggest_regions
from tissuefit.mapping.weighted_areas import BlockShares
from tissuefit.model.dense_head import DenseHead
from tissuefit.slides.view import View

#: A mask that would be larger is drawn at half or a quarter of the decoder's resolution.
_MAX_MASK_PIXELS = 64_000_000
_MAX_TOKENS = 4 * _MAX_MASK_PIXELS
#: The kernel that smooths the tiles' out-of-distribution scores, along each axis.
_NEIGHBOURS = np.array([1, 2, 1], np.float32)


class _KeptProbabilities(NamedTuple):
    """The probabilities (pixels, C) of a block's tissue, and each pixel's position in its band."""

    positions: Ints
    values: Pixels


class DenseLayout(NamedTuple):
    """How a dense head sees a slide.

    Attributes:
        view: The slide at the head's scale. Its sides are whole numbers of tokens.
        per_token: The number of mask pixels along a token's side.
    """

    view: View
    per_token: int

    @classmethod
    def of(cls, view: View, downsample: float) -> DenseLayout:
        width, height = (max(round(side / downsample / TOKEN), 1) for side in view.size)
        if width * height > _MAX_TOKENS:
            raise TissuefitError(
                f"{view.slide.source}: would need a mask of {width * height:,} pixels, and the "
                f"limit is {_MAX_TOKENS:,}. Check {argument('mpp')}, or export the part that "
                "holds the tissue."
            )
        resolutions_that_fit = (n for n in (4, 2) if n * n * width * height <= _MAX_MASK_PIXELS)
        return cls(view.resized((width * TOKEN, height * TOKEN)), next(resolutions_that_fit, 1))

    @property
    def mask_shape(self) -> tuple[int, int]:
        width, height = (side // TOKEN * self.per_token for side in self.view.size)
        return height, width


class DenseMapper:
    """Maps the tissue of one slide with a dense head.

    Attributes:
        shape: The rows and columns of the mask, which spans the slide.
        smallest_structure: The width of the smallest resolved structure, in the model's pixels.
        windows_run: How many tiles went through the encoder.
    """

    def __init__(self, head: DenseHead, view: View, options: MapOptions) -> None:
        self._view, self._per_token = layout = DenseLayout.of(view, head.downsample)
        self._per_tile = self._per_token * TOKENS_PER_TILE
        self._head, self._options = head, options
        self._classes = len(head.spaces.labelled)
        self.shape = layout.mask_shape
        self.smallest_structure = TOKEN * head.downsample
        self.windows_run = 0

    @property
    def runtime(self) -> str:
        return self._head.encoder().name

    @property
    def tile_ood_scores(self) -> Floats:
        """Each tile's out-of-distribution score, once ``predict`` has run."""
        return self._grid.ood_scores

    def predict(self, tissue: ReadableTissue, replay: Replay | None = None) -> PixelPredictions:
        """Classify the tissue, whose mask has this mapper's ``shape``."""
        self._tissue = tissue
        self._cover = self._by_tile(tissue.mask.view(np.uint8) * np.uint8(255))
        self._guesses = np.zeros(self.shape, np.uint8)
        self._unfamiliar, self._empty = np.zeros(self.shape, bool), np.zeros(self.shape, bool)
        self._tile_probabilities = np.zeros((*self._cover.shape, self._classes), np.float32)
        self._tile_doubt = np.zeros(self._cover.shape, np.float32)
        self._tile_unfamiliar = np.zeros(self._cover.shape, np.float32)
        wanted = self._any_by_tile(tissue.mask)
        self._grid = TileGrid(self._head, self._view, wanted, replay)
        self.windows_run = int(wanted.sum())

        kept = [np.zeros((0, self._classes), np.uint8)]
        with closing(self._grid.bands()) as bands:
            for blocks in bands:
                if parts := [part for block in blocks if (part := self._map_block(block))]:
                    positions, values = map(np.concatenate, zip(*parts, strict=True))
                    kept.append(values[np.argsort(positions)])

        by_tile, keep_unfamiliar = self._tile_probabilities, self._options.keep_unfamiliar
        return PixelPredictions(
            self._guesses,
            self._unfamiliar,
            counted_guesses(self._guesses, self._unfamiliar, keep_unfamiliar=keep_unfamiliar),
            BlockShares(by_tile / by_tile.sum(-1, keepdims=True).clip(1e-9), self._per_tile),
            np.concatenate(kept) if self._options.probabilities else None,
            suggest_regions(by_tile, self._tile_unfamiliar, doubt=self._tile_doubt),
            self._empty,
        )

    def _map_block(self, block: DecodedBlock) -> _KeptProbabilities | None:
        """Fill in one block of the masks. Returns its probabilities if they are to be kept."""
        probabilities, empty_logit = block.probabilities, block.empty_logit
        if (scale := self._per_token / OUTPUTS_PER_TOKEN) < 1:
            probabilities = np.array([_resized(p, scale, cv2.INTER_AREA) for p in probabilities])
            empty_logit = _resized(empty_logit, scale, cv2.INTER_AREA)
        height, width = empty_logit.shape
        top, left = block.row * self._per_tile, block.column * self._per_tile
        window = np.s_[top : top + height, left : left + width]

        tissue, top_class = self._tissue.part(*window), probabilities.argmax(0).astype(np.uint8)
        self._empty[window] = tissue & self._head.spaces.is_empty(top_class, empty_logit)
        mapped = tissue & ~self._empty[window]
        self._guesses[window] = (top_class + 1) * mapped
        ood_scores = self._smoothed_ood_scores(block)[:height, :width]
        self._unfamiliar[window] = unfamiliar = mapped & (ood_scores > 1)

        counted = mapped if self._options.keep_unfamiliar else mapped & ~unfamiliar
        doubt = self._by_tile(np.minimum(2 * (1 - probabilities.max(0)), 1) * mapped)
        tiles = np.s_[
            block.row : block.row + len(doubt), block.column : block.column + doubt.shape[1]
        ]
        self._tile_doubt[tiles] = doubt
        self._tile_unfamiliar[tiles] = self._by_tile(unfamiliar.astype(np.float32))
        self._tile_probabilities[tiles] = np.dstack(
            [self._by_tile(p) for p in probabilities * counted]
        )
        if not self._options.probabilities:
            return None
        flattened = probabilities[:, mapped] ** confidence_factor(ood_scores[mapped])
        values = (255 * flattened / flattened.sum(0)).round().astype(np.uint8)
        rows, columns = np.nonzero(mapped)
        return _KeptProbabilities(rows * self.shape[1] + columns + left, values.T)

    def _smoothed_ood_scores(self, block: DecodedBlock) -> Floats:
        """The tiles' scores, averaged with their neighbours' and interpolated to mask pixels."""
        top, left = max(block.row - HALO_TILES, 0), max(block.column - HALO_TILES, 0)
        reach = BLOCK_TILES + HALO_TILES
        near = np.s_[top : block.row + reach, left : block.column + reach]
        weights = self._cover[near].astype(np.float32)
        scores = self._grid.ood_scores[near].clip(max=MAX_OOD_SCORE)
        total, weight = (
            cv2.sepFilter2D(part, -1, _NEIGHBOURS, _NEIGHBOURS, borderType=cv2.BORDER_CONSTANT)
            for part in (scores * weights, weights)
        )
        smooth: Floats = _resized(total / weight.clip(1e-9), self._per_tile, cv2.INTER_LINEAR)
        return smooth[
            (block.row - top) * self._per_tile :, (block.column - left) * self._per_tile :
        ]

    def _by_tile(self, plane: Pixels | Floats) -> Any:
        """Average an image over each tile. The image must start at a tile's corner."""
        return _resized(self._padded(plane), 1 / self._per_tile, cv2.INTER_AREA)

    def _any_by_tile(self, mask: Bools) -> Bools:
        padded, side = self._padded(mask), self._per_tile
        rows = padded.reshape(-1, side, padded.shape[1]).any(1)
        return np.asarray(rows.reshape(len(rows), -1, side).any(2))

    def _padded(self, plane: Any) -> Any:
        return np.pad(plane, [(0, -side % self._per_tile) for side in plane.shape])


def _resized(plane: Any, scale: float, method: int) -> Any:
    size = [math.floor(side * scale + 0.5) for side in plane.shape[::-1]]
    return cv2.resize(plane, size, interpolation=method)
