"""Building an encoder's PyTorch network and loading its weights."""

import copy
import inspect
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import timm
import torch
import torchvision
from torch import nn

from tissuefit.common.arguments import argument
from tissuefit.common.errors import TissuefitError, explain_errors
from tissuefit.common.wording import short_list
from tissuefit.features import weights
from tissuefit.features.recipe import EncoderSpec, Recipe

_UNFIT = (RuntimeError, TypeError, ValueError, AssertionError, KeyError)
#: What a weights file may hold besides the encoder. No feature depends on these.
_NOT_ENCODER = ("classifier", "fc", "head", "mask_token")


def networks_for(
    recipe: Recipe, bundled: bytes | None, module: nn.Module | None
) -> list[nn.Module]:
    """A network for each level. One object serves them all, unless it has a fixed input size."""
    encoder = recipe.encoder
    state = weights.deserialise(bundled or weights.download(encoder))
    state = with_timm_names(state) if encoder.library == "timm" else state
    remedy = "Check that the weights belong to this architecture, and that it takes these levels."
    with explain_errors(f"The encoder {encoder.architecture} cannot be built", remedy, *_UNFIT):
        if encoder.library == "timm":
            return _timm_networks(recipe, state)
        network = create(encoder) if module is None else copy.deepcopy(module).cpu()
        _require(network, state)
        network.load_state_dict(state, strict=False)
        return [network] * len(recipe.levels)


def skeleton(encoder: EncoderSpec) -> nn.Module:
    """The network's structure, with no memory behind its tensors."""
    remedy = "Upgrade timm, or choose another encoder."
    with (
        explain_errors(f"The encoder {encoder.architecture} cannot be built", remedy, *_UNFIT),
        torch.device("meta"),
    ):
        return create(encoder)


def missing_keys(network: nn.Module, state: weights.State) -> list[str]:
    return [
        key
        for key in network.state_dict()
        if key not in state and not key.endswith("num_batches_tracked")
    ]


def check_tensors(encoder: EncoderSpec, state: weights.State, source: str) -> None:
    """Refuse weights with too few or too many tensors. timm would load either silently."""
    network: Any = skeleton(encoder)
    remedy = (
        "Give the architecture that they were saved from. For a pathology encoder with a short "
        f"name, pass {argument('encoder', 'NAME=FOLDER')}."
    )
    problem = f"{source}: these are not the weights of {encoder.architecture}"
    heads = list(_NOT_ENCODER)
    if encoder.library == "timm":
        state = with_timm_names(state)
        heads += np.atleast_1d(network.pretrained_cfg.get("classifier") or []).tolist()
        # As it loads them, timm renames the tensors of some publishers.
        rename = getattr(inspect.getmodule(network), "checkpoint_filter_fn", None)
        if rename and encoder.weights.source == "hub":
            with explain_errors(problem, remedy, *_UNFIT):
                state = rename(dict(state), network)
    if missing := missing_keys(network, state):
        raise TissuefitError(f"{problem}: they lack {short_list(missing)}. {remedy}")
    known = network.state_dict().keys() | dict(network.named_buffers()).keys()
    prefixes = tuple(f"{head}." for head in heads)
    if extra := sorted(key for key in state.keys() - known if not f"{key}.".startswith(prefixes)):
        raise TissuefitError(f"{problem}: it has no place for {short_list(extra)}. {remedy}")


def token_side(encoder: EncoderSpec) -> int | None:
    """The side in pixels of a vision transformer's tokens. None for any other network."""
    network = skeleton(encoder) if encoder.library == "timm" else None
    strides = {output["reduction"] for output in getattr(network, "feature_info", ())}
    return int(*strides) if len(strides) == 1 and hasattr(network, "patch_embed") else None


def _require(network: nn.Module, state: weights.State) -> None:
    if missing := missing_keys(network, state):
        raise TissuefitError(
            f"The weights lack {len(missing)} tensors of {type(network).__name__}, such as "
            f"{missing[0]}. Give the architecture that they were saved from."
        )


def _timm_networks(recipe: Recipe, state: weights.State) -> list[nn.Module]:
    encoder = recipe.encoder
    empty_network: Any = skeleton(encoder)
    if encoder.weights.source == "local":  # timm would leave missing tensors random.
        _require(empty_network, state)

    def load(**size: int) -> nn.Module:
        # Going through timm's loader resamples position embeddings to the size.
        source = {"state_dict": dict(state), "custom_load": False}
        network = create(encoder, pretrained=True, pretrained_cfg_overlay=source, **size)
        return _without_unused_blocks(network, encoder.stages)

    if empty_network.pretrained_cfg.get("fixed_input_size"):
        return [load(img_size=level) for level in recipe.levels]
    return [load()] * len(recipe.levels)


def _without_unused_blocks(network: nn.Module, stages: Sequence[str]) -> nn.Module:
    """A transformer cut short after the last of its blocks that is a stage."""
    depths = [stage.removeprefix("blocks.") for stage in stages]
    if type(network) is timm.models.VisionTransformer and all(map(str.isdecimal, depths)):
        transformer: Any = network
        transformer.blocks = transformer.blocks[: max(map(int, depths), default=0) + 1]
    return network


def create(encoder: EncoderSpec, **options: Any) -> nn.Module:
    network: Any
    if encoder.library == "torchvision":
        network = torchvision.models.get_model(encoder.architecture)
        network.fc = nn.Identity()
    else:
        # A model file may shape the network, but not tell timm to open other files.
        shape = {
            name: value
            for name, value in encoder.arguments.items()
            if not name.startswith(("pretrained", "checkpoint", "cache"))
        }
        entry_point = timm.models.model_entrypoint(encoder.architecture)
        network = entry_point(**{**shape, "num_classes": 0, **options})
    assert isinstance(network, nn.Module)
    return network


_TIMM_NAMES = {
    r"^embeddings\.cls_token": "cls_token",
    r"^embeddings\.position_embeddings": "pos_embed",
    r"^embeddings\.patch_embeddings\.projection": "patch_embed.proj",
    r"^encoder\.layer": "blocks",
    r"^layernorm\.": "norm.",
    r"layernorm_before": "norm1",
    r"layernorm_after": "norm2",
    r"attention\.output\.dense": "attn.proj",
    r"intermediate\.dense": "mlp.fc1",
    r"output\.dense": "mlp.fc2",
    r"layer_scale(\d)\.lambda1": r"ls\1.gamma",
}
_QUERY = "attention.attention.query"


def with_timm_names(state: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Rename the tensors of a ViT that the transformers library saved. Others are unchanged."""
    if "embeddings.cls_token" not in state:
        return state
    renamed = {}
    for name, tensor in state.items():
        if _QUERY in name:
            parts = [state[name.replace("query", part)] for part in ("query", "key", "value")]
            name, tensor = name.replace(_QUERY, "attn.qkv"), torch.cat(parts)
        elif re.search(r"attention\.(key|value)|^pooler|mask_token", name):
            continue
        for pattern, replacement in _TIMM_NAMES.items():
            name = re.sub(pattern, replacement, name)
        renamed[name] = tensor
    return renamed
