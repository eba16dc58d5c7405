"""Choosing where a program runs. PyTorch takes seconds to import, so only a GPU triggers it."""

import platform
import re
import shutil
import sys
import warnings

from tissuefit.common.cores import hold_libraries
from tissuefit.common.errors import TissuefitError, reason
from tissuefit.runtime.network import CompiledNetwork, Network
from tissuefit.runtime.program import Program, Runner

DEVICES = "auto, cpu, cpu-bf16, cpu-f32, torch-cpu, cuda, cuda:N[,N...], cuda-f32 or mps"


def check_device(device: str) -> None:
    if not re.fullmatch(r"auto|cpu(-bf16|-f32)?|torch-cpu|cuda(:\d+(,\d+)*)?(-f32)?|mps", device):
        raise TissuefitError(f"--device {device} is not a device. Choose {DEVICES}.")


def start(program: Program, device: str) -> Runner:
    """If a runtime cannot give the right features, the next one is tried, with a warning."""
    check_device(device)
    hold_libraries()
    device = choose_device(device)
    if "cpu" not in device:
        from tissuefit.runtime import on_torch

        hold_libraries()
        try:
            return on_torch.start(program, device)
        except on_torch.WrongResultError as error:
            warnings.warn(
                f"The {device} device cannot run this encoder ({reason(error)}), so the CPU will.",
                stacklevel=2,
            )
            device = "cpu"
    if device.startswith("cpu"):
        from tissuefit.runtime import on_openvino

        try:
            return on_openvino.start(program, device.partition("-")[2] or None)
        except on_openvino.NotCompilableError as error:
            warnings.warn(
                f"OpenVINO cannot run this encoder ({reason(error)}), so PyTorch will, slowly.",
                stacklevel=2,
            )
    from tissuefit.runtime import on_torch

    hold_libraries()
    return on_torch.start(program, "cpu")


def start_network(network: Network, device: str) -> CompiledNetwork:
    """The network is small, so beside MPS it runs on the CPU, whose results need no check."""
    device = choose_device(device)
    if device.startswith(("cpu", "mps")):
        from tissuefit.runtime import on_openvino

        return on_openvino.start_network(network)
    from tissuefit.runtime import on_torch

    return on_torch.start_network(network, device.removeprefix("torch-"))


def choose_device(device: str) -> str:
    """Settle ``auto``, and put the CPU in the place of GPUs on which PyTorch cannot compute."""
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
