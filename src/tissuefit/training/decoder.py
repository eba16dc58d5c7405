"""Training decoders on the tokens of labelled crops."""

import copy
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tissuefit.common.cores import usable_cores
from tissuefit.common.progress import progress
from tissuefit.common.types import Ints
from tissuefit.data.label_raster import UNLABELLED
from tissuefit.features.tokens import EncodedCrops
from tissuefit.heads.decoder import Decoder
from tissuefit.training import losses
from tissuefit.training.batches import Batch, Batches

_LEARNING_RATE, _WEIGHT_DECAY = 0.003, 0.1
#: The shares of the steps after which the learning rate falls, and self-training starts.
_WARM_UP, _SELF_TRAINING_FROM = 0.1, 0.3
_EMPTY_WEIGHT, _AFFINITY_WEIGHT, _PSEUDO_LABEL_WEIGHT = 0.5, 0.5, 0.5
#: How far the teacher's weights move towards the decoder's in each step.
_TEACHER_RATE = 0.01
_MAX_PRIOR_STRENGTH = 2.5


class DecoderRun(NamedTuple):
    """One decoder's training: the rows of the crops that it learns from, and for how long."""

    rows: Ints
    steps: int


class DecoderTraining(NamedTuple):
    """What all the decoders of one fit share.

    Attributes:
        has_weak_labels: Whether the labels are strokes or patches, which show no real border. The
            convolutions overfit those, so they and the linear path learn apart and are averaged.
        is_mixed_precision: Whether the device computes in bfloat16.
    """

    crops: EncodedCrops
    classes: int
    has_weak_labels: bool
    seed: int
    device: torch.device
    is_mixed_precision: bool


def train_decoders(training: DecoderTraining, runs: Sequence[DecoderRun]) -> list[Decoder]:
    """A decoder on the CPU for each run, which takes tokens as the encoder gives them.

    The network is too small to keep two cores busy, so on a CPU two runs train in parallel.
    """
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(training.seed)
        untrained = Decoder(training.crops.tokens.shape[-1], training.classes)
    threads, stopped = torch.get_num_threads(), threading.Event()
    at_once = min(len(runs), usable_cores(), 2) if training.device.type == "cpu" else 1
    with (
        progress("Training the dense head", sum(run.steps for run in runs)) as advance,
        ThreadPoolExecutor(at_once) as pool,
    ):

        def after_step() -> None:
            if stopped.is_set():
                raise KeyboardInterrupt
            advance(1)

        def train(run: DecoderRun) -> Decoder:
            torch.set_num_threads(max(threads // at_once, 1))
            return _train(copy.deepcopy(untrained), training, run, after_step)

        try:
            return list(pool.map(train, runs))
        finally:
            stopped.set()
            torch.set_num_threads(threads)


def _train(
    decoder: Decoder, training: DecoderTraining, run: DecoderRun, after_step: Callable[[], None]
) -> Decoder:
    crops, classes, has_weak_labels, seed, device, is_mixed_precision = training
    batches = Batches(crops, run.rows, seed, device)
    weights = class_weights(crops.labels, run.rows, classes).to(device)
    teacher = copy.deepcopy(decoder.to(device)).requires_grad_(False)
    optimiser = torch.optim.AdamW(decoder.parameters(), weight_decay=_WEIGHT_DECAY, fused=True)
    precision = torch.bfloat16 if is_mixed_precision else torch.float32
    for step, batch in enumerate(batches.take(run.steps, precision)):
        done = (step + 0.5) / run.steps
        rate = _LEARNING_RATE * min(done / _WARM_UP, (1 - done) / (1 - _WARM_UP))
        optimiser.param_groups[0]["lr"] = rate
        optimiser.zero_grad()
        with torch.autocast(device.type, torch.bfloat16, enabled=is_mixed_precision):
            loss = _loss(decoder, teacher, batch, weights, done, has_weak_labels)
        loss.backward()
        optimiser.step()
        if has_weak_labels:
            for averaged, current in zip(teacher.parameters(), decoder.parameters(), strict=True):
                averaged.lerp_(current.detach(), max(_TEACHER_RATE, 1 / (step + 1)))
        after_step()
    decoder.eval().requires_grad_(False)
    if has_weak_labels:
        _average_paths(decoder, classes)
        # Such labels cannot teach that a lone speck is seldom right. More classes give more specks.
        decoder.prior_strength.fill_(min((classes - 1) / 3, _MAX_PRIOR_STRENGTH))
    # Fold the standardisation of the tokens into the projection.
    decoder.project.weight.div_(batches.spread)
    decoder.project.bias.sub_(decoder.project.weight @ batches.mean)
    return decoder.cpu()


def _average_paths(decoder: Decoder, classes: int) -> None:
    """Halve both paths' class logits, so that their sum is their mean."""
    for parameter in decoder.project.parameters():
        parameter[-classes:] /= 2
    for parameter in decoder.classify.parameters():
        parameter[:classes] /= 2


def _loss(
    decoder: Decoder,
    teacher: Decoder,
    batch: Batch,
    weights: Tensor,
    done: float,
    has_weak_labels: bool,
) -> Tensor:
    """The loss of one batch.

    ``teacher`` is the running average of the decoder, and ``done`` is the share of the steps that
    have been taken.
    """
    targets = losses.targets_of(batch.labels, batch.pixels)
    paths = decoder.paths(decoder.project(batch.augmented_tokens), batch.pixels)
    logits, empty = paths.convolved[:, :-1], paths.convolved[:, -1]
    loss = _EMPTY_WEIGHT * losses.empty_space(empty, targets)
    if has_weak_labels:
        loss += losses.cross_entropy(paths.linear, targets, weights)
    else:
        logits = logits + paths.linear
    loss += losses.cross_entropy(logits, targets, weights)
    if done > _WARM_UP and targets.is_sparse.any():
        loss += _AFFINITY_WEIGHT * losses.affinity(logits, batch.plain_tokens, targets)
        if done > _SELF_TRAINING_FROM and has_weak_labels:
            guesses = teacher.paths(teacher.project(batch.plain_tokens), batch.pixels).logits
            loss += _PSEUDO_LABEL_WEIGHT * losses.pseudo_labels(logits, guesses[:, :-1], targets)
    return loss


def class_weights(labels: Ints, rows: Ints, classes: int) -> Tensor:
    """A weight for each label value: its share to the power -1/2, and 0 for ``UNLABELLED``."""
    counts = sum(np.bincount(labels[row].ravel(), minlength=256) for row in rows)
    weights = np.zeros(UNLABELLED + 1, np.float32)
    weights[:classes] = np.maximum(np.asarray(counts)[:classes], 1) ** -0.5
    return torch.from_numpy(weights / weights.max())
