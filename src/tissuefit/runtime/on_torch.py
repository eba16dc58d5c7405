"""Running a program in PyTorch itself, for CUDA and MPS."""

import copy
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import cycle, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tissuefit.common.errors import TissuefitError, explained
from tissuefit.common.types import Floats, Pixels
from tissuefit.runtime.network import CompiledNetwork, Network
from tissuefit.runtime.program import Encoded, Program, reproduces

_BATCH_SIZES = {"cpu": 4, "mps": 32, "cuda": 128}
_HALVES = {"cuda": (torch.float16, torch.bfloat16)}
_NAMES = {None: "f32", torch.float16: "f16", torch.bfloat16: "bf16"}


def is_available(device: str) -> bool:
    place = torch.device(device)
    if place.type == "cuda":
        return torch.cuda.is_available() and (place.index or 0) < torch.cuda.device_count()
    return place.type == "cpu" or torch.backends.mps.is_available()


def training_device(device: str) -> tuple[torch.device, bool]:
    """Where to train, and whether in mixed precision: only where the hardware has bfloat16."""
    if device == "auto":
        device = next(filter(is_available, ("cuda", "mps")), "cpu")
    place = _places("cpu" if "cpu" in device else device)[0]
    if place.type == "cuda":
        return place, torch.cuda.is_bf16_supported(including_emulation=False)
    return place, device in {"cpu", "cpu-bf16"} and bool(
        torch.cpu.get_capabilities().get("avx512_bf16")
    )


def start(program: Program, device: str) -> "TorchRunner":
    """``cuda`` is every GPU that the process can see, in half precision unless it ends in -f32."""
    places = _places(device)
    halves = () if device.endswith("-f32") else _HALVES.get(places[0].type, ())
    return TorchRunner(program, places, halves)


def start_network(network: Network, device: str) -> CompiledNetwork:
    """Run on the first of the devices."""
    place = _places(device)[0]
    module = network.build().to(place)

    def run(*inputs: Any) -> Floats:
        with torch.inference_mode():
            output: Tensor = module(*(torch.from_numpy(array).to(place) for array in inputs))
        return output.cpu().numpy()

    return run


def _places(device: str) -> list[torch.device]:
    kind, _, numbers = device.removesuffix("-f32").partition(":")
    names = [f"{kind}:{number}" for number in numbers.split(",")] if numbers else [kind]
    if not all(map(is_available, names)):
        raise TissuefitError(f"--device {device}: PyTorch finds no such GPU. Use --device cpu.")
    if names == ["cuda"]:
        names = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    return [torch.device(name) for name in names]


class TorchRunner:
    """Batches go to the devices in turn, and each is prepared while the last ones run.

    Of the ``halves``, it uses the first that gives the features of float32.
    """

    def __init__(
        self, program: Program, places: Sequence[torch.device], halves: Sequence[torch.dtype] = ()
    ) -> None:
        graph, probes = program.build(False), program.probes()
        self._kind = places[0].type
        with explained("The GPU's memory is full", "Use --device cpu.", torch.OutOfMemoryError):
            self._lanes = [(copy.deepcopy(graph).to(place), place) for place in places[1:]]
            self._lanes.insert(0, (graph.to(places[0]), places[0]))
            _, self.grid, _, self.width = graph(torch.from_numpy(probes[:1]).to(places[0])).shape
        self._half: torch.dtype | None = None
        if halves:
            expected = np.array([encoded.features for encoded in self.run(probes)])
            for self._half in (*halves, None):
                if reproduces(self.run(probes), expected):
                    break
        self.name = f"torch-{self._kind}-{_NAMES[self._half]}"

    def run(self, patches: Iterable[Pixels], weights: Floats | None = None) -> Iterator[Encoded]:
        weights = np.zeros((self.width, 0), np.float32) if weights is None else weights
        lanes = [(graph, torch.tensor(weights, device=place)) for graph, place in self._lanes]
        running: deque[tuple[torch.cuda.Event | None, list[Tensor]]] = deque()
        patches, turns = iter(patches), cycle(lanes)
        while True:
            if batch := list(islice(patches, _BATCH_SIZES[self._kind])):
                running.append(self._launch(batch, *next(turns)))
            if not running:
                return
            if not batch or len(running) > len(lanes):
                copied, results = running.popleft()
                if copied:
                    copied.synchronize()
                yield from map(Encoded, *(result.numpy().copy() for result in results))

    def cells(self, patches: Iterable[Pixels]) -> Iterator[Floats]:
        identity = np.eye(self.width, dtype=np.float32)
        return (encoded.scores for encoded in self.run(patches, identity))

    def _launch(
        self, batch: list[Pixels], graph: torch.nn.Module, matrix: Tensor
    ) -> tuple[torch.cuda.Event | None, list[Tensor]]:
        """On CUDA nothing here waits. The event says when the results have arrived."""
        is_cuda = self._kind == "cuda"
        pixels = torch.empty((len(batch), *batch[0].shape), dtype=torch.uint8, pin_memory=is_cuda)
        np.stack(batch, out=pixels.numpy())
        with (
            explained("The GPU's memory is full", "Use --device cpu.", torch.OutOfMemoryError),
            torch.inference_mode(),
        ):
            with torch.autocast(self._kind, self._half, enabled=self._half is not None):
                cells = graph(pixels.to(matrix.device, non_blocking=is_cuda)).float()
            results = [
                r.to("cpu", non_blocking=is_cuda) for r in (cells.mean((1, 2)), cells @ matrix)
            ]
        return torch.cuda.current_stream(matrix.device).record_event() if is_cuda else None, results
