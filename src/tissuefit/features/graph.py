"""The PyTorch graph from pixels to features, which fitting, predicting and mapping all run."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tissuefit.common.errors import TissuefitError
from tissuefit.features.recipe import Pooling, Recipe


class PyramidGraph(nn.Module):
    """Resize, normalise, encode and pool: uint8 (N, H, W, 3) to a feature map (N, G, G, D).

    Every stage of every level is pooled onto one G x G grid in a way that keeps its mean. The mean
    over the grid is therefore the paper's feature vector (Eq. 4 to 8), while each grid position
    still says where in the patch its features were found. A flat recipe gives a 1 x 1 grid, which
    holds all the positions end to end.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, recipe: Recipe, networks: Sequence[nn.Module]) -> None:
        super().__init__()
        self.networks = nn.ModuleList(networks)
        self.stages = recipe.encoder.stages
        self.flat = bool(recipe.flat)
        self.resizers = nn.ModuleList(_Resize(recipe.patch_size, level) for level in recipe.levels)
        self.register_buffer("mean", 255 * torch.tensor(recipe.encoder.mean).view(3, 1, 1))
        self.register_buffer("std", 255 * torch.tensor(recipe.encoder.std).view(3, 1, 1))
        self.float().eval().requires_grad_(False)

        unknown = set(self.stages) - dict(networks[0].named_modules()).keys()
        if unknown or not self.stages:
            names = ", ".join(name for name, _ in networks[0].named_children())
            cause = f"has no submodule {min(unknown)!r}" if unknown else "names no stages itself"
            raise TissuefitError(f"The encoder {cause}. In Python, pass stages from {names}.")
        blank = torch.zeros(1, *recipe.patch_size[::-1], 3, dtype=torch.uint8)
        sides = [stage.shape[-1] for stage in self._stage_maps(blank)]
        self.grid = 7 if sides[0] % 7 == 0 else 8
        self.pools = nn.ModuleList(GridPool(side, self.grid) for side in sides)

    def forward(self, patches: Tensor) -> Tensor:
        stages = self._stage_maps(patches)
        feature_map = torch.cat(
            [pool(stage) for pool, stage in zip(self.pools, stages, strict=True)], -1
        )
        return feature_map.flatten(1)[:, None, None] if self.flat else feature_map

    def _stage_maps(self, patches: Tensor) -> list[Tensor]:
        images = (patches.permute(0, 3, 1, 2).float() - self.mean) / self.std
        return [
            stage
            for resize, network in zip(self.resizers, self.networks, strict=True)
            for stage in _run_stages(network, self.stages, resize(images))
        ]


def _run_stages(network: nn.Module, stages: Sequence[str], images: Tensor) -> list[Tensor]:
    seen: dict[str, Tensor] = {}

    def keep(name: str, module: nn.Module, inputs: object, output: Tensor) -> None:
        seen[name] = _as_map(output, network)

    with ExitStack() as hooks:
        for name in stages:
            stage = network.get_submodule(name)
            hooks.enter_context(stage.register_forward_hook(partial(keep, name)))
        try:
            network(images)
        except RuntimeError:  # A classifier after the stages need not take every level.
            if seen.keys() != set(stages):
                raise
    if unused := set(stages) - seen.keys():
        raise TissuefitError(f"The encoder never calls {min(unused)!r}. Name a stage that it does.")
    return [seen[name] for name in stages]


def _as_map(output: Tensor, network: nn.Module) -> Tensor:
    """A stage's output as (N, C, S, S), in a copy that later in-place operations cannot change."""
    if output.ndim == 2:
        return output[:, :, None, None].clone()
    if output.ndim == 3:  # Tokens, after any class and register tokens.
        side = math.isqrt(output.shape[1] - getattr(network, "num_prefix_tokens", 0))
        tokens = F.layer_norm(output[:, -side * side :], output.shape[-1:])
        return tokens.reshape(-1, side, side, tokens.shape[-1]).permute(0, 3, 1, 2)
    channels_last = getattr(network, "output_fmt", None) == "NHWC"
    return (output.permute(0, 3, 1, 2) if channels_last else output).clone()


class _Resize(nn.Module):
    """Antialiased bilinear resizing as two matrix products, which every runtime does quickly."""

    rows: Tensor
    columns: Tensor

    def __init__(self, size: tuple[int, int], level: int) -> None:
        super().__init__()
        self.needed = size != (level, level)
        for name, length in zip(("columns", "rows"), size, strict=True):
            identity = torch.eye(length)[None, None]
            matrix = F.interpolate(identity, (level, length), mode="bilinear", antialias=True)
            self.register_buffer(name, matrix[0, 0])

    def forward(self, images: Tensor) -> Tensor:
        return self.rows @ F.linear(images, self.columns) if self.needed else images


class GridPool(nn.Module):
    """Area-weighted pooling from (N, C, S, S) to (N, G, G, C)."""

    overlap: Tensor

    def __init__(self, side: int, grid: int) -> None:
        super().__init__()
        self.grid = grid
        self.kernel = max(k for k in range(1, max(side // grid, 1) + 1) if side % k == 0)
        rest = side // self.kernel
        overlap = torch.eye(rest).repeat_interleave(grid, 0).view(grid, rest, rest).mean(1)
        self.register_buffer("overlap", torch.kron(overlap, overlap))

    def forward(self, stage: Tensor) -> Tensor:
        if self.kernel > 1:
            stage = F.avg_pool2d(stage, self.kernel)
        if stage.shape[-1] != self.grid:
            stage = F.linear(stage.flatten(2), self.overlap).unflatten(2, (self.grid, self.grid))
        return stage.permute(0, 2, 3, 1)

    def regrid(self, feature_map: Tensor) -> Tensor:
        """Pool a feature map (N, S, S, C) whose grid is less than twice as fine as this one."""
        if feature_map.shape[1] == self.grid:
            return feature_map
        return torch.unflatten(self.overlap @ feature_map.flatten(1, 2), 1, (self.grid, self.grid))


class EnsembleGraph(nn.Module):
    """Several graphs side by side: uint8 (N, H, W, 3) to (N, G, G, D) on the first one's grid.

    Every non-linear step acts on one grid position, so a patch's features are still the mean.
    """

    def __init__(self, graphs: Sequence[PyramidGraph], poolings: Sequence[Pooling]) -> None:
        super().__init__()
        self.graphs, self.poolings = nn.ModuleList(graphs), poolings
        self.pools: Any = nn.ModuleList(GridPool(graph.grid, graphs[0].grid) for graph in graphs)

    def forward(self, patches: Tensor) -> Tensor:
        parts = []
        for graph, pooling, pool in zip(self.graphs, self.poolings, self.pools, strict=True):
            feature_map = graph(
                torch.cat([patches, patches.flip(1)]) if pooling.mirrored else patches
            )
            for part in (feature_map, feature_map.abs()) if pooling.magnitudes else (feature_map,):
                if pooling.mirrored:
                    upright, mirrored = part.unflatten(0, (2, -1))
                    part = (upright + mirrored.flip(1)) / 2
                parts.append(pool.regrid(part))
        return torch.cat(parts, -1)
