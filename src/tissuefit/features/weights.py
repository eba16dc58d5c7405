"""Fetching an encoder's weights, and checking that they are the ones a model was fitted on."""

import hashlib
from contextlib import AbstractContextManager
from pathlib import Path

import safetensors.torch
import torch
import torchvision
from huggingface_hub import hf_hub_download

from tissuefit.common.errors import TissuefitError, WeightsError, explained
from tissuefit.features.pathology import published_as
from tissuefit.features.recipe import Encoder

HUB_WEIGHTS = "model.safetensors"
_OFFLINE = (
    "Check the name and the connection. Offline, give --encoder a local folder or weights file, "
    "or use a model that was fitted with --bundle."
)
_CONVERSION = (
    "import torch, safetensors.torch as s; "
    f"s.save_file(torch.load('pytorch_model.bin', 'cpu', weights_only=True), '{HUB_WEIGHTS}')"
)

State = dict[str, torch.Tensor]


def hub_file(repository: str, name: str, revision: str | None = None) -> Path:
    with _downloading(f"{repository}/{name}", _how_to_get(repository)):
        return Path(hf_hub_download(repository, name, revision=revision))


def download(encoder: Encoder) -> bytes:
    """The published weights, as the bytes of a safetensors file."""
    weights = encoder.weights
    if weights.source == "torchvision":
        published = torchvision.models.get_model_weights(encoder.architecture)["IMAGENET1K_V1"]
        with _downloading(published.url, _OFFLINE):
            return serialise(published.get_state_dict(check_hash=True, weights_only=True))
    file = hub_file(str(weights.repository), HUB_WEIGHTS, weights.revision)
    content = file.read_bytes()
    if hashlib.sha256(content).hexdigest() != weights.sha256:
        raise TissuefitError(
            f"{file.resolve()}: is not the weights file that was published as "
            f"{weights.repository}. Delete it, and it will be downloaded again."
        )
    return content


def serialise(state: State) -> bytes:
    """Tensors only, so that a file's metadata, which may hold paths, is left behind."""
    return safetensors.torch.save(
        {name: tensor.detach().cpu().contiguous().clone() for name, tensor in state.items()}
    )


def deserialise(content: bytes) -> State:
    remedy = "Fit the model again."
    with explained("The model's weights are damaged", remedy, safetensors.SafetensorError):
        return safetensors.torch.load(content)


def read(file: Path) -> State:
    remedy = "Give a .safetensors file: safetensors.torch.save_file writes one from a state dict."
    if not file.exists() and file.with_name("pytorch_model.bin").exists():
        raise TissuefitError(
            f"{file.parent}: its weights are a pickle, which is never loaded. In that folder, "
            f'convert them: python -c "{_CONVERSION}"'
        )
    if file.suffix.lower() != ".safetensors":
        raise TissuefitError(f"{file}: weights stored as a pickle are never loaded. {remedy}")
    with explained(f"{file}: cannot be read", remedy, OSError, safetensors.SafetensorError):
        return safetensors.torch.load_file(file)


def _how_to_get(repository: str) -> str:
    if not (found := published_as(repository)):
        return _OFFLINE
    name, published = found
    page = f"https://huggingface.co/{repository}"
    access = f"Ask for access at {page}, and then run hf auth login"
    return (
        f"{access if published.gated else 'Check the connection'}. Its licence is "
        f"{published.licence}. Or copy its {HUB_WEIGHTS} into a folder, and pass --encoder "
        f"{name}=FOLDER. If it comes only as a pickle, which tissuefit never loads, convert that: "
        f'python -c "{_CONVERSION}"'
    )


def _downloading(what: str, remedy: str) -> AbstractContextManager[None]:
    return explained(
        f"{what}: could not be downloaded",
        remedy,
        Exception,  # The hub client, urllib and the HTTP stack share no narrower type.
        as_a=WeightsError,
    )
