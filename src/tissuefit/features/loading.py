"""Resolving what the user gave as an encoder: a name, a hub repository, a file or a module."""

import copy
import hashlib
import json
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import timm
import torch
from msgspec.structs import replace

from tissuefit.common.arguments import argument
from tissuefit.common.errors import TissuefitError, explain_errors
from tissuefit.common.inputs import existing_path
from tissuefit.common.types import PathLike
from tissuefit.features import weights
from tissuefit.features.networks import check_tensors, create, missing_keys, skeleton
from tissuefit.features.recipe import EncoderSpec, WeightsSource
from tissuefit.features.registry import CATALOGUE, PATHOLOGY, canonical_name, find_pathology_encoder

_STAGES = 4


class ResolvedEncoder(NamedTuple):
    """An encoder whose architecture and weights have been found.

    Attributes:
        content: Its weights as safetensors, if they are local.
        has_own_normalisation: Whether its publisher says how to normalise its input, so that no
            method may choose otherwise. That holds for all but timm's ImageNet models.
    """

    encoder: EncoderSpec
    content: bytes | None
    has_own_normalisation: bool = False


def resolve_encoder(encoder: PathLike | torch.nn.Module, seed: int | None) -> ResolvedEncoder:
    """Find an encoder's architecture and weights.

    With a ``seed`` the weights are random. Otherwise, named weights are checked against the
    architecture.
    """
    if isinstance(encoder, torch.nn.Module):
        content = (
            weights.serialise(encoder.state_dict()) if seed is None else _random(encoder, seed)
        )
        own = EncoderSpec("user", type(encoder).__name__, (), WeightsSource.local(content))
        return ResolvedEncoder(own, content)
    name = os.fspath(encoder)
    short, _, place = canonical_name(name).partition("=")
    found = _by_short_name(short) if isinstance(encoder, str) else None
    if seed is None:
        resolved = _with_weights(found, place) if found else _from_name(name)
        state = weights.deserialise(resolved.content or weights.download(resolved.encoder))
        check_tensors(resolved.encoder, state, place or name)
        is_pathology = bool(find_pathology_encoder(resolved.encoder.weights.repository))
        return resolved._replace(has_own_normalisation=True) if is_pathology else resolved
    if not found and timm.is_model(name):
        found = EncoderSpec("timm", name.partition(".")[0], (), WeightsSource.local(b""))
        found = replace(found, stages=_default_stages(skeleton(found)))
    found = found or _from_name(name).encoder
    content = _random(found, seed)
    return ResolvedEncoder(replace(found, weights=WeightsSource.local(content)), content)


def _by_short_name(name: str) -> EncoderSpec | None:
    return PATHOLOGY[name].encoder if name in PATHOLOGY else CATALOGUE.get(name)


def _with_weights(encoder: EncoderSpec, place: str) -> ResolvedEncoder:
    """The weights in that file or folder, or with no ``place`` the published ones."""
    if place:
        content = weights.serialise(weights.read(existing_path(place)))
        local = replace(WeightsSource.local(content), repository=encoder.weights.repository)
        return ResolvedEncoder(replace(encoder, weights=local), content)
    if encoder.weights.is_pinned:
        return ResolvedEncoder(encoder, None)
    return ResolvedEncoder(
        replace(encoder, weights=_pin(str(encoder.weights.repository), None)), None
    )


def _random(network: EncoderSpec | torch.nn.Module, seed: int) -> bytes:
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        if isinstance(network, EncoderSpec):
            return weights.serialise(create(network).state_dict())
        network = copy.deepcopy(network).cpu()
        for module in network.modules():
            getattr(module, "reset_parameters", lambda: None)()
        return weights.serialise(network.state_dict())


