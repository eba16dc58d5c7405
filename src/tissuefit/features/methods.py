"""The features and classifier that each method uses unless it is told otherwise."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from msgspec.structs import replace

from tissuefit.common.errors import TissuefitError
from tissuefit.common.types import PathLike, Size
from tissuefit.features.catalogue import canonical_name
from tissuefit.features.ensemble import Ensemble, Part
from tissuefit.features.extractor import Extractor
from tissuefit.features.geometry import TILE, TOKEN, TOKENS_PER_TILE
from tissuefit.features.handcrafted import Handcrafted
from tissuefit.features.recipe import Channels, Pooling, Recipe

if TYPE_CHECKING:
    from torch import nn

type AnyExtractor = Extractor | Ensemble | Handcrafted
#: The classifier that is a trained network's own last layer.
NETWORK = "network"
PYRAMID = (224, 160, 112)


@dataclass(frozen=True)
class Method:
    encoder: str | None
    levels: tuple[int, ...]
    classifier: str
    #: The mean and standard deviation, if not the encoder's own.
    normalisation: tuple[Channels, Channels] | None = None
    #: What it uses in place of ``encoder``, unless it is given an encoder, levels or stages.
    ensemble: tuple[Part, ...] = ()
    #: The encoder of the dense head that draws its maps when it uses ``ensemble``.
    dense: Part | None = None
    #: Scales how many crops and steps the dense head is trained on.
    effort: float = 1.0


_HALF = (128 / 255, 128 / 255, 128 / 255)
_BEST = (
    Part("dino_small", 112, Pooling(magnitudes=True, mirrored=True)),
    Part("dinov2_small", 112, Pooling(magnitudes=True)),
    Part("resnet18", 224, Pooling()),
)
_QUICKEST = (Part("dino_small", 112, Pooling(magnitudes=True)),)
_TOKENS = Part("dino_small", TILE, Pooling(), stages=("blocks.2", "blocks.5"))

METHODS = {
    "auto": Method("dino_small", (112,), "ridge", ensemble=_BEST, dense=_TOKENS),
    "fast": Method("dino_small", (112,), "ridge", ensemble=_QUICKEST, dense=_TOKENS, effort=0.5),
    "pdbl": Method("resnet50", PYRAMID, "pdbl", (_HALF, _HALF)),
    "handcrafted": Method(None, (), "rf"),
    "transfer": Method("vgg16", (224,), "svm"),
    "finetune": Method("resnet50", (224,), NETWORK, (_HALF, _HALF)),
    "scratch": Method("resnet50", (224,), NETWORK, (_HALF, _HALF)),
}


def method_named(name: str) -> Method:
    if name not in METHODS:
        raise TissuefitError(f"--method {name} is not a method. Choose from {', '.join(METHODS)}.")
    return METHODS[name]


def method_or_fast(method: str, fast: bool, *recipe: object) -> str:
    """``recipe`` is the encoder, levels and stages that were asked for."""
    if fast and (method not in {"auto", "fast"} or any(part is not None for part in recipe)):
        raise TissuefitError("--fast is a whole recipe. Drop --method, --encoder and --levels.")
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
) -> AnyExtractor:
    """A method's extractor, for patches of this size. ``seed`` draws the weights of ``scratch``."""
    defaults = method_named(method)
    if defaults.encoder is None:
        if encoder is not None or levels is not None:
            raise TissuefitError(
                f"--method {method} has no network. Leave out --encoder and --levels."
            )
        return Handcrafted(size)
    if defaults.ensemble and encoder is None and levels is None and stages is None:
        return Ensemble.create(defaults.ensemble, size, int8=int8, device=device)
    if levels is None:
        # The default's small level was measured for its own encoder only.
        own = _is_own_encoder(defaults, encoder) or not defaults.ensemble
        levels = defaults.levels if own else (224,)
    return Extractor.create(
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
    method: str, encoder: PathLike | nn.Module | None, patches: AnyExtractor, *, int8: bool
) -> Extractor | None:
    """The encoder of a dense head, beside the extractor of ``patches``. None if there can be none.

    Any vision transformer gives 7 x 7 tokens for a tile, from its middle and its last block.
    """
    defaults = method_named(method)
    if not (defaults.dense and defaults.ensemble) or isinstance(patches, Handcrafted):
        return None
    if isinstance(patches, Ensemble):
        return defaults.dense.extractor((TILE, TILE), int8=int8, device=patches.device)
    network, level = patches.recipe.encoder, defaults.dense.level
    stages = defaults.dense.stages or network.stages
    if not _is_own_encoder(defaults, encoder):
        from tissuefit.features.networks import token_side

        if not (side := token_side(network)):
            return None
        level = TOKENS_PER_TILE * side * max(TOKEN // side, 1)
        stages = network.stages[(len(network.stages) - 1) // 2], network.stages[-1]
    recipe = Recipe(replace(network, stages=stages), (level,), (TILE, TILE))
    return Extractor(recipe, bundled=patches.bundled, device=patches.device).remade(int8=int8)


def _is_own_encoder(method: Method, encoder: PathLike | nn.Module | None) -> bool:
    """However its name is spelt, and wherever its weights are."""
    if isinstance(encoder, str):
        return canonical_name(encoder).partition("=")[0] == method.encoder
    return encoder is None
