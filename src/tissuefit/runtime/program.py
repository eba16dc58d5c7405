"""What a runtime is given, and what it gives back."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from tissuefit.common.types import Floats, Pixels

if TYPE_CHECKING:
    from torch import nn


#: How far quicker features may lie from PyTorch's, relative to the spread between patches.
TOLERANCE = 0.2


@dataclass(frozen=True)
class Program:
    """A graph from uint8 patches (N, H, W, 3) to features per cell (N, G, G, D).

    Attributes:
        build: Makes the graph, in its int8 form if passed True. A cached run never calls it.
        has_int8: Whether there is an int8 form.
        probes: Makes a few patches on which a compiled graph is checked against PyTorch.
        identity: Changes whenever the graph does. With None, nothing is cached.
        is_small: Whether its maps are so small that a CPU gains from several patches at once.
    """

    build: Callable[[bool], nn.Module]
    has_int8: bool
    probes: Callable[[], Pixels]
    identity: str | None
    is_small: bool = False


class Encoded(NamedTuple):
    """What is kept of one patch's cells."""

    #: Their mean (D,).
    features: Floats
    #: Each times the weights (G, G, C). Without weights, C is 0.
    scores: Floats

    @classmethod
    def of(cls, cells: Floats, weights: Floats | None) -> Encoded:
        rows = cells.reshape(-1, cells.shape[-1])
        scores = rows[:, :0].copy() if weights is None else rows @ weights
        mean = np.full(len(rows), 1 / len(rows), rows.dtype) @ rows
        return cls(mean, scores.reshape(*cells.shape[:2], scores.shape[1]))


def reproduces(found: Iterable[Encoded], expected: Floats) -> bool:
    """Whether a run of the probes gave the features (probes, D) that float32 gives."""
    error = np.linalg.norm([encoded.features for encoded in found] - expected)
    return bool(error <= TOLERANCE * np.linalg.norm(expected - expected.mean(0)))


class Runner(Protocol):
    @property
    def name(self) -> str:
        """The runtime and its precision, such as ``openvino-int8``."""

    @property
    def grid(self) -> int:
        """G, the cells along a patch's side."""

    @property
    def width(self) -> int:
        """D, the features of a cell."""

    def run(self, patches: Iterable[Pixels], weights: Floats | None = None) -> Iterator[Encoded]:
        """Each patch in order. ``weights`` is (D, C)."""

    def cells(self, patches: Iterable[Pixels]) -> Iterator[Floats]:
        """Each patch's cells (G, G, D), in order."""
