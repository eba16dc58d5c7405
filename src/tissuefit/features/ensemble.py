"""Several encoders side by side, as one extractor. Their mistakes differ, so a head gains."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from tissuefit.common.types import Size
from tissuefit.features.compiled import Compiled
from tissuefit.features.extractor import Extractor
from tissuefit.features.recipe import Pooling

if TYPE_CHECKING:
    from torch import nn


class Part(NamedTuple):
    """How to make one member of an ensemble."""

    encoder: str
    level: int
    pooling: Pooling
    stages: tuple[str, ...] | None = None

    def extractor(self, size: Size, *, int8: bool, device: str) -> Extractor:
        return Extractor.create(
            self.encoder, [self.level], size, stages=self.stages, int8=int8, device=device
        )


@dataclass
class Ensemble(Compiled):
    members: list[Extractor]
    poolings: list[Pooling]
    device: str = "auto"

    @classmethod
    def create(cls, parts: Sequence[Part], size: Size, *, int8: bool, device: str) -> Ensemble:
        members = [part.extractor(size, int8=int8, device=device) for part in parts]
        return cls(members, [part.pooling for part in parts], device)

    @property
    def patch_size(self) -> Size:
        return self.members[0].patch_size

    @property
    def is_flat(self) -> bool:
        return False

    @property
    def is_int8(self) -> bool:
        return any(member.is_int8 for member in self.members)

    @property
    def identity(self) -> str:
        parts = [member.identity for member in self.members], self.poolings
        return hashlib.sha256(msgspec.json.encode(parts)).hexdigest()

    @property
    def recipe(self) -> object:
        return [member.recipe for member in self.members], self.poolings

    def describe(self) -> dict[str, Any]:
        each = [member.describe() for member in self.members]
        return {
            "encoder": " + ".join(its["encoder"] for its in each),
            "stages": [stage for its in each for stage in its["stages"]],
            "levels": [level for its in each for level in its["levels"]],
            "int8": self.is_int8,
            "bundled": all(its["bundled"] for its in each),
        }

    def run_on(self, device: str) -> None:
        """A member runs alone when ``update`` fine-tunes it."""
        self.device = device
        for member in self.members:
            member.run_on(device)

    def build(self, rounding: bool = False) -> nn.Module:
        from tissuefit.features.joined import JoinedGraph

        return JoinedGraph([member.build(rounding) for member in self.members], self.poolings)
