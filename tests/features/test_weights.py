import pytest
import safetensors.torch
import timm
import torch
import torchvision
from msgspec.structs import replace

from tests.helpers import python
from tissuefit import TissuefitError
from tissuefit.features import loading, weights
from tissuefit.features.registry import CATALOGUE
from tissuefit.model.config import FitConfig


def test_a_weights_file_is_matched_to_its_own_architecture(tmp_path):
    for name in ("resnet18", "resnet34"):
        safetensors.torch.save_file(
            timm.create_model(name).state_dict(), tmp_path / "w.safetensors"
        )
        assert (
            loading.resolve_encoder(str(tmp_path / "w.safetensors"), None)[0].architecture == name
        )


def test_weights_with_missing_tensors_are_refused(tmp_path):
    state = timm.create_model("resnet18").state_dict()
    del state["layer3.0.conv1.weight"]
    safetensors.torch.save_file(state, tmp_path / "w.safetensors")
    with pytest.raises(TissuefitError, match=r"w\.safetensors.*layer3\.0\.conv1\.weight"):
        loading.resolve_encoder(str(tmp_path / "w.safetensors"), None)


def test_a_pickle_gives_its_tensors_and_never_runs_its_code(tmp_path):
    class Touching:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    state = timm.create_model("resnet18").state_dict()
    torch.save({"state_dict": state, "epoch": 3}, tmp_path / "w.pth")
    assert loading.resolve_encoder(str(tmp_path / "w.pth"), None).content == weights.serialise(
        state
    )
    torch.save({"a": Touching()}, tmp_path / "w.pth")
    with pytest.raises(TissuefitError, match=r"w\.pth.*holds code"):
        loading.resolve_encoder(str(tmp_path / "w.pth"), None)
    assert not (tmp_path / "ran").exists()


def test_a_larger_networks_weights_are_refused_for_a_smaller_one(tmp_path):
    safetensors.torch.save_file(
        timm.create_model("resnet34").state_dict(), tmp_path / "w.safetensors"
    )
    with pytest.raises(TissuefitError, match=r"no place for layer1\.2"):
        loading.resolve_encoder(f"resnet18={tmp_path / 'w.safetensors'}", None)


def test_every_spelling_of_a_short_name_gives_one_model():
    spellings = "dino_small", "dino-small", "DINO-Small"
    assert len({FitConfig(encoder=name).extractor((56, 56)).identity for name in spellings}) == 1


def test_a_timm_name_is_pinned_by_revision_and_hash():
    assert loading.resolve_encoder("resnet18.a1_in1k", None)[0] == CATALOGUE["resnet18"]


def test_a_changed_download_is_refused(tmp_path, monkeypatch):
    (cached := tmp_path / "model.safetensors").write_bytes(b"other weights")
    monkeypatch.setattr(weights, "hf_hub_download", lambda *_, **__: cached)
    with pytest.raises(TissuefitError, match=r"model\.safetensors.*Delete it"):
        weights.download(CATALOGUE["resnet18"])


def test_shufflenet_comes_from_torchvisions_own_cache(tmp_path, monkeypatch):
    state = torchvision.models.shufflenet_v2_x1_0().state_dict()
    encoder = CATALOGUE["shufflenet_v2"]
    file = tmp_path / "hub" / "checkpoints" / f"shufflenetv2_x1-{encoder.weights.sha256}.pth"
    file.parent.mkdir(parents=True)
    torch.save(state, file)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setattr(torch.hub, "download_url_to_file", lambda *_, **__: pytest.fail("fetched"))
    assert weights.deserialise(weights.download(encoder))["conv1.0.weight"].equal(
        state["conv1.0.weight"]
    )


def test_a_short_name_without_a_revision_is_pinned_on_first_use(monkeypatch):
    unpinned = replace(CATALOGUE["vgg19"].weights, repository="timm/resnet18.a1_in1k")
    monkeypatch.setitem(CATALOGUE, "vgg19", replace(CATALOGUE["resnet18"], weights=unpinned))
    assert loading.resolve_encoder("vgg19", None)[0].weights == CATALOGUE["resnet18"].weights


def test_an_endless_hub_timeout_does_not_stop_a_download(tmp_path):
    script = (
        "from tissuefit.features.weights import hub_file;"
        "hub_file('timm/resnet18.a1_in1k', 'config.json')"
    )
    result = python("-c", script, HF_HUB_ETAG_TIMEOUT=10**9, HF_HUB_CACHE=tmp_path)
    assert result.returncode == 0, result.stderr
