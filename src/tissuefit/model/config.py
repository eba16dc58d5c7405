"""The options of a fit and of an update. ``tissuefit.fit`` and ``Model.update`` describe each."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING

from tissuefit.common.arguments import argument
from tissuefit.common.errors import TissuefitError
from tissuefit.common.types import PathLike, Size
from tissuefit.features import methods
from tissuefit.features.encoder import EncoderExtractor, check_levels
from tissuefit.features.extractor import Extractor
from tissuefit.features.registry import canonical_name
from tissuefit.heads.choices import ClassifierSpec, Network, Ridge, parse_classifier
from tissuefit.runtime.devices import check_device
from tissuefit.slides.stain import StainMethod
from tissuefit.training.settings import Training

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True)
class FitConfig:
    """How to fit a model. An option that is None takes the method's default."""

    method: str = "auto"
    encoder: PathLike | nn.Module | None = None
    levels: Sequence[int] | None = None
    stages: Sequence[str] | None = None
    classifier: str | None = None
    stain: StainMethod | None = None
    balance: bool = False
    augment: bool = False
    training: Training | None = None
    seed: int = 0
    int8: bool = True
    device: str = "auto"

    def __post_init__(self) -> None:
        check_device(self.device)
        _check_seed(self.seed)
        if not self.trains and (self.training or self.keeps_last_layer):
            raise TissuefitError(
                f"{argument('method', self.method)} trains no network. Leave out the training "
                "options, or choose finetune or scratch."
            )
        if self.levels is not None and len(check_levels(self.levels)) > 1 and self.keeps_last_layer:
            raise TissuefitError(
                "A network's own classifier takes one level. For a pyramid, add "
                f"{argument('classifier', 'pdbl')}."
            )

    @property
    def trains(self) -> bool:
        """Whether the method trains its encoder by gradient descent."""
        return methods.method_named(self.method).classifier == methods.NETWORK

    @property
    def classifier_spec(self) -> ClassifierSpec:
        return parse_classifier(self.classifier or methods.method_named(self.method).classifier)

    @property
    def keeps_last_layer(self) -> bool:
        """Whether the head is the trained network's own last layer."""
        return isinstance(self.classifier_spec, Network)

    @property
    def name(self) -> str:
        """A name for rankings, such as ``transfer vgg16 + svm:c=5``."""
        defaults = methods.method_named(self.method)
        is_ensemble = len(defaults.ensemble) > 1 and self.levels is None and self.stages is None
        encoder = self.encoder or (None if is_ensemble else defaults.encoder)
        if isinstance(encoder, Path):
            encoder = encoder.name
        elif isinstance(encoder, str):
            encoder = canonical_name(encoder)
        elif encoder is not None:
            encoder = type(encoder).__name__
        return " ".join(filter(None, [self.method, encoder, "+", str(self.classifier_spec)]))

    def cache_key(self, *, without: Collection[str] = ()) -> str:
        """Text that changes whenever any field does, apart from those named in ``without``.

        A new field therefore joins every cache key unless a caller leaves it out by name.
        """
        kept = [option.name for option in fields(self) if option.name not in without]
        return repr({name: getattr(self, name) for name in kept})

    def extractor(self, size: Size) -> Extractor:
        """The extractor before any training.

        If it is to be trained, it runs only at the largest level, and without int8.
        """
        levels = self.levels
        if self.trains and levels is not None:
            levels = [max(check_levels(levels))]
        int8 = self.int8 and not self.trains
        return methods.extractor_for(
            size, self.method, self.encoder, levels, self.stages, int8, self.device, self.seed
        )

    def dense_encoder(self, patch_extractor: Extractor) -> EncoderExtractor | None:
        """The dense head's encoder. There is none if levels, stages or a classifier were chosen."""
        has_own_features = self.levels is not None or self.stages is not None
        if has_own_features or not isinstance(self.classifier_spec, Ridge):
            return None
        return methods.token_extractor(self.method, self.encoder, patch_extractor, int8=self.int8)


@dataclass(frozen=True)
class UpdateConfig:
    """How to adapt a model to new data."""

    replace: bool = False
    new_classes: bool = False
    classifier: str | None = None
    levels: Sequence[int] | None = None
    training: Training | None = None
    balance: bool = False
    augment: bool = False
    seed: int = 0

    def __post_init__(self) -> None:
        _check_seed(self.seed)


def _check_seed(seed: int) -> None:
    if not (isinstance(seed, Integral) and 0 <= seed < 2**32):
        raise TissuefitError(f"{argument('seed', seed)}: give a whole number from 0 to 4 billion.")
