"""Choosing where a program runs. PyTorch is slow to import, so it is loaded only if needed."""

import platform
import re
import shutil
import sys
import warnings

from tissuefit.common.arguments import argument
from tissuefit.common.cores import limit_library_threads
from tissuefit.common.errors import TissuefitError, short_reason
from tissuefit.runtime.program import CompiledDecoder, DecoderProgram, Program, Runner

DEVICES = "auto, cpu, cpu-bf16, cpu-f32, torch-cpu, cuda, cuda:N[,N...], cuda-f32 or mps"


def check_device(device: str) -> None:
    if not re.fullmatch(r"auto|cpu(-bf16|-f32)?|torch-cpu|cuda(:\d+(,\d+)*)?(-f32)?|mps", device):
        raise TissuefitError(f"{argument('device', device)} is not a device. Choose {DEVICES}.")


def compile_encoder(program: Program, device: str) -> Runner:
    """Compile a program for a device. If that runtime fails, warn and use the next one."""
    check_device(device)
    limit_library_threads()
    device = choose_device(device)
    if "cpu" not in device:
        from tissuefit.runtime import on_torch

        limit_library_threads()
        try:
            return on_torch.compile_encoder(program, device)
        except on_torch.UnusableDeviceError as error:
            warnings.warn(
                f"The {device} device cannot run this encoder ({short_reason(error)}), so the CPU "
                "will.",
                stacklevel=2,
            )
            device = "cpu"
    if device.startswith("cpu"):
        from tissuefit.runtime import on_openvino

        try:
            return on_openvino.compile_encoder(program, device.partition("-")[2] or None)
        except on_openvino.NotCompilableError as error:
            warnings.warn(
                f"OpenVINO cannot run this encoder ({short_reason(error)}), so PyTorch will, "
                "slowly.",
                stacklevel=2,
            )
    from tissuefit.runtime import on_torch

    limit_library_threads()
    return on_torch.compile_encoder(program, "cpu")


def compile_decoder(network: DecoderProgram, device: str) -> CompiledDecoder:
    """Compile a decoder. It is small, so with MPS it runs on the CPU, which needs no check."""
    device = choose_device(device)
    if device.startswith(("cpu", "mps")):
        from tissuefit.runtime import on_openvino

        return on_openvino.compile_decoder(network)
    from tissuefit.runtime import on_torch

    return on_torch.compile_decoder(network, device.removeprefix("torch-"))


def choose_device(device: str) -> str:
    """Resolve ``auto``, and fall back to the CPU if PyTorch cannot compute on the GPUs."""
    may_have_gpu = (
        (sys.platform == "darwin" and platform.machine() == "arm64")
        or shutil.which("nvidia-smi")
        or "torch" in sys.modules
    )
    if device == "auto" and not may_have_gpu:
        return "cpu"
    if "cpu" in device:
        return device
    from tissuefit.runtime.gpus import is_available, working_gpus

    if device == "auto":
        device = next(filter(is_available, ("cuda", "mps")), "cpu")
    return device if device == "cpu" or working_gpus(device) else "cpu"
