"""Fetching an encoder's weights, and checking that they are the ones a model was fitted on."""

import hashlib
import pickle
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import NamedTuple

import safetensors.torch
import torch
import torchvision
from huggingface_hub import constants, hf_hub_download
from huggingface_hub.errors import EntryNotFoundError

from tissuefit.common import cache
from tissuefit.common.arguments import argument
from tissuefit.common.errors import TissuefitError, WeightsError, explain_errors
from tissuefit.features.recipe import EncoderSpec
from tissuefit.features.registry import find_pathology_encoder

HUB_WEIGHTS, PICKLED_WEIGHTS = "model.safetensors", "pytorch_model.bin"

# httpcore2 fails if told to wait over 24 days, which is how some mirrors say "wait for ever".
constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, 24 * 3600)

State = dict[str, torch.Tensor]


class HubWeights(NamedTuple):
    #: The bytes of a safetensors file.
    content: bytes
    revision: str
    #: Where they are kept on this computer.
    file: Path


def hub_file(repository: str, name: str, revision: str | None = None) -> Path:
    with _downloading(f"{repository}/{name}", _how_to_get(repository)):
        return Path(hf_hub_download(repository, name, revision=revision))


def hub_weights(repository: str, revision: str | None) -> HubWeights:
    """Weights that are published only as a pickle are converted once, and kept in the cache."""
    with _downloading(repository, _how_to_get(repository)):
        try:
            file = Path(hf_hub_download(repository, HUB_WEIGHTS, revision=revision))
        except EntryNotFoundError:
            file = Path(hf_hub_download(repository, PICKLED_WEIGHTS, revision=revision))
    commit = file.parent.name  # The hub's cache keeps each commit in a folder of its name.
    if file.name == HUB_WEIGHTS:
        return HubWeights(file.read_bytes(), commit, file.resolve())
    converted = cache.entry_path(".safetensors", repository, commit)
    with suppress(OSError):
        return HubWeights(converted.read_bytes(), commit, converted)
    cache.store(converted, content := serialise(read(file)))
    return HubWeights(content, commit, file.resolve())


def download(encoder: EncoderSpec) -> bytes:
    """The published weights, as the bytes of a safetensors file."""
    weights = encoder.weights
    if weights.source == "torchvision":
        published = torchvision.models.get_model_weights(encoder.architecture)["IMAGENET1K_V1"]
        with _downloading(published.url, _offline_advice()):
            return serialise(published.get_state_dict(check_hash=True, weights_only=True))
    content, _, file = hub_weights(str(weights.repository), weights.revision)
    if hashlib.sha256(content).hexdigest() != weights.sha256:
        raise TissuefitError(
            f"{file}: is not the weights file that was published as "
            f"{weights.repository}. Delete it, and it will be downloaded again."
        )
    return content


def serialise(state: State) -> bytes:
    """A state dict as safetensors bytes. It carries no metadata, which could hold paths."""
    return safetensors.torch.save(
        {name: tensor.detach().cpu().contiguous().clone() for name, tensor in state.items()}
    )


def deserialise(content: bytes) -> State:
    remedy = "Fit the model again."
    with explain_errors("The model's weights are damaged", remedy, safetensors.SafetensorError):
        return safetensors.torch.load(content)


def read(path: Path) -> State:
    """The tensors in a weights file, or in the one that a folder holds. No code in it is run."""
    if path.is_dir():
        is_pickled = (path / PICKLED_WEIGHTS).exists() and not (path / HUB_WEIGHTS).exists()
        path /= PICKLED_WEIGHTS if is_pickled else HUB_WEIGHTS
    problem = f"{path}: cannot be read as weights"
    remedy = "Give a .safetensors file, or a state dict that torch.save wrote."
    with explain_errors(problem, remedy, Exception):  # Unpickling raises many unrelated types.
        if path.suffix.lower() == ".safetensors":
            return safetensors.torch.load_file(path)
        try:
            state = torch.load(path, "cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            raise ValueError("it is damaged, or holds code as well as tensors") from error
        state = state.get("state_dict") or state.get("model") or state
        if not state or not all(isinstance(tensor, torch.Tensor) for tensor in state.values()):
            raise ValueError("it is not a state dict")
        return dict(state)


def _how_to_get(repository: str) -> str:
    if not (found := find_pathology_encoder(repository)):
        return _offline_advice()
    name, published = found
    page = f"https://huggingface.co/{repository}"
    access = f"Ask for access at {page}, and then run hf auth login"
    return (
        f"{access if published.gated else 'Check the connection'}. Its licence is "
        f"{published.licence}. Or copy its {HUB_WEIGHTS} or {PICKLED_WEIGHTS} into a folder, and "
        f"pass {argument('encoder', name + '=FOLDER')}."
    )


def _downloading(what: str, remedy: str) -> AbstractContextManager[None]:
    return explain_errors(
        f"{what}: could not be downloaded",
        remedy,
        Exception,  # The hub client, urllib and the HTTP stack share no narrower type.
        as_a=WeightsError,
    )


def _offline_advice() -> str:
    return (
        f"Check the name and the connection. Offline, give {argument('encoder')} a local folder "
        f"or weights file, or use a model that was saved with {argument('bundle', True)}."
    )
