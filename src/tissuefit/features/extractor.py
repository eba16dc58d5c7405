"""The interface of every feature extractor."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Protocol

from tissuefit.common.types import Floats, Pixels, Size
from tissuefit.features.encoder import EncoderExtractor
from tissuefit.features.recipe import ExtractorInfo, Pooling, Scaling
from tissuefit.runtime.program import Runner

if TYPE_CHECKING:
    from torch import nn


class Extractor(Protocol):
    """Turns RGB patches of one size into features."""

    @property
    def patch_size(self) -> Size: ...

    @property
    def recipe(self) -> object:
        """What defines the features, in a form that can be written as JSON."""

    @property
    def identity(self) -> str:
        """A hash that changes whenever the features would."""

    @property
    def is_cacheable(self) -> bool:
        """False for a user's own module, whose code ``identity`` cannot cover."""

    @property
    def is_flat(self) -> bool:
        """Whether the feature map is flattened and not averaged, and so could reveal the tissue."""

    @property
    def scaling(self) -> Scaling: ...

    @property
    def encoders(self) -> Sequence[EncoderExtractor]:
        """Its networks: none for handcrafted features, several for an ensemble, or else itself."""

    @property
    def poolings(self) -> Sequence[Pooling]:
        """How each encoder of an ensemble is pooled. Any other extractor has none."""

    @property
    def runner(self) -> Runner:
        """The compiled extractor. It is compiled on first use."""

    def features(self, patches: Iterable[Pixels]) -> Iterator[Floats]:
        """The feature vector (D,) of each patch, in order."""

    def describe(self) -> ExtractorInfo: ...

    def build(self) -> nn.Module:
        """The PyTorch graph. Only an extractor that has ``encoders`` has one."""

    def run_on(self, device: str) -> None:
        """Choose the device. Call this before the extractor first runs."""
