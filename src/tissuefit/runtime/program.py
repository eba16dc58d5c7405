"""The programs that a runtime compiles, and the interface of a compiled one."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from tissuefit.common.types import Floats, Pixels

if TYPE_CHECKING:
    from torch import nn


#: How far a compiled graph's features may lie from those of float32 PyTorch, relative to the spread
#: between patches.
TOLERANCE = 0.2


@dataclass(frozen=True)
class Program:
    """A graph from uint8 patches (N, H, W, 3) to feature maps (N, G, G, D).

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


class EncodedPatch(NamedTuple):
    """What is kept of one patch's feature map."""

    #: Its mean over the grid (D,).
    features: Floats
    #: The feature map times the weights (G, G, C). Without weights, C is 0.
    scores: Floats

    @classmethod
    def of(cls, feature_map: Floats, weights: Floats | None) -> EncodedPatch:
        rows = feature_map.reshape(-1, feature_map.shape[-1])
        scores = rows[:, :0].copy() if weights is None else rows @ weights
        mean = np.full(len(rows), 1 / len(rows), rows.dtype) @ rows
        return cls(mean, scores.reshape(*feature_map.shape[:2], scores.shape[1]))


def matches_reference(found: Iterable[EncodedPatch], expected: Floats) -> bool:
    """Whether a run of the probes gave the features (probes, D) that float32 gives."""
    error = np.linalg.norm([encoded.features for encoded in found] - expected)
    return bool(error <= TOLERANCE * np.linalg.norm(expected - expected.mean(0)))


class Runner(Protocol):
    """A compiled encoder."""

    @property
    def name(self) -> str:
        """The runtime and its precision, such as ``openvino-int8``."""

    @property
    def grid(self) -> int:
        """G, the number of grid positions along a patch's side."""

    @property
    def width(self) -> int:
        """D, the number of features at each grid position."""

    def run(
        self, patches: Iterable[Pixels], weights: Floats | None = None
    ) -> Iterator[EncodedPatch]:
        """Encode each patch, in order. ``weights`` (D, C) are applied at each grid position."""

    def feature_maps(self, patches: Iterable[Pixels]) -> Iterator[Floats]:
        """Each patch's feature map (G, G, D), in order."""


if TYPE_CHECKING:
    from numpy.typing import NDArray
    from torch import nn

#: Takes a network's inputs as arrays, and returns its output.
type CompiledDecoder = Callable[..., Floats]


@dataclass(frozen=True)
class DecoderProgram:
    """A small float32 network whose inputs are images of any height and width.

    Attributes:
        build: Makes the PyTorch module. A cached run never calls it.
        inputs: An example of each input.
        free_axes: For each input, the axes of its height and width.
        identity: Changes whenever the module does.
    """

    build: Callable[[], nn.Module]
    inputs: tuple[NDArray[Any], ...]
    free_axes: tuple[tuple[int, int], ...]
    identity: str
