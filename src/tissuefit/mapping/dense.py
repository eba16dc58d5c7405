"""A slide's mask from a dense head."""

import math
from contextlib import closing
from typing import Any

import cv2
import numpy as np

from tissuefit.common.errors import TissuefitError
from tissuefit.common.types import Bools, Floats, Pixels
from tissuefit.features.geometry import BLOCK_TILES, OUTPUTS_PER_TOKEN, TOKEN, TOKENS_PER_TILE
from tissuefit.heads.familiarity import trust
from tissuefit.mapping.areas import BlockShares
from tissuefit.mapping.masks import Painted, erase_damage
from tissuefit.mapping.options import MapOptions
from tissuefit.mapping.suggestions import suggest
from tissuefit.mapping.tokens import HALO_TILES, Block, TileGrid
from tissuefit.mapping.windows import MOST_UNFAMILIAR
from tissuefit.model.dense_head import DenseHead
from tissuefit.slides.view import View

#: A mask that would be larger is drawn at half or a quarter of the decoder's resolution.
_MAX_MASK_PIXELS = 64_000_000
_MAX_TOKENS = 4 * _MAX_MASK_PIXELS
#: How a tile's unfamiliarity is shared with its neighbours, along each axis.
_NEIGHBOURS = np.array([1, 2, 1], np.float32)


class DensePainter:
    """Paints the tissue of one slide.

    Attributes:
        shape: The rows and columns of the mask, which spans the slide.
        smallest_structure: The width of the smallest that it resolves, in the model's pixels.
        windows_run: How many tiles went through the encoder.
    """

    def __init__(self, head: DenseHead, view: View, options: MapOptions) -> None:
        width, height = (max(round(side / head.step / TOKEN), 1) for side in view.size)
        if width * height > _MAX_TOKENS:
            raise TissuefitError(
                f"{view.slide.path}: would need a mask of {width * height:,} pixels, and the limit "
                f"is {_MAX_TOKENS:,}. Check --mpp, or export the part that holds the tissue."
            )
        fitting = (n for n in (4, 2) if n * n * width * height <= _MAX_MASK_PIXELS)
        self._per_token = next(fitting, 1)
        self._per_tile = self._per_token * TOKENS_PER_TILE
        self._head, self._options = head, options
        self._view = view.resized((width * TOKEN, height * TOKEN))
        self._classes = len(head.spaces.labelled)
        self.shape = height * self._per_token, width * self._per_token
        self.smallest_structure = TOKEN * head.step
        self.windows_run = 0

    @property
    def runtime(self) -> str:
        return self._head.encoder().name

    def paint(self, tissue: Bools) -> Painted:
        """``tissue`` has this painter's shape. Damaged tiles are taken out of it."""
        self._tissue, self._cover = tissue, self._by_tile(tissue.view(np.uint8) * np.uint8(255))
        self._guesses = np.zeros(self.shape, np.uint8)
        self._unfamiliar, self._empty = np.zeros(self.shape, bool), np.zeros(self.shape, bool)
        # For each tile: each class's probability over what counts, then doubt and unfamiliarity.
        self._sums = np.zeros((*self._cover.shape, self._classes + 2), np.float32)
        wanted = self._any_by_tile(tissue)
        self._grid, self.windows_run = TileGrid(self._head, self._view, wanted), int(wanted.sum())
        kept = [np.zeros((0, self._classes), np.uint8)]
        with closing(self._grid.bands()) as bands:
            for blocks in bands:
                erase_damage(tissue, self._view.slide)
                parts = [self._paint_block(block) for block in blocks]
                if self._options.probabilities and parts:
                    places, values = map(np.concatenate, zip(*parts, strict=True))
                    kept.append(values[np.argsort(places)])
        probabilities, doubt, unfamiliar = np.split(self._sums, [-2, -1], -1)
        shares = probabilities / probabilities.sum(-1, keepdims=True).clip(1e-9)
        is_all_counted = self._options.keep_unfamiliar or not self._unfamiliar.any()
        return Painted(
            self._guesses,
            self._unfamiliar,
            self._guesses if is_all_counted else self._guesses * ~self._unfamiliar,
            BlockShares(shares, self._per_tile),
            np.concatenate(kept) if self._options.probabilities else None,
            suggest(probabilities, unfamiliar[..., 0], doubt=doubt[..., 0]),
            self._empty,
        )

    def _paint_block(self, block: Block) -> tuple[Any, Any]:
        """Returns, if they are to be kept, its mapped pixels' flat places and probabilities."""
        outputs = block.outputs
        if (scale := self._per_token / OUTPUTS_PER_TOKEN) < 1:
            outputs = np.array([_resized(plane, scale, cv2.INTER_AREA) for plane in outputs])
        probabilities, (height, width) = outputs[:-1], outputs.shape[1:]
        top, left = block.row * self._per_tile, block.column * self._per_tile
        window = np.s_[top : top + height, left : left + width]

        top_class = probabilities.argmax(0).astype(np.uint8)
        self._empty[window] = self._tissue[window] & self._head.spaces.is_empty(
            top_class, outputs[-1]
        )
        mapped = self._tissue[window] & ~self._empty[window]
        self._guesses[window] = (top_class + 1) * mapped
        unfamiliarity = self._unfamiliarity(block)[:height, :width]
        self._unfamiliar[window] = unfamiliar = mapped & (unfamiliarity > 1)

        counted = mapped if self._options.keep_unfamiliar else mapped & ~unfamiliar
        doubt = np.minimum(2 * (1 - probabilities.max(0)), 1) * mapped
        planes = [*(probabilities * counted), doubt, unfamiliar.astype(np.float32)]
        sums = np.dstack([self._by_tile(plane) for plane in planes])
        self._sums[block.row :, block.column :][: len(sums), : sums.shape[1]] = sums
        if not self._options.probabilities:
            return None, None
        flattened = probabilities[:, mapped] ** trust(unfamiliarity[mapped])
        rows, columns = np.nonzero(mapped)
        values = (255 * flattened / flattened.sum(0)).round().astype(np.uint8)
        return rows * self.shape[1] + columns + left, values.T

    def _unfamiliarity(self, block: Block) -> Floats:
        """The tiles' scores, averaged with their neighbours' and interpolated to mask pixels."""
        top, left = max(block.row - HALO_TILES, 0), max(block.column - HALO_TILES, 0)
        reach = BLOCK_TILES + HALO_TILES
        near = np.s_[top : block.row + reach, left : block.column + reach]
        weights = self._cover[near].astype(np.float32)
        scores = self._grid.unfamiliarity[near].clip(max=MOST_UNFAMILIAR)
        total, weight = (
            cv2.sepFilter2D(part, -1, _NEIGHBOURS, _NEIGHBOURS, borderType=cv2.BORDER_CONSTANT)
            for part in (scores * weights, weights)
        )
        smooth: Floats = _resized(total / weight.clip(1e-9), self._per_tile, cv2.INTER_LINEAR)
        return smooth[
            (block.row - top) * self._per_tile :, (block.column - left) * self._per_tile :
        ]

    def _by_tile(self, plane: Pixels | Floats) -> Any:
        """The mean of each tile's part of an image that starts at a tile's corner."""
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
