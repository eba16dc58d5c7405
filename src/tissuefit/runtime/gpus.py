"""Which GPUs there are, and on which of them the installed PyTorch can compute."""

import warnings
from functools import cache

import torch

from tissuefit.common.arguments import argument
from tissuefit.common.errors import TissuefitError, short_reason


def is_available(device: str) -> bool:
    place = torch.device(device)
    if place.type == "cuda":
        return torch.cuda.is_available() and (place.index or 0) < torch.cuda.device_count()
    return torch.backends.mps.is_available()


def working_gpus(device: str) -> list[torch.device]:
    """The GPUs that ``--device`` names, less those that fail. ``cuda`` names every one."""
    kind, _, numbers = device.removesuffix("-f32").partition(":")
    names = [f"{kind}:{number}" for number in numbers.split(",")] if numbers else [kind]
    if not all(map(is_available, names)):
        raise TissuefitError(
            f"{argument('device', device)}: PyTorch finds no such GPU. Use "
            f"{argument('device', 'cpu')}."
        )
    if names == ["cuda"]:
        names = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    return [torch.device(name) for name in names if _computes(name)]


def is_out_of_memory(error: RuntimeError) -> bool:
    """Whether an error means that memory ran out.

    Only CUDA's own allocator has an exception type for it. MPS and cuDNN say so in the message.
    """
    words = "out of memory", "ALLOC_FAILED"
    return isinstance(error, torch.OutOfMemoryError) or any(word in str(error) for word in words)


@cache
def _computes(name: str) -> bool:
    """Whether a test calculation works. PyTorch also lists cards that are too old for it."""
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.ones(2, device=name).sum().item()
    except RuntimeError as error:
        warnings.warn(
            f"PyTorch {torch.__version__} cannot compute on the GPU {name} "
            f"({short_reason(error)}), so it is not used. With no other GPU, the CPU does the "
            "work.",
            stacklevel=2,
        )
        return False
    return True
