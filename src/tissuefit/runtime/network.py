"""A small float32 network with inputs of fixed shapes, as the runtimes are given it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tissuefit.common.types import Floats

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from torch import nn

#: Takes a network's inputs as arrays, and returns its output.
type CompiledNetwork = Callable[..., Floats]


@dataclass(frozen=True)
class Network:
    """Attributes:
    build: Makes the PyTorch module. A cached run never calls it.
    inputs: An array of the shape and type of each input.
    identity: Changes whenever the module does.
    """

    build: Callable[[], nn.Module]
    inputs: tuple[NDArray[Any], ...]
    identity: str
