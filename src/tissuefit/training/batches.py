"""Random batches of encoded crops, standardised and augmented for a decoder to train on."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tissuefit.common.types import Ints
from tissuefit.features.tokens import EncodedCrops

_BATCH = 8
_TOKEN_DROPOUT = 0.2
#: The crops whose tokens give the mean and spread that standardise all of them.
_CROPS_MEASURED = 64
#: Drawing a fresh dropout mask would take a quarter of each step, so steps share this many.
_MASKS = 4 * _BATCH


class Batch(NamedTuple):
    """One batch of crops. Its tokens are standardised, and the next batch overwrites them."""

    plain_tokens: Tensor
    augmented_tokens: Tensor
    pixels: Tensor
    labels: Tensor


class Batches:
    """Cycles through these rows of the crops, in a new order in each epoch.

    The crops stay in main memory, as a small GPU could not hold them.

    Attributes:
        mean: The tokens' mean, which is subtracted from each.
        spread: Their standard deviation, by which each is then divided.
    """

    def __init__(self, crops: EncodedCrops, rows: Ints, seed: int, device: torch.device) -> None:
        self._rows, self._rng, self._device = rows, np.random.default_rng(seed), device
        self._tokens, self._pixels, self._labels = map(torch.from_numpy, crops)
        sample = self._tokens[self._rng.permutation(rows)[:_CROPS_MEASURED], ::2, ::2]
        spread, self.mean = torch.std_mean(sample.flatten(0, 2).to(device).float(), 0)
        self.spread = spread.clamp(min=1e-3)

    def take(self, count: int, precision: torch.dtype) -> Iterator[Batch]:
        """Yield ``count`` batches. ``precision`` is that of their augmented tokens."""
        rng, shape = self._rng, self._tokens.shape[1:]
        kept = rng.random((_MASKS, *shape), np.float32) > _TOKEN_DROPOUT
        masks = torch.from_numpy(kept).to(self._device) / (1 - _TOKEN_DROPOUT)
        epochs = count * _BATCH // len(self._rows) + 1
        order = np.concatenate([rng.permutation(self._rows) for _ in range(epochs)])
        # Fresh memory for each batch would cost more than the arithmetic on it.
        plain = torch.empty((_BATCH, *shape), device=self._device)
        augmented, masks = torch.empty_like(plain, dtype=precision), masks.to(precision)
        for rows in order[: count * _BATCH].reshape(count, _BATCH).tolist():
            for tokens, row in zip(plain, rows, strict=True):
                tokens.copy_(self._tokens[row].to(self._device)).sub_(self.mean).div_(self.spread)
            augmented.copy_(plain).mul_(masks[rng.integers(_MASKS - _BATCH) :][:_BATCH])
            pixels, labels = (part[rows].to(self._device) for part in (self._pixels, self._labels))
            yield Batch(plain, augmented, pixels, labels)
