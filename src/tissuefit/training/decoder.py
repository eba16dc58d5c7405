"""Training a decoder on the tokens of labelled crops."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tissuefit.common.types import Ints
from tissuefit.data.label_raster import UNLABELLED
from tissuefit.features.tokens import EncodedCrops
from tissuefit.heads.decoder import Decoder
from tissuefit.training import losses

_BATCH = 8
_LEARNING_RATE, _WEIGHT_DECAY, _WARM_UP = 0.003, 0.1, 0.1
_TOKEN_DROPOUT = 0.2
#: The crops whose tokens give the mean and spread that standardise all of them.
_CROPS_MEASURED = 200
_EMPTY_WEIGHT, _AFFINITY_WEIGHT = 0.5, 0.5


class Schedule(NamedTuple):
    steps: int
    seed: int
    device: torch.device


def train_decoder(
    crops: EncodedCrops,
    rows: Ints,
    classes: int,
    schedule: Schedule,
    advance: Callable[[int], None],
) -> Decoder:
    """Train on these rows of the crops. The result takes tokens as the encoder gives them."""
    steps, seed, device = schedule
    rng = np.random.default_rng(seed)
    tokens, pixels, labels = (torch.from_numpy(part).to(device) for part in crops)
    sample = tokens[rng.permutation(rows)[:_CROPS_MEASURED]].flatten(0, 2).float()
    mean, spread = sample.mean(0), sample.std(0).clamp(min=1e-3)
    weights = class_weights(crops.labels, rows, classes).to(device)
    # Drawing a fresh dropout mask would take a quarter of each step, so steps share a few.
    kept = rng.random((8 * _BATCH, *tokens.shape[1:]), np.float32) > _TOKEN_DROPOUT
    masks = torch.from_numpy(kept).to(device) / (1 - _TOKEN_DROPOUT)
    order = np.concatenate([rng.permutation(rows) for _ in range(steps * _BATCH // len(rows) + 1)])

    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(seed)
        decoder = Decoder(tokens.shape[-1], classes).to(device)
        optimiser = torch.optim.AdamW(decoder.parameters(), weight_decay=_WEIGHT_DECAY, fused=True)
        for step, batch in enumerate(torch.from_numpy(order).to(device).split(_BATCH)[:steps]):
            done = (step + 0.5) / steps
            rate = _LEARNING_RATE * min(done / _WARM_UP, (1 - done) / (1 - _WARM_UP))
            optimiser.param_groups[0]["lr"] = rate
            plain = tokens[batch].float().sub_(mean).div_(spread)
            start = rng.integers(len(masks) - _BATCH)
            altered = _with_styles_mixed(plain).mul_(masks[start : start + _BATCH])
            logits = decoder(decoder.project(altered), pixels[batch])
            targets = losses.targets_of(labels[batch], pixels[batch])
            loss = losses.cross_entropy(logits[:, :-1], targets, weights)
            loss += _EMPTY_WEIGHT * losses.empty_space(logits[:, -1], targets)
            if done > _WARM_UP and targets.is_sparse.any():
                loss += _AFFINITY_WEIGHT * losses.affinity(logits[:, :-1], plain, targets)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            advance(1)
    decoder.eval().requires_grad_(False)
    decoder.project.weight.div_(spread)
    decoder.project.bias.sub_(decoder.project.weight @ mean)
    return decoder


def class_weights(labels: Ints, rows: Ints, classes: int) -> Tensor:
    """A weight for each label value: its share to the power -1/2, and 0 for ``UNLABELLED``."""
    counts = sum(np.bincount(labels[row].ravel(), minlength=256) for row in rows)
    weights = np.zeros(UNLABELLED + 1, np.float32)
    weights[:classes] = np.maximum(np.asarray(counts)[:classes], 1) ** -0.5
    return torch.from_numpy(weights / weights.max())


def _with_styles_mixed(tokens: Tensor) -> Tensor:
    """Move each crop's mean token part of the way to another crop's.

    The mean carries the slide's stain and texture. Without this, a decoder learns that a slide
    which looks a certain way is all of one class.
    """
    means = tokens.mean((1, 2), keepdim=True)
    return tokens + torch.rand_like(means[..., :1]) * (means.roll(1, 0) - means)
