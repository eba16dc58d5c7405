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
    check_device(device)
    hold_libraries()
    if device == "auto":
        device = best_device()
    if device.startswith("cpu"):
        from tissuefit.runtime import on_openvino

        try:
            return on_openvino.start(program, device.partition("-")[2] or None)
        except on_openvino.NotCompilableError as error:
            warnings.warn(
                f"OpenVINO cannot run this encoder ({reason(error)}), so PyTorch will, slowly.",
                stacklevel=2,
            )
            device = "torch-cpu"
    from tissuefit.runtime import on_torch

    hold_libraries()
    return on_torch.start(program, device.removeprefix("torch-"))


def start_network(network: Network, device: str) -> CompiledNetwork:
    if device == "auto":
        device = best_device()
    if device.startswith("cpu"):
        from tissuefit.runtime import on_openvino

        return on_openvino.start_network(network)
    from tissuefit.runtime import on_torch

    return on_torch.start_network(network, device.removeprefix("torch-"))


def best_device() -> str:
    apple_silicon = sys.platform == "darwin" and platform.machine() == "arm64"
    if not (apple_silicon or shutil.which("nvidia-smi") or "torch" in sys.modules):
        return "cpu"
    from tissuefit.runtime.on_torch import is_available

    return next(filter(is_available, ("cuda", "mps")), "cpu")
