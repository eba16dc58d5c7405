"""Running a program in PyTorch itself, for CUDA and MPS."""

from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np
import torch

from tissuefit.common.errors import TissuefitError, explained
from tissuefit.common.types import Floats, Pixels
from tissuefit.runtime.program import Encoded, Program

_BATCH_SIZES = {"cpu": 4, "mps": 32, "cuda": 64}


def is_available(device: str) -> bool:
    place = torch.device(device)
    if place.type == "cuda":
        return torch.cuda.is_available() and (place.index or 0) < torch.cuda.device_count()
    return place.type == "cpu" or torch.backends.mps.is_available()


def training_device(device: str) -> tuple[torch.device, bool]:
    """Where to train, and whether in mixed precision: only where the hardware has bfloat16."""
    if device == "auto":
        device = next(filter(is_available, ("cuda", "mps")), "cpu")
    place = _place("cpu" if "cpu" in device else device)
    if place.type == "cuda":
        return place, torch.cuda.is_bf16_supported(including_emulation=False)
    return place, device in {"cpu", "cpu-bf16"} and bool(
        torch.cpu.get_capabilities().get("avx512_bf16")
    )


def _place(device: str) -> torch.device:
    if not is_available(device):
        raise TissuefitError(f"--device {device}: PyTorch finds no such GPU. Use --device cpu.")
    return torch.device(device)


class TorchRunner:
    def __init__(self, program: Program, device: str) -> None:
        self._device = _place(device)
        self._graph = program.build(False).to(self._device)
        probe = torch.from_numpy(program.probes()[:1]).to(device)
        _, self.grid, _, self.width = self._graph(probe).shape
        self.name = f"torch-{self._device.type}-f32"

    def run(self, patches: Iterable[Pixels], weights: Floats | None = None) -> Iterator[Encoded]:
        weights = np.zeros((self.width, 0), np.float32) if weights is None else weights
        matrix = torch.tensor(weights, device=self._device)
        patches = iter(patches)
        while batch := list(islice(patches, _BATCH_SIZES[self._device.type])):
            with (
                explained("The GPU's memory is full", "Use --device cpu.", torch.OutOfMemoryError),
                torch.inference_mode(),
            ):
                cells = self._graph(torch.from_numpy(np.stack(batch)).to(self._device))
                results = cells.mean((1, 2)), cells @ matrix
            yield from map(Encoded, *(result.cpu().numpy() for result in results))
