"""What the extractors that run a network share: they compile on first use, through the cache."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from typing import TYPE_CHECKING

from tissuefit.common.types import Floats, Pixels, Size
from tissuefit.features.recipe import ExtractorInfo
from tissuefit.features.synthetic import synthetic_patches
from tissuefit.runtime import devices
from tissuefit.runtime.program import Program, Runner

if TYPE_CHECKING:
    from torch import nn

_PROBE_PATCHES = 4
#: Below this side in pixels, a CPU is quicker with several patches in each call.
_SMALL_LEVEL = 200


class NetworkExtractor(ABC):
    """The base of ``EncoderExtractor`` and ``EnsembleExtractor``."""

    device: str

    @property
    @abstractmethod
    def patch_size(self) -> Size: ...

    @property
    @abstractmethod
    def identity(self) -> str: ...

    @property
    @abstractmethod
    def is_cacheable(self) -> bool: ...

    @abstractmethod
    def describe(self) -> ExtractorInfo: ...

    @abstractmethod
    def build(self, rounding: bool = False) -> nn.Module:
        """The PyTorch graph. With ``rounding``, its values are rounded to 8 bits."""

    def run_on(self, device: str) -> None:
        self.device = device

    def features(self, patches: Iterable[Pixels]) -> Iterator[Floats]:
        return (encoded.features for encoded in self.runner.run(patches))

    @cached_property
    def runner(self) -> Runner:
        described = self.describe()
        program = Program(
            self.build,
            has_int8=described.int8,
            probes=partial(synthetic_patches, _PROBE_PATCHES, self.patch_size),
            identity=self.identity if self.is_cacheable else None,
            is_small=min(described.levels) < _SMALL_LEVEL,
        )
        return devices.compile_encoder(program, self.device)

    def __getstate__(self) -> dict[str, object]:
        """A compiled runner cannot be sent to a worker, which compiles its own."""
        return {name: value for name, value in self.__dict__.items() if name != "runner"}
