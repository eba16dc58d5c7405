"""The graph of an ensemble: its members' cells, side by side on one grid."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from tissuefit.features.graph import Pool, PyramidGraph
from tissuefit.features.recipe import Pooling


class JoinedGraph(nn.Module):
    """Uint8 (N, H, W, 3) to float (N, G, G, D), on the first member's grid.

    All that is not linear happens within a cell, so a patch's features are still its cells' mean.
    """

    def __init__(self, graphs: Sequence[PyramidGraph], poolings: Sequence[Pooling]) -> None:
        super().__init__()
        self.graphs, self.poolings = nn.ModuleList(graphs), poolings
        self.pools: Any = nn.ModuleList(Pool(graph.grid, graphs[0].grid) for graph in graphs)

    def forward(self, patches: Tensor) -> Tensor:
        parts = []
        for graph, pooling, pool in zip(self.graphs, self.poolings, self.pools, strict=True):
            cells = graph(torch.cat([patches, patches.flip(1)]) if pooling.mirrored else patches)
            for kind in (cells, cells.abs()) if pooling.magnitudes else (cells,):
                if pooling.mirrored:
                    upright, mirrored = kind.unflatten(0, (2, -1))
                    kind = (upright + mirrored.flip(1)) / 2
                parts.append(pool.regrid(kind))
        return torch.cat(parts, -1)
