"""Running a program in PyTorch itself, for CUDA and MPS."""

import copy
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import cycle, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tissuefit.common.arguments import argument
from tissuefit.common.errors import TissuefitError, short_reason
from tissuefit.common.types import Floats, Pixels
from tissuefit.runtime.gpus import is_out_of_memory, working_gpus
from tissuefit.runtime.program import (
    CompiledDecoder,
    DecoderProgram,
    EncodedPatch,
    Program,
    matches_reference,
)

_BATCH_SIZES = {"cpu": 4, "mps": 32, "cuda": 128}
_HALVES = {"cuda": (torch.float16, torch.bfloat16)}
_NAMES = {None: "f32", torch.float16: "f16", torch.bfloat16: "bf16"}

#: A batch's features and scores, with the CUDA event that says when they have arrived.
_Launched = tuple[torch.cuda.Event | None, list[Tensor]]


class UnusableDeviceError(Exception):
    """A GPU cannot run the graph, or differs from the CPU at every precision."""


def compile_encoder(program: Program, device: str) -> TorchRunner:
    """CUDA runs in half precision, unless the device ends in -f32."""
    places = _places(device)
    halves = () if device.endswith("-f32") else _HALVES.get(places[0].type, ())
    return TorchRunner(program, places, halves)


def compile_decoder(network: DecoderProgram, device: str) -> CompiledDecoder:
    """Compile a decoder for the first of the devices."""
    place = _places(device)[0]
    module = network.build().to(place)

    def run(*inputs: Any) -> Floats:
        with torch.inference_mode():
            output: Tensor = module(*(torch.from_numpy(array).to(place) for array in inputs))
        return output.cpu().numpy()

    return run


def _places(device: str) -> list[torch.device]:
    return [torch.device("cpu")] if "cpu" in device else working_gpus(device)


class TorchRunner:
    """Runs an encoder in PyTorch, sending batches to the devices in turn.

    Each batch is prepared while earlier ones run. The precision is the first of ``halves``, or else
    float32, that reproduces the CPU's features. When memory runs out, the batch size is halved.
    """

    def __init__(
        self, program: Program, places: Sequence[torch.device], halves: Sequence[torch.dtype] = ()
    ) -> None:
        graph, probes = program.build(False), program.probes()
        self._kind = places[0].type
        self._batch_size = _BATCH_SIZES.get(self._kind, 1)
        self._half: torch.dtype | None = None
        needs_check = self._kind != "cpu" or halves
        with torch.inference_mode():
            feature_map = graph(torch.from_numpy(probes if needs_check else probes[:1]))
        _, self.grid, _, self.width = feature_map.shape
        try:
            self._lanes = [(copy.deepcopy(graph).to(place), place) for place in places[1:]]
            self._lanes.insert(0, (graph.to(places[0]), places[0]))
            if needs_check:
                self._choose_precision(halves, probes, feature_map.mean((1, 2)).numpy())
        except (RuntimeError, TypeError) as error:  # Too large, or an operation that it lacks.
            raise UnusableDeviceError(short_reason(error)) from error
        self.name = f"torch-{self._kind}-{_NAMES[self._half]}"

    def _choose_precision(
        self, halves: Sequence[torch.dtype], probes: Pixels, expected: Floats
    ) -> None:
        for self._half in (*halves, None):
            if matches_reference(self.run(probes), expected):
                return
        raise UnusableDeviceError("its results differ from the CPU's")

    def run(
        self, patches: Iterable[Pixels], weights: Floats | None = None
    ) -> Iterator[EncodedPatch]:
        weights = np.zeros((self.width, 0), np.float32) if weights is None else weights
        lanes = [(graph, torch.tensor(weights, device=place)) for graph, place in self._lanes]
        running: deque[_Launched] = deque()
        patches, turns = iter(patches), cycle(lanes)
        while True:
            if batch := list(islice(patches, self._batch_size)):
                running += self._launch_in_parts(batch, *next(turns))
            elif not running:
                return
            while len(running) > (len(lanes) if batch else 0):
                copied, results = running.popleft()
                if copied:
                    copied.synchronize()
                yield from map(
                    EncodedPatch, *(result.numpy().copy() for result in results), strict=True
                )

    def feature_maps(self, patches: Iterable[Pixels]) -> Iterator[Floats]:
        identity = np.eye(self.width, dtype=np.float32)
        return (encoded.scores for encoded in self.run(patches, identity))

    def _launch_in_parts(
        self, batch: list[Pixels], graph: torch.nn.Module, matrix: Tensor
    ) -> list[_Launched]:
        """The batch as one part, or as several if memory runs out."""
        launched = []
        while part := batch[: self._batch_size]:
            try:
                launched.append(self._launch(part, graph, matrix))
                batch = batch[len(part) :]
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                if len(part) == 1:
                    raise TissuefitError(
                        "The GPU has too little free memory for one patch. Use "
                        f"{argument('device', 'cpu')}."
                    ) from error
                self._batch_size = len(part) // 2
        return launched

    def _launch(self, batch: list[Pixels], graph: torch.nn.Module, matrix: Tensor) -> _Launched:
        """Start encoding a batch. On CUDA this returns without waiting for the result."""
        is_cuda = self._kind == "cuda"
        pixels = torch.empty((len(batch), *batch[0].shape), dtype=torch.uint8, pin_memory=is_cuda)
        np.stack(batch, out=pixels.numpy())
        with torch.inference_mode():
            with torch.autocast(self._kind, self._half, enabled=self._half is not None):
                feature_map = graph(pixels.to(matrix.device, non_blocking=is_cuda)).float()
            results = [
                r.to("cpu", non_blocking=is_cuda)
                for r in (feature_map.mean((1, 2)), feature_map @ matrix)
            ]
        return torch.cuda.current_stream(matrix.device).record_event() if is_cuda else None, results
