"""The description of a feature graph, as a model file stores it."""

import hashlib
from typing import Annotated, Any, Literal, NamedTuple

from msgspec import UNSET, Meta, Struct, UnsetType

from tissuefit.data.patches import MAX_PATCH_SIDE, MIN_SIDE

MAX_LEVEL = 1024
MAX_LEVELS = 8

Channels = tuple[float, float, float]
PatchSide = Annotated[int, Meta(ge=MIN_SIDE, le=MAX_PATCH_SIDE)]
PyramidLevel = Annotated[int, Meta(ge=MIN_SIDE, le=MAX_LEVEL)]


class WeightsSource(Struct, frozen=True):
    """Where an encoder's weights come from.

    ``sha256`` is of the whole file, except that torchvision publishes only its first digits.
    """

    source: Literal["hub", "torchvision", "local"]
    sha256: Annotated[str, Meta(pattern="^[0-9a-f]{10,64}$")]
    repository: str | None = None
    revision: str | None = None

    @classmethod
    def local(cls, content: bytes) -> WeightsSource:
        return cls("local", hashlib.sha256(content).hexdigest())

    @property
    def is_pinned(self) -> bool:
        return self.source != "hub" or self.revision is not None


class EncoderSpec(Struct, frozen=True):
    """A network, the submodules whose outputs are pooled, and its input's normalisation.

    ``mean`` and ``std`` are for pixel values from 0 to 1.
    """

    library: Literal["timm", "torchvision", "user"]
    architecture: str
    stages: Annotated[tuple[str, ...], Meta(min_length=1)]
    weights: WeightsSource
    mean: Channels = (0.485, 0.456, 0.406)
    std: Channels = (0.229, 0.224, 0.225)
    arguments: dict[str, Any] = {}


class Pooling(Struct, frozen=True):
    """How an ensemble pools the features of one member.

    Attributes:
        magnitudes: Also keep each feature's absolute value, whose mean says how much it varies.
        mirrored: Average the features with those of the mirror image, as tissue has no fixed
            orientation.
    """

    magnitudes: bool = False
    mirrored: bool = False


class Recipe(Struct, frozen=True):
    """An encoder over a pyramid: each level is the side to which a patch is resized.

    With ``flat``, the feature map is flattened into one vector, and not averaged.
    """

    encoder: EncoderSpec
    levels: Annotated[tuple[PyramidLevel, ...], Meta(min_length=1, max_length=MAX_LEVELS)]
    patch_size: tuple[PatchSide, PatchSide]
    flat: bool | UnsetType = UNSET


#: How features are brought to one scale for the classifiers that measure distances.
type Scaling = Literal["none", "range", "standard"]


class ExtractorInfo(NamedTuple):
    """What ``tissuefit info`` says of a model's features."""

    encoder: str
    stages: list[str]
    levels: list[int]
    int8: bool
    bundled: bool
    licence: str | None = None
