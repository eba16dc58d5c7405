"""The int8 form of a graph: measuring its ranges once, and applying them on any runtime.

The ranges are plain arrays keyed by the encoder's own module names, so they do not depend on
how any version of a compiler names its nodes:

``<module>:input`` and ``<module>:output``
    The largest magnitude kept there, and 1 if values may be negative or else 0.
``<module>:smooth``
    A linear layer's input is divided by this, per channel, and its weights multiplied by it,
    which moves a transformer's outliers into the weights (SmoothQuant, Xiao et al. 2023).

With ``rounding``, values are rounded to 8 bits, and OpenVINO uses integer kernels. Without, they
are only clipped, over the same rounded weights: the same function, less its rounding noise.
"""

from collections import defaultdict
from contextlib import ExitStack
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from tissuefit.common.types import Floats, Pixels
from tissuefit.features.graph import PyramidGraph

#: Weights have 7 bits, because x86 CPUs without VNNI overflow on sums of 8-bit products.
_WEIGHT_STEPS = 63


def measure_ranges(graph: PyramidGraph, patches: Pixels) -> dict[str, Floats]:
    """Measure ranges after each ReLU and shortcut, and before the stem and each linear layer."""
    peaks: dict[str, list[Tensor]] = defaultdict(list)
    signed: dict[str, bool] = defaultdict(bool)

    def record(site: str, module: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
        values = inputs[0] if site.endswith(":input") else output
        by_channel = values if isinstance(module, nn.Linear) else values.movedim(1, -1)
        peaks[site].append(by_channel.abs().flatten(1, -2).amax(1))
        signed[site] |= bool(values.min() < 0)

    modules = dict(graph.networks[0].named_modules())
    stem = next(name for name, module in modules.items() if isinstance(module, nn.Conv2d))
    with ExitStack() as hooks, torch.no_grad():
        for network in set(graph.networks):
            for name, module in network.named_modules():
                if isinstance(module, nn.ReLU) or name.endswith("downsample"):
                    site = f"{name}:output"
                elif isinstance(module, nn.Linear) or name == stem:
                    site = f"{name}:input"
                else:
                    continue
                hooks.enter_context(module.register_forward_hook(partial(record, site)))
        for batch in torch.from_numpy(patches).split(4):
            graph(batch)

    int8_ranges: dict[str, Floats] = {}
    for site, batches in peaks.items():
        name, peak = site.partition(":")[0], torch.cat(batches)
        if isinstance(layer := modules[name], nn.Linear):
            smooth = (peak.amax(0).clamp(1e-5) / layer.weight.abs().amax(0).clamp(1e-5)).sqrt()
            int8_ranges[f"{name}:smooth"], peak = smooth.numpy(), peak / smooth
        # The mean of the patches' peaks makes the best use of 8 bits. The stem uses the largest
        # peak instead, because pixels must not be clipped.
        limit = peak.max() if name == stem else peak.amax(1).mean()
        int8_ranges[site] = np.array([limit.clamp(1e-5), signed[site]], np.float32)
    return int8_ranges


def quantize(graph: PyramidGraph, int8_ranges: dict[str, Floats], *, rounding: bool) -> None:
    """Change a graph, in place, into its int8 form."""
    # The limits are the graph's own modules, and the hooks are their methods. So a copy of the
    # graph has its own, and they move with it to another device.
    graph.limits = limit_modules = nn.ModuleList()
    for network in dict.fromkeys(graph.networks):
        for name, module in list(network.named_modules()):
            smooth = int8_ranges.get(f"{name}:smooth")
            if (limits := int8_ranges.get(f"{name}:input")) is not None:
                limit_modules.append(limit := _Limit(limits, smooth, rounding))
                module.register_forward_pre_hook(limit.limit_input)
            if (limits := int8_ranges.get(f"{name}:output")) is not None:
                limit_modules.append(limit := _Limit(limits, None, rounding))
                module.register_forward_hook(limit.limit_output)
            if isinstance(module, nn.Conv2d | nn.Linear):
                weight = module.weight if smooth is None else module.weight * torch.tensor(smooth)
                if rounding:
                    parametrize.register_parametrization(module, "weight", _Weight(weight))
                else:
                    module.weight.data = _Weight(weight)(weight)


class _Limit(nn.Module):
    low: Tensor
    high: Tensor
    factor: Tensor | None

    def __init__(self, limits: Floats, smooth: Floats | None, rounding: bool) -> None:
        super().__init__()
        self.rounding = rounding
        self.zero = 128 if limits[1] else 0
        self.step = float(limits[0]) / (255 - self.zero)
        self.register_buffer("low", torch.tensor(-self.zero * self.step))
        self.register_buffer("high", torch.tensor((255 - self.zero) * self.step))
        self.register_buffer("factor", None if smooth is None else 1 / torch.tensor(smooth))

    def limit_input(self, module: nn.Module, inputs: tuple[Tensor]) -> Tensor:
        return self.forward(inputs[0])

    def limit_output(self, module: nn.Module, inputs: object, output: Tensor) -> Tensor:
        return self.forward(output)

    def forward(self, values: Tensor) -> Tensor:
        if self.factor is not None:
            values = values * self.factor
        if self.rounding:
            return torch.fake_quantize_per_tensor_affine(values, self.step, self.zero, 0, 255)
        # Not clamp, which TorchScript's optimiser, and so WSInfer's --speedup, gets wrong.
        return torch.minimum(torch.maximum(values, self.low), self.high)


class _Weight(nn.Module):
    """Integers times a step for each output channel: the pattern that OpenVINO keeps in int8."""

    steps: Tensor
    integers: Tensor

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        peaks = weight.abs().amax(tuple(range(1, weight.ndim)), keepdim=True).clamp(1e-12)
        self.register_buffer("steps", peaks / _WEIGHT_STEPS)
        self.register_buffer("integers", (weight / self.steps).round().to(torch.int8))

    def forward(self, original: Tensor) -> Tensor:
        return self.integers.float() * self.steps
