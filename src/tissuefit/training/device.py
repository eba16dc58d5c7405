"""Where networks are trained."""

import torch

from tissuefit.runtime.devices import choose_device
from tissuefit.runtime.gpus import working_gpus


def training_device(device: str) -> tuple[torch.device, bool]:
    """The device to train on, and whether to use mixed precision, which needs native bfloat16."""
    device = choose_device(device)
    place = torch.device("cpu") if "cpu" in device else working_gpus(device)[0]
    if place.type == "cuda":
        has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
        return place, has_bfloat16 and not device.endswith("-f32")
    return place, device in {"cpu", "cpu-bf16"} and bool(
        torch.cpu.get_capabilities().get("avx512_bf16")
    )
