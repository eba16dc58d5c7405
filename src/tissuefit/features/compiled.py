"""What every extractor that is a network shares: it is compiled on first use, and cached."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from tissuefit.common.types import Floats, Pixels, Size
from tissuefit.features.phantoms import phantoms
from tissuefit.runtime import devices
from tissuefit.runtime.program import Program, Runner

if TYPE_CHECKING:
    from torch import nn

_PROBE_PATCHES = 4
_SMALL_LEVEL = 200


class Compiled(ABC):
    device: str
    #: The user's own network. It has code that no hash of ours covers, so it is never cached.
    module: nn.Module | None = None

    @property
    @abstractmethod
    def patch_size(self) -> Size: ...

    @property
    @abstractmethod
    def is_int8(self) -> bool: ...

    @property
    @abstractmethod
    def identity(self) -> str:
        """Changes whenever the graph does."""

    @abstractmethod
    def describe(self) -> dict[str, Any]: ...

    @abstractmethod
    def build(self, rounding: bool = False) -> nn.Module:
        """The PyTorch graph, with its values rounded to 8 bits if ``rounding``."""

    def run_on(self, device: str) -> None:
        self.device = device

    def features(self, patches: Iterable[Pixels]) -> Iterator[Floats]:
        """The feature vector (D,) of each patch."""
        return (encoded.features for encoded in self.runner.run(patches))

    @cached_property
    def runner(self) -> Runner:
        probes = partial(phantoms, _PROBE_PATCHES, self.patch_size)
        identity = self.identity if self.module is None else None
        is_small = min(self.describe()["levels"]) < _SMALL_LEVEL
        program = Program(self.build, self.is_int8, probes, identity, is_small)
        return devices.start(program, self.device)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in self.__dict__.items() if name != "runner"}
