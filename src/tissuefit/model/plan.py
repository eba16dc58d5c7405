"""A choice of features and head, with all that goes into fitting them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING

from tissuefit.common.errors import TissuefitError
from tissuefit.common.types import PathLike, Size
from tissuefit.features import methods
from tissuefit.features.catalogue import canonical_name
from tissuefit.features.extractor import Extractor, check_levels
from tissuefit.features.methods import AnyExtractor
from tissuefit.heads.choices import Choice, Network, Ridge, parse_choice
from tissuefit.runtime.devices import check_device
from tissuefit.training.settings import Training

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True)
class Plan:
    """The arguments are those of ``tissuefit.fit``. What is None is left to the method."""

    method: str = "auto"
    encoder: PathLike | nn.Module | None = None
    levels: Sequence[int] | None = None
    stages: Sequence[str] | None = None
    classifier: str | None = None
    balance: bool = False
    augment: bool = False
    training: Training | None = None
    seed: int = 0
    int8: bool = True
    device: str = "auto"

    def __post_init__(self) -> None:
        check_device(self.device)
        check_seed(self.seed)
        if not self.trains and (self.training or self.keeps_last_layer):
            raise TissuefitError(
                f"--method {self.method} trains no network. Leave out the training options, or "
                "choose finetune or scratch."
            )
        if self.levels is not None and len(check_levels(self.levels)) > 1 and self.keeps_last_layer:
            raise TissuefitError(
                "A network's own classifier takes one level. For a pyramid, add --classifier pdbl."
            )

    @property
    def trains(self) -> bool:
        return methods.method_named(self.method).classifier == methods.NETWORK

    @property
    def choice(self) -> Choice:
        return parse_choice(self.classifier or methods.method_named(self.method).classifier)

    @property
    def keeps_last_layer(self) -> bool:
        return isinstance(self.choice, Network)

    def dense_encoder(self, patches: AnyExtractor) -> Extractor | None:
        """The dense head's encoder. A plan with its own levels or classifier maps with those."""
        if self.levels is not None or self.stages is not None or not isinstance(self.choice, Ridge):
            return None
        return methods.token_extractor(self.method, self.encoder, patches, int8=self.int8)

    @property
    def name(self) -> str:
        """Such as ``transfer vgg16 + svm:c=5``."""
        defaults = methods.method_named(self.method)
        several = len(defaults.ensemble) > 1 and self.levels is None and self.stages is None
        encoder = self.encoder or (None if several else defaults.encoder)
        if isinstance(encoder, Path):
            encoder = encoder.name
        elif isinstance(encoder, str):
            encoder = canonical_name(encoder)
        elif encoder is not None:
            encoder = type(encoder).__name__
        return " ".join(filter(None, [self.method, encoder, "+", str(self.choice)]))

    def extractor(self, size: Size) -> AnyExtractor:
        """Before any training, which happens at the largest level and without int8."""
        levels = self.levels
        if self.trains and levels is not None:
            levels = [max(check_levels(levels))]
        int8 = self.int8 and not self.trains
        return methods.extractor_for(
            size, self.method, self.encoder, levels, self.stages, int8, self.device, self.seed
        )


def check_seed(seed: int) -> None:
    if not (isinstance(seed, Integral) and 0 <= seed < 2**32):
        raise TissuefitError(f"--seed {seed}: give a whole number from 0 to 4 billion.")