def _from_name(name: str) -> ResolvedEncoder:
    path, lower = Path(name), name.lower()
    if lower.startswith(("hf-hub:", "hf_hub:")):
        return _from_hub(name.partition(":")[2])
    if timm.is_model(name) or (timm.is_model(lower) and not path.exists()):
        with explain_errors(
            f"{argument('encoder', name)}", "See timm.list_pretrained().", RuntimeError
        ):
            published = timm.get_pretrained_cfg(lower)
        if published and published.hf_hub_id:
            return _from_hub(published.hf_hub_id)
    if path.is_dir():
        content = weights.serialise(weights.read(path))
        return _from_config(path / "config.json", WeightsSource.local(content))._replace(
            content=content
        )
    if path.is_file():
        return _from_weights_file(path)
    if find_pathology_encoder(name):
        return _from_hub(name)
    raise TissuefitError(
        f"{argument('encoder', name)}: is not a file, a folder or a pretrained timm model. "
        f"Short names are {', '.join([*CATALOGUE, *PATHOLOGY])}."
    )


def _from_hub(name: str) -> ResolvedEncoder:
    repository, _, wanted = name.partition("@")
    # The hub configurations of pathology encoders leave out their shapes, so use the registry's.
    if published := find_pathology_encoder(repository):
        encoder = published[1].encoder
        origin = _pin(str(encoder.weights.repository), wanted or None)
        return ResolvedEncoder(replace(encoder, weights=origin), None)
    if repository.lower().startswith("timm/"):
        repository = repository.lower()
    config = weights.hub_file(repository, "config.json", wanted or None)
    return _from_config(config, _pin(repository, config.parent.name))


def _pin(repository: str, revision: str | None) -> WeightsSource:
    content, commit, _ = weights.hub_weights(repository, revision)
    return WeightsSource("hub", hashlib.sha256(content).hexdigest(), repository, commit)


def _from_config(file: Path, origin: WeightsSource) -> ResolvedEncoder:
    remedy = (
        "Give a model as timm saves it, with config.json beside its weights. For one with a short "
        f"name, pass {argument('encoder', 'NAME=FOLDER')}."
    )
    with explain_errors(
        f"{file}: is not a timm configuration", remedy, OSError, ValueError, KeyError
    ):
        config = json.loads(file.read_bytes())
        arguments = config.get("model_args", {})
        encoder = EncoderSpec("timm", config["architecture"], (), origin, arguments=arguments)
    settings = config.get("pretrained_cfg", config)
    encoder = replace(
        encoder,
        stages=_default_stages(skeleton(encoder)),
        mean=tuple(settings.get("mean", encoder.mean)),
        std=tuple(settings.get("std", encoder.std)),
    )
    name = f"{encoder.architecture}.{settings.get('tag')}"
    is_timm_pretrained = name in timm.list_pretrained() and np.allclose(
        timm.get_pretrained_cfg(name).mean, encoder.mean
    )
    return ResolvedEncoder(encoder, None, "mean" in settings and not is_timm_pretrained)


def _default_stages(network: Any) -> tuple[str, ...]:
    """The last output at each stride, or four evenly spaced blocks if there is one stride."""
    outputs = list(getattr(network, "feature_info", ()))
    by_stride = {output["reduction"]: output["module"] for output in outputs}
    if len(by_stride) > 1:
        return tuple(name for stride, name in by_stride.items() if stride >= 4)
    ends = sorted({-(-len(outputs) * part // _STAGES) for part in range(1, _STAGES + 1)} - {0})
    return tuple(outputs[end - 1]["module"] for end in ends)


def _from_weights_file(file: Path) -> ResolvedEncoder:
    state = weights.read(file)
    # ResNet34's weights include all of ResNet18's keys, so the largest match is the right one.
    networks = {name: skeleton(encoder) for name, encoder in CATALOGUE.items()}
    shared = {name: len(state.keys() & net.state_dict().keys()) for name, net in networks.items()}
    nearest = max(networks, key=lambda name: (shared[name], -len(networks[name].state_dict())))
    if missing := missing_keys(networks[nearest], state):
        raise TissuefitError(
            f"{file}: holds no complete encoder with a short name ({nearest} would need "
            f"{missing[0]}). For other timm models, give a folder with config.json too."
        )
    content = weights.serialise(state)
    return ResolvedEncoder(
        replace(CATALOGUE[nearest], weights=WeightsSource.local(content)), content
    )
