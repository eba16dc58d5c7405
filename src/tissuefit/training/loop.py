"""The training loop. Each step is seeded, so a resumed run ends as an uninterrupted one would."""

import logging
import math
import time
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from tissuefit.common import cache
from tissuefit.common.arguments import argument
from tissuefit.common.cores import limit_library_threads
from tissuefit.common.errors import TissuefitError
from tissuefit.common.progress import progress
from tissuefit.common.threads import prefetch
from tissuefit.common.types import Ints
from tissuefit.data.augmentation import augment_patch
from tissuefit.features import weights
from tissuefit.features.encoder import EncoderExtractor
from tissuefit.heads.linear import LinearHead
from tissuefit.runtime.gpus import is_out_of_memory
from tissuefit.training.checkpoint import TrainingProgress, TrainingState
from tissuefit.training.device import training_device
from tissuefit.training.network import TrainableNetwork
from tissuefit.training.patch_store import PatchStore, ValidationSplit
from tissuefit.training.settings import Epoch, History, Training

_SAVE_EVERY_SECONDS = 120
_log = logging.getLogger(__name__)


class TrainedNetwork(NamedTuple):
    #: The encoder's weights, as safetensors.
    weights: bytes
    head: LinearHead
    history: History


class TrainingData(NamedTuple):
    """Decoded patches, the label of each image that they come from, and their split."""

    store: PatchStore
    labels: Ints
    split: ValidationSplit


def train(
    extractor: EncoderExtractor,
    data: TrainingData,
    settings: Training,
    seed: int,
    start: LinearHead | None,
) -> TrainedNetwork:
    """Train a network. If the GPU's memory runs out, start again with batches of half the size.

    ``start`` gives the initial weights of the last layer. With None, they are random.
    """
    while True:
        try:
            return _train(extractor, data, settings, seed, start)
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            if settings.batch_size < 4:
                raise TissuefitError(
                    "The GPU has too little free memory to train this encoder. Use "
                    f"{argument('device', 'cpu')}."
                ) from error
        settings = replace(settings, batch_size=settings.batch_size // 2)
        warnings.warn(
            "The GPU's memory is full, so training starts again with "
            f"{argument('batch_size', settings.batch_size)}.",
            stacklevel=2,
        )


def _train(
    extractor: EncoderExtractor,
    data: TrainingData,
    settings: Training,
    seed: int,
    start: LinearHead | None,
) -> TrainedNetwork:
    store, labels, split = data
    device, mixed = training_device(extractor.device)
    content = store.digest, labels.tobytes(), split.training.tobytes(), split.validation.tobytes()
    origin = extractor.identity, start and start.weights.tobytes()
    file = cache.entry_path(".checkpoint.safetensors", content, origin, settings, seed)
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        limit_library_threads()
        torch.manual_seed(seed)
        network = TrainableNetwork(extractor, int(labels.max()) + 1, start).to(device)
        run = TrainingState(file, network, settings.learning_rate)
        if run.resume():
            _log.info("Going on from epoch %d.", len(run.progress.epochs) + 1)
        loop = _Loop(run, network, store, labels[store.owners], settings, seed, device, mixed)
        while len(run.progress.epochs) < settings.epochs:
            loop.epoch(split)
    if run.best:
        network.load_state_dict(run.best)
    run.delete_checkpoint()
    history = History(
        run.progress.epochs, run.progress.kept, split.kind, "bf16" if mixed else "f32"
    )
    return TrainedNetwork(
        weights.serialise(network.encoder.state_dict()), network.cpu().head(), history
    )


class _Loop(NamedTuple):
    run: TrainingState
    network: TrainableNetwork
    store: PatchStore
    labels: Ints
    settings: Training
    seed: int
    device: torch.device
    mixed: bool

    def epoch(self, split: ValidationSplit) -> None:
        state, number = self.run.progress, len(self.run.progress.epochs)
        self._learn(split.training, number)
        count = len(split.training)
        loss, accuracy = self._validate(split.validation) if len(split.validation) else (None, None)
        epoch = Epoch(
            state.loss / count, state.correct / count, loss, accuracy, round(state.seconds, 2)
        )
        is_best = loss is None or all(loss < (e.validation_loss or 0) for e in state.epochs)
        if is_best and loss is not None:
            self.run.keep_as_best()
        self.run.progress = TrainingProgress(
            [*state.epochs, epoch], number + 1 if is_best else state.kept
        )
        if number + 1 < self.settings.epochs:
            self.run.save()
        validation_text = (
            "" if loss is None else f", validation loss {loss:.3f} and accuracy {accuracy:.1%}"
        )
        _log.info(
            f"Epoch {number + 1} of {self.settings.epochs}: loss {epoch.loss:.3f}{validation_text}"
        )

    def _learn(self, pairs: Ints, epoch: int) -> None:
        state, size = self.run.progress, self.settings.batch_size
        order = np.random.default_rng([self.seed, epoch]).permutation(pairs)
        # A last batch of one has no batch statistics, so it joins the one before.
        batches = np.split(order, range(size, len(order) - 1, size))
        self.network.unfreeze(self.settings.free_stages(epoch, len(self.network.stages)))
        saved_at = last = time.perf_counter()
        with progress(f"Epoch {epoch + 1} of {self.settings.epochs}", len(batches)) as advance:
            advance(state.batches)
            for patches, targets in self._load(batches[state.batches :]):
                torch.manual_seed(hash((self.seed, epoch, state.batches)))
                with self._precision():
                    logits = self.network(patches).float()
                loss = F.cross_entropy(logits, targets)
                self.run.optimiser.zero_grad()
                loss.backward()
                self.run.optimiser.step()
                if not math.isfinite(loss.item()):
                    self.run.delete_checkpoint()
                    raise TissuefitError(
                        f"Training diverged in epoch {epoch + 1}. Lower "
                        f"{argument('learning_rate')} from {self.settings.learning_rate:g}."
                    )
                state.batches += 1
                state.loss += loss.item() * len(targets)
                state.correct += int((logits.argmax(1) == targets).sum())
                began, last = last, time.perf_counter()
                state.seconds += last - began
                if last - saved_at > _SAVE_EVERY_SECONDS:
                    self.run.save()
                    saved_at = last = time.perf_counter()
                advance(1)

    def _validate(self, pairs: Ints) -> tuple[float, float]:
        self.network.eval()
        size, loss, correct = self.settings.batch_size, 0.0, 0
        for patches, targets in self._load(np.split(pairs, range(size, len(pairs), size))):
            with torch.no_grad(), self._precision():
                logits = self.network(patches).float()
            loss += F.cross_entropy(logits, targets, reduction="sum").nan_to_num(1e9, 1e9).item()
            correct += int((logits.argmax(1) == targets).sum())
        return loss / len(pairs), correct / len(pairs)

    def _load(self, batches: list[Any]) -> Iterator[tuple[Tensor, Tensor]]:
        def load(batch: Ints) -> tuple[Tensor, Tensor]:
            patches = np.stack(
                [
                    augment_patch(self.store.patches[row], augmentation)
                    for row, augmentation in batch
                ]
            )
            return torch.from_numpy(patches), torch.from_numpy(self.labels[batch[:, 0]]).long()

        return ((x.to(self.device), y.to(self.device)) for x, y in prefetch(load, batches))

    def _precision(self) -> AbstractContextManager[Any]:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.mixed)
