"""Several encoders as one extractor. They make different mistakes, so together they do better."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from tissuefit.common.types import Size
from tissuefit.features.encoder import EncoderExtractor
from tissuefit.features.network_extractor import NetworkExtractor
from tissuefit.features.recipe import ExtractorInfo, Pooling, Scaling

if TYPE_CHECKING:
    from torch import nn


class EnsembleMember(NamedTuple):
    """How to make one member of an ensemble."""

    encoder: str
    level: int
    pooling: Pooling
    stages: tuple[str, ...] | None = None

    def extractor(self, size: Size, *, int8: bool, device: str) -> EncoderExtractor:
        return EncoderExtractor.create(
            self.encoder, [self.level], size, stages=self.stages, int8=int8, device=device
        )


@dataclass
class EnsembleExtractor(NetworkExtractor):
    """Joins its encoders' features, in order."""

    encoders: list[EncoderExtractor]
    poolings: list[Pooling]
    device: str = "auto"

    @classmethod
    def create(
        cls, parts: Sequence[EnsembleMember], size: Size, *, int8: bool, device: str
    ) -> EnsembleExtractor:
        encoders = [part.extractor(size, int8=int8, device=device) for part in parts]
        return cls(encoders, [part.pooling for part in parts], device)

    @property
    def patch_size(self) -> Size:
        return self.encoders[0].patch_size

    @property
    def is_flat(self) -> bool:
        return False

    @property
    def is_cacheable(self) -> bool:
        return True

    @property
    def scaling(self) -> Scaling:
        return "standard"

    @property
    def identity(self) -> str:
        parts = [encoder.identity for encoder in self.encoders], self.poolings
        return hashlib.sha256(msgspec.json.encode(parts)).hexdigest()

    @property
    def recipe(self) -> object:
        return [encoder.recipe for encoder in self.encoders], self.poolings

    def describe(self) -> ExtractorInfo:
        members = [encoder.describe() for encoder in self.encoders]
        return ExtractorInfo(
            encoder=" + ".join(member.encoder for member in members),
            stages=[stage for member in members for stage in member.stages],
            levels=[level for member in members for level in member.levels],
            int8=any(member.int8 for member in members),
            bundled=all(member.bundled for member in members),
        )

    def run_on(self, device: str) -> None:
        """The encoders get the device too, because ``update`` can fine-tune one of them alone."""
        self.device = device
        for encoder in self.encoders:
            encoder.run_on(device)

    def build(self, rounding: bool = False) -> nn.Module:
        from tissuefit.features.graph import EnsembleGraph

        return EnsembleGraph([encoder.build(rounding) for encoder in self.encoders], self.poolings)
