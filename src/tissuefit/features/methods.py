"""The features and classifier that each method uses unless it is told otherwise."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from msgspec.structs import replace

from tissuefit.common.arguments import argument
from tissuefit.common.errors import TissuefitError
from tissuefit.common.types import PathLike, Size
from tissuefit.features.encoder import EncoderExtractor
from tissuefit.features.ensemble import EnsembleExtractor, EnsembleMember
from tissuefit.features.extractor import Extractor
from tissuefit.features.handcrafted import HandcraftedExtractor
from tissuefit.features.recipe import Channels, Pooling, Recipe
from tissuefit.features.registry import canonical_name
from tissuefit.features.tiles import TILE, TOKEN, TOKENS_PER_TILE

if TYPE_CHECKING:
    from torch import nn

#: The classifier that is a trained network's own last layer.
NETWORK = "network"
PYRAMID = (224, 160, 112)


@dataclass(frozen=True)
class MethodDefaults:
    """What one value of ``method`` stands for."""

    encoder: str | None
    levels: tuple[int, ...]
    classifier: str
    #: The mean and standard deviation, if not the encoder's own.
    normalisation: tuple[Channels, Channels] | None = None
    #: What it uses in place of ``encoder``, unless it is given an encoder, levels or stages.
    ensemble: tuple[EnsembleMember, ...] = ()
    #: The encoder of the dense head that draws its maps when it uses ``ensemble``.
    dense: EnsembleMember | None = None
    #: Scales how many crops and steps the dense head is trained on.
    effort: float = 1.0


_HALF = (128 / 255, 128 / 255, 128 / 255)
_DEFAULT_ENSEMBLE = (
    EnsembleMember("dino_small", 112, Pooling(magnitudes=True, mirrored=True)),
    EnsembleMember("dinov2_small", 112, Pooling(magnitudes=True)),
    EnsembleMember("resnet18", 224, Pooling()),
)
_FAST_ENSEMBLE = (EnsembleMember("dino_small", 112, Pooling(magnitudes=True)),)
_DENSE_ENCODER = EnsembleMember("dino_small", TILE, Pooling(), stages=("blocks.2", "blocks.5"))

METHODS = {
    "auto": MethodDefaults(
        "dino_small", (112,), "ridge", ensemble=_DEFAULT_ENSEMBLE, dense=_DENSE_ENCODER
    ),
    "fast": MethodDefaults(
        "dino_small", (112,), "ridge", ensemble=_FAST_ENSEMBLE, dense=_DENSE_ENCODER, effort=0.5
    ),
    "pdbl": MethodDefaults("resnet50", PYRAMID, "pdbl", (_HALF, _HALF)),
    "handcrafted": MethodDefaults(None, (), "rf"),
    "transfer": MethodDefaults("vgg16", (224,), "svm"),
    "finetune": MethodDefaults("resnet50", (224,), NETWORK, (_HALF, _HALF)),
    "scratch": MethodDefaults("resnet50", (224,), NETWORK, (_HALF, _HALF)),
}


def method_named(name: str) -> MethodDefaults:
    if name not in METHODS:
        raise TissuefitError(
            f"{argument('method', name)} is not a method. Choose from {', '.join(METHODS)}."
        )
    return METHODS[name]


def method_or_fast(method: str, fast: bool, *recipe: object) -> str:
    """The method to use. ``recipe`` is the encoder, levels and stages, which ``fast`` excludes."""
    if fast and (method not in {"auto", "fast"} or any(part is not None for part in recipe)):
        raise TissuefitError(
            f"{argument('fast', True)} chooses its own features. Leave out {argument('method')}, "
            f"{argument('encoder')} and {argument('levels')}."
        )
    return "fast" if fast else method


def extractor_for(
    size: Size,
    method: str,
    encoder: PathLike | nn.Module | None,
    levels: Sequence[int] | None,
    stages: Sequence[str] | None,
    int8: bool,
    device: str,
    seed: int = 0,
) -> Extractor:
    """A method's extractor, for patches of this size. ``seed`` draws the weights of ``scratch``."""
    defaults = method_named(method)
    if defaults.encoder is None:
        if encoder is not None or levels is not None:
            raise TissuefitError(
                f"{argument('method', method)} has no network. Leave out {argument('encoder')} "
                f"and {argument('levels')}."
            )
        return HandcraftedExtractor(size)
    if defaults.ensemble and encoder is None and levels is None and stages is None:
        return EnsembleExtractor.create(defaults.ensemble, size, int8=int8, device=device)
    if levels is None:
        # The default's small level was measured for its own encoder only.
        own = _is_own_encoder(defaults, encoder) or not defaults.ensemble
        levels = defaults.levels if own else (224,)
    return EncoderExtractor.create(
        defaults.encoder if encoder is None else encoder,
        levels,
        size,
        stages=stages,
        normalisation=defaults.normalisation,
        flat=method == "transfer",
        random_seed=seed if method == "scratch" else None,
        int8=int8,
        device=device,
    )


def token_extractor(
    method: str, encoder: PathLike | nn.Module | None, patch_extractor: Extractor, *, int8: bool
) -> EncoderExtractor | None:
    """The encoder of the dense head that goes with a patch extractor, or None if it has none.

    Any plain vision transformer can serve. It gives 7 x 7 tokens for a tile, from its middle and
    last stages.
    """
    defaults = method_named(method)
    if not (defaults.dense and defaults.ensemble and patch_extractor.encoders):
        return None
    first = patch_extractor.encoders[0]
    if patch_extractor.poolings:  # The method's own ensemble.
        return defaults.dense.extractor((TILE, TILE), int8=int8, device=first.device)
    network, level = first.recipe.encoder, defaults.dense.level
    stages = defaults.dense.stages or network.stages
    if not _is_own_encoder(defaults, encoder):
        from tissuefit.features.networks import token_side

        if not (side := token_side(network)):
            return None
        level = TOKENS_PER_TILE * side * max(TOKEN // side, 1)
        stages = network.stages[(len(network.stages) - 1) // 2], network.stages[-1]
    recipe = Recipe(replace(network, stages=stages), (level,), (TILE, TILE))
    return EncoderExtractor(recipe, bundled=first.bundled, device=first.device).rebuilt(int8=int8)


def _is_own_encoder(method: MethodDefaults, encoder: PathLike | nn.Module | None) -> bool:
    """Whether this is the method's own encoder, under any spelling and with any weights."""
    if isinstance(encoder, str):
        return canonical_name(encoder).partition("=")[0] == method.encoder
    return encoder is None
