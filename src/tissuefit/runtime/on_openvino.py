"""Compiling a program for this CPU with OpenVINO, caching it, and streaming patches through it."""

import io
import logging
import os
import platform
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache as once
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import openvino as ov
from threadpoolctl import threadpool_limits

from tissuefit.common import cache
from tissuefit.common.cores import limit_library_threads, usable_cores
from tissuefit.common.errors import TissuefitError, short_reason
from tissuefit.common.progress import progress
from tissuefit.common.types import Floats, Pixels
from tissuefit.runtime.program import (
    CompiledDecoder,
    DecoderProgram,
    EncodedPatch,
    Program,
    matches_reference,
)

#: Part of the cache key. Raise it when a change here makes a graph compile differently.
_COMPILER_VERSION = 2
_log = logging.getLogger(__name__)


class NotCompilableError(Exception):
    """OpenVINO cannot convert the graph, or gets it wrong at every precision."""


class OpenVinoRunner:
    def __init__(self, compiled: ov.CompiledModel, precision: str) -> None:
        self.compiled = compiled
        self._batch, self.grid, _, self.width = compiled.output().shape
        self.name = f"openvino-{precision.partition('-')[0]}"

    def run(
        self, patches: Iterable[Pixels], weights: Floats | None = None
    ) -> Iterator[EncodedPatch]:
        return self._stream(patches, partial(EncodedPatch.of, weights=weights))

    def feature_maps(self, patches: Iterable[Pixels]) -> Iterator[Floats]:
        return self._stream(patches, np.copy)

    def _stream[Kept](
        self, patches: Iterable[Pixels], keep: Callable[[Floats], Kept]
    ) -> Iterator[Kept]:
        """``keep`` must copy what it keeps of a feature map, as that memory is used again."""
        # Twice as many requests as run at once, so that no core waits for Python.
        depth = 2 * self.compiled.get_property("OPTIMAL_NUMBER_OF_INFER_REQUESTS")
        has_one_core = usable_cores() == 1
        running: deque[tuple[ov.InferRequest, int]] = deque()

        def finish(request: ov.InferRequest, count: int) -> list[Kept]:
            request.wait()
            return [keep(feature_map) for feature_map in request.get_output_tensor().data[:count]]

        patches = iter(patches)
        with threadpool_limits(1, "blas"):  # Idle BLAS threads spin, on the cores we need.
            while batch := list(islice(patches, self._batch)):
                full = len(running) == depth
                request = running[0][0] if full else self.compiled.create_infer_request()
                done = finish(*running.popleft()) if full else []
                np.stack(batch, out=request.get_input_tensor().data[: len(batch)])
                request.start_async()
                running.append((request, len(batch)))
                if has_one_core:  # Preparing the next batch now would use a second core.
                    request.wait()
                yield from done
            for request, count in running:
                yield from finish(request, count)


def compile_encoder(program: Program, ceiling: str | None) -> OpenVinoRunner:
    """Compile at the fastest precision that gives PyTorch's features, or load from the cache."""
    offered = _core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    floats = ["bf16", "f32"] if "BF16" in offered and ceiling != "f32" else ["f32"]
    x86 = platform.machine().lower() in {"x86_64", "amd64"}
    int8 = program.has_int8 and ceiling is None and x86
    # An int8 graph still has float layers, so it comes in two kinds.
    precisions = [f"int8-{kind}" for kind in floats if int8] + floats
    identity = _COMPILER_VERSION, program.identity, *_platform(), precisions, program.is_small
    files = {
        precision: cache.entry_path(f".{precision}.blob", *identity) for precision in precisions
    }

    for precision, file in files.items():
        with suppress(OSError, RuntimeError):  # Absent or damaged: it is compiled again.
            blob = io.BytesIO(file.read_bytes())
            return OpenVinoRunner(_core().import_model(blob, "CPU", _throughput()), precision)

    with progress("Compiling the encoder for this CPU"):
        runner, precision = _compile_checked(program, precisions)
    if program.identity is not None:
        cache.store(files[precision], runner.compiled.export_model().getvalue())
    return runner


def compile_decoder(network: DecoderProgram) -> CompiledDecoder:
    """Compile in float32, with all the cores working on each call, or load from the cache."""
    shapes = [
        [-1 if axis in free else side for axis, side in enumerate(array.shape)]
        for array, free in zip(network.inputs, network.free_axes, strict=True)
    ]
    file = cache.entry_path(".f32.blob", network.identity, shapes, *_platform())
    settings = _throughput() | {"NUM_STREAMS": "1", "INFERENCE_PRECISION_HINT": "f32"}
    # Otherwise it keeps megabytes of kernels for every size of block that it has ever seen.
    settings["CPU_RUNTIME_CACHE_CAPACITY"] = "100"
    try:
        compiled = _core().import_model(io.BytesIO(file.read_bytes()), "CPU", settings)
    except OSError, RuntimeError:
        with progress("Compiling the decoder for this CPU"):
            model = _convert(network.build(), network.inputs, shapes)
            compiled = _core().compile_model(model, "CPU", settings)
        cache.store(file, compiled.export_model().getvalue())
    requests = threading.local()

    def run(*inputs: Any) -> Floats:
        if not hasattr(requests, "own"):
            requests.own = compiled.create_infer_request()
        return np.asarray(requests.own.infer(inputs, share_inputs=True)[0])

    return run


def _platform() -> tuple[object, object]:
    """What a compiled graph depends on besides its source."""
    cpu = _core().get_property("CPU", "FULL_DEVICE_NAME"), os.environ.get("ONEDNN_MAX_CPU_ISA")
    return ov.get_version(), cpu


def _compile_checked(program: Program, precisions: list[str]) -> tuple[OpenVinoRunner, str]:
    import torch

    from tissuefit.runtime.int8_kernels import for_this_cpu

    limit_library_threads()
    probes = program.probes()
    graph = program.build(False)
    with torch.no_grad():
        expected = graph(torch.from_numpy(probes)).mean((1, 2)).numpy()
    for precision in precisions:
        int8, _, float_type = precision.rpartition("-")
        hint = {"INFERENCE_PRECISION_HINT": float_type}
        try:
            example = probes if program.is_small else probes[:1]
            model = _convert(
                for_this_cpu(program.build(True)) if int8 else graph, [example], [example.shape]
            )
            compiled = _core().compile_model(model, "CPU", _throughput() | hint)
            runner = OpenVinoRunner(compiled, precision)
            is_right = matches_reference(runner.run(probes), expected)
        except TissuefitError:
            raise
        except Exception as failure:  # Export and conversion raise many unrelated types.
            cause = short_reason(failure)
        else:
            if is_right:
                return runner, precision
            cause = "its results differ from PyTorch's"
        _log.debug("Not running at %s: %s", precision, cause)
    raise NotCompilableError(cause)


def _throughput() -> dict[str, object]:
    """Settings for one request on each core.

    Threads are not pinned, so that two runs on one computer do not take the same cores.
    """
    count = usable_cores()
    return {"NUM_STREAMS": str(count), "INFERENCE_NUM_THREADS": count, "ENABLE_CPU_PINNING": False}


def _convert(graph: Any, inputs: Sequence[Any], shapes: Sequence[Sequence[int]]) -> ov.Model:
    """Convert a graph for inputs of these shapes, in which -1 stands for any length."""
    import torch

    exported = torch.export.export(graph, tuple(map(torch.from_numpy, inputs)))
    model: ov.Model = ov.convert_model(exported)
    model.reshape({index: list(shape) for index, shape in enumerate(shapes)})
    return model


@once
def _core() -> ov.Core:
    return ov.Core()
