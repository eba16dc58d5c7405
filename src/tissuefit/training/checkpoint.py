"""Checkpoints of a training run, so that the same command resumes it after an interruption."""

from contextlib import suppress
from pathlib import Path

import msgspec
import safetensors
import safetensors.torch
import torch
from msgspec import Struct
from torch import Tensor, nn

from tissuefit.common.errors import TissuefitError
from tissuefit.common.outputs import staged_file
from tissuefit.training.settings import Epoch


class TrainingProgress(Struct):
    """The finished epochs, the best of them, and how far the current one has come."""

    epochs: list[Epoch] = []
    kept: int = 0
    #: Within the epoch under way: the batches done, and their sums.
    batches: int = 0
    loss: float = 0
    correct: int = 0
    seconds: float = 0


class TrainingState:
    """A network in training, its optimiser, and the best weights so far."""

    def __init__(self, file: Path, network: nn.Module, learning_rate: float) -> None:
        self._file, self.network = file, network
        self.optimiser = torch.optim.SGD(network.parameters(), learning_rate, momentum=0.9)
        self.progress = TrainingProgress()
        self.best: dict[str, Tensor] = {}

    def keep_as_best(self) -> None:
        self.best = {
            name: t.detach().cpu().clone() for name, t in self.network.state_dict().items()
        }

    def save(self) -> None:
        momenta = {
            name: self.optimiser.state[parameter]["momentum_buffer"]
            for name, parameter in self.network.named_parameters()
            if parameter in self.optimiser.state
        }
        parts = {"now": self.network.state_dict(), "best": self.best, "momentum": momenta}
        tensors = {
            f"{part}/{name}": tensor.detach().cpu().contiguous().clone()
            for part, state in parts.items()
            for name, tensor in state.items()
        }
        notes = {"progress": msgspec.json.encode(self.progress).decode()}
        with (
            suppress(TissuefitError, safetensors.SafetensorError),  # Training can go on without.
            staged_file(self._file, overwrite=True) as scratch,
        ):
            safetensors.torch.save_file(tensors, scratch, notes)

    def resume(self) -> bool:
        try:
            with safetensors.safe_open(self._file, "pt") as file:
                progress = msgspec.json.decode(file.metadata()["progress"], type=TrainingProgress)
            tensors = safetensors.torch.load(self._file.read_bytes())
        except OSError, safetensors.SafetensorError:
            return False
        now, self.best, momenta = (
            {key.removeprefix(part): t for key, t in tensors.items() if key.startswith(part)}
            for part in ("now/", "best/", "momentum/")
        )
        self.network.load_state_dict(now)
        for name, momentum in momenta.items():
            parameter = self.network.get_parameter(name)
            self.optimiser.state[parameter]["momentum_buffer"] = torch.empty_like(parameter).copy_(
                momentum
            )
        self.progress = progress
        return True

    def delete_checkpoint(self) -> None:
        with suppress(OSError):
            self._file.unlink()
