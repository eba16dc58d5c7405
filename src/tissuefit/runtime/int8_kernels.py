"""Steering OpenVINO to its quickest integer kernels on an x86 CPU without VNNI.

There its kernel for an int8 linear layer is no quicker than float32, while its kernel for the same
sums as a 1 x 1 convolution is twice as quick.
"""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def for_this_cpu(graph: nn.Module) -> nn.Module:
    """Rewrite an int8 graph's linear layers in place as convolutions, if the CPU lacks VNNI."""
    capabilities = torch.cpu.get_capabilities()
    if not (capabilities.get("avx_vnni") or capabilities.get("avx512_vnni")):
        for layer in graph.modules():
            if isinstance(layer, nn.Linear):
                layer.forward = partial(_as_convolution, layer)  # type: ignore[method-assign]
    return graph


def _as_convolution(layer: nn.Linear, values: Tensor) -> Tensor:
    image = values.reshape(1, 1, -1, layer.in_features).permute(0, 3, 1, 2)
    convolved = F.conv2d(image, layer.weight[..., None, None], layer.bias)
    return convolved.permute(0, 2, 3, 1).reshape(*values.shape[:-1], layer.out_features)
