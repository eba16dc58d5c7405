"""Running a program in PyTorch itself, for CUDA and MPS."""

from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np
import torch

from tissuefit.common.errors import TissuefitError, explained
from tissuefit.common.types import Floats, Pixels
from tissuefit.runtime.program import Program

_BATCH_SIZES = {"cpu": 4, "mps": 32, "cuda": 64}


def is_available(device: str) -> bool:
    place = torch.device(device)
    if place.type == "cuda":
        return torch.cuda.is_available() and (place.index or 0) < torch.cuda.device_count()
    return place.type == "cpu" or torch.backends.mps.is_available()


class TorchRunner:
    def __init__(self, program: Program, device: str) -> None:
        if not is_available(device):
            raise TissuefitError(f"--device {device}: PyTorch finds no such GPU. Use --device cpu.")
        self._device = torch.device(device)
        self._graph = program.build(False).to(self._device)
        probe = torch.from_numpy(program.probes()[:1]).to(device)
        _, self.grid, _, self.width = self._graph(probe).shape
        self.name = f"torch-{self._device.type}-f32"

    def run(self, patches: Iterable[Pixels], weights: Floats | None = None) -> Iterator[Floats]:
        matrix = None if weights is None else torch.tensor(weights, device=self._device)
        patches = iter(patches)
        while batch := list(islice(patches, _BATCH_SIZES[self._device.type])):
            with (
                explained("The GPU's memory is full", "Use --device cpu.", torch.OutOfMemoryError),
                torch.inference_mode(),
            ):
                cells = self._graph(torch.from_numpy(np.stack(batch)).to(self._device))
                results = cells.mean((1, 2)) if matrix is None else cells @ matrix
            yield from results.cpu().numpy()
