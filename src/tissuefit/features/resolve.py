"""Turning what the user passed as an encoder into an ``Encoder``."""

import copy
import hashlib
import json
import os
from pathlib import Path
from typing import Any

import timm
import torch
from msgspec.structs import replace

from tissuefit.common.errors import TissuefitError, explained
from tissuefit.common.inputs import existing
from tissuefit.common.types import PathLike
from tissuefit.features import weights
from tissuefit.features.catalogue import CATALOGUE
from tissuefit.features.networks import create, missing_keys, skeleton
from tissuefit.features.pathology import PATHOLOGY, published_as
from tissuefit.features.recipe import Encoder, Weights

_STAGES = 4


def resolve(encoder: PathLike | torch.nn.Module, seed: int | None) -> tuple[Encoder, bytes | None]:
    """The encoder, and its weights if they are local. With a ``seed`` they are random."""
    if isinstance(encoder, torch.nn.Module):
        content = (
            weights.serialise(encoder.state_dict()) if seed is None else _random(encoder, seed)
        )
        return Encoder("user", type(encoder).__name__, (), Weights.local(content)), content
    name = os.fspath(encoder)
    short, _, place = name.partition("=")
    found = _by_short_name(short) if isinstance(encoder, str) else None
    if seed is None:
        if found and place:
            path = existing(place)
            state = weights.read(path / weights.HUB_WEIGHTS if path.is_dir() else path)
            content = weights.serialise(state)
            local = replace(Weights.local(content), repository=found.weights.repository)
            return replace(found, weights=local), content
        if found and not found.weights.is_pinned:
            return replace(found, weights=_pin(str(found.weights.repository), None)), None
        if found:
            return found, None
        return _from_name(name)
    if not found and timm.is_model(name):
        found = Encoder("timm", name.partition(".")[0], (), Weights.local(b""))
        found = replace(found, stages=_default_stages(skeleton(found)))
    found = found or _from_name(name)[0]
    content = _random(found, seed)
    return replace(found, weights=Weights.local(content)), content


def _by_short_name(name: str) -> Encoder | None:
    """``UNI2-h`` is ``uni2_h``."""
    key = name.lower().replace("-", "_")
    return PATHOLOGY[key].encoder if key in PATHOLOGY else CATALOGUE.get(key)


def _random(network: Encoder | torch.nn.Module, seed: int) -> bytes:
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        if isinstance(network, Encoder):
            return weights.serialise(create(network).state_dict())
        network = copy.deepcopy(network).cpu()
        for module in network.modules():
            getattr(module, "reset_parameters", lambda: None)()
        return weights.serialise(network.state_dict())


def _from_name(name: str) -> tuple[Encoder, bytes | None]:
    path = Path(name)
    if name.startswith(("hf-hub:", "hf_hub:")):
        return _from_hub(name.partition(":")[2]), None
    if timm.is_model(name):
        with explained(f"--encoder {name}", "See timm.list_pretrained().", RuntimeError):
            published = timm.get_pretrained_cfg(name)
        if published and published.hf_hub_id:
            return _from_hub(published.hf_hub_id), None
    if path.is_dir():
        content = weights.serialise(weights.read(path / weights.HUB_WEIGHTS))
        return _from_config(path / "config.json", Weights.local(content)), content
    if path.is_file():
        return _from_weights_file(path)
    raise TissuefitError(
        f"--encoder {name}: is not a file, a folder or a pretrained timm model. "
        f"Short names are {', '.join([*CATALOGUE, *PATHOLOGY])}."
    )


def _from_hub(name: str) -> Encoder:
    repository, _, wanted = name.partition("@")
    if published := published_as(repository):  # Their own configurations leave out their shapes.
        return replace(published[1].encoder, weights=_pin(repository, wanted or None))
    config = weights.hub_file(repository, "config.json", wanted or None)
    return _from_config(config, _pin(repository, config.parent.name))


def _pin(repository: str, revision: str | None) -> Weights:
    path = weights.hub_file(repository, weights.HUB_WEIGHTS, revision)
    with path.open("rb") as file:
        sha256 = hashlib.file_digest(file, "sha256").hexdigest()
    # The hub's cache keeps each commit in a folder of its name.
    return Weights("hub", sha256, repository, path.parent.name)


def _from_config(file: Path, origin: Weights) -> Encoder:
    remedy = "Give a model as timm saves it: config.json and model.safetensors."
    with explained(f"{file}: is not a timm configuration", remedy, OSError, ValueError, KeyError):
        config = json.loads(file.read_bytes())
        arguments = config.get("model_args", {})
        encoder = Encoder("timm", config["architecture"], (), origin, arguments=arguments)
    settings = config.get("pretrained_cfg", config)
    return replace(
        encoder,
        stages=_default_stages(skeleton(encoder)),
        mean=tuple(settings.get("mean", encoder.mean)),
        std=tuple(settings.get("std", encoder.std)),
    )


def _default_stages(network: Any) -> tuple[str, ...]:
    """The last output at each stride, or four evenly spaced blocks if there is one stride."""
    outputs = list(getattr(network, "feature_info", ()))
    by_stride = {output["reduction"]: output["module"] for output in outputs}
    if len(by_stride) > 1:
        return tuple(name for stride, name in by_stride.items() if stride >= 4)
    ends = sorted({-(-len(outputs) * part // _STAGES) for part in range(1, _STAGES + 1)} - {0})
    return tuple(outputs[end - 1]["module"] for end in ends)


def _from_weights_file(file: Path) -> tuple[Encoder, bytes]:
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
    return replace(CATALOGUE[nearest], weights=Weights.local(content)), content
