"""The pathology encoders at a small size, against the code that their publishers give."""

import json
import shutil

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from huggingface_hub.errors import EntryNotFoundError
from msgspec.structs import replace
from timm.layers import SwiGLUPacked

import tissuefit
from tests.helpers import tissue
from tissuefit import TissuefitError
from tissuefit.features import weights
from tissuefit.features.networks import with_timm_names
from tissuefit.features.registry import CATALOGUE, PATHOLOGY
from tissuefit.model.config import FitConfig

SMALL = {"embed_dim": 48, "num_heads": 2}
GATED = {"mlp_layer": SwiGLUPacked, "act_layer": torch.nn.SiLU, "init_values": 1e-5}
IMAGENET, HALF = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)), ((0.5,) * 3,) * 2
CARDS = {
    "UNI": ("vit_large_patch16_224", {"init_values": 1e-5}, IMAGENET),
    "UNI2-h": (
        "vit_giant_patch14_224",
        GATED | {"depth": 24, "mlp_ratio": 2.66667 * 2, "no_embed_class": True, "reg_tokens": 8},
        IMAGENET,
    ),
    "Virchow2": ("vit_huge_patch14_224", GATED | {"mlp_ratio": 5.3375, "reg_tokens": 4}, IMAGENET),
    "H-optimus-0": (
        "vit_giant_patch14_reg4_dinov2",
        {"img_size": 224},
        ((0.707223, 0.578729, 0.703617), (0.211883, 0.230117, 0.177517)),
    ),
    "GigaPath-Flash": (
        "vit_small_patch16_224",
        GATED | {"mlp_ratio": 2048 / 384},
        IMAGENET,
    ),
    "phikon": ("vit_base_patch16_224", {}, IMAGENET),
    "phikon-v2": ("vit_large_patch16_224", {"init_values": 1.0}, IMAGENET),
    "kaiko_b8": ("vit_base_patch8_224", {}, HALF),
    "lunit_s16": (
        "vit_small_patch16_224",
        {},
        ((0.70322989, 0.53606487, 0.66096631), (0.21716536, 0.26081574, 0.20723464)),
    ),
}


def as_transformers(state):
    """The names of transformers' ViTModel."""
    names = {
        "cls_token": "embeddings.cls_token",
        "pos_embed": "embeddings.position_embeddings",
        "patch_embed.proj": "embeddings.patch_embeddings.projection",
        "blocks": "encoder.layer",
        "norm.": "layernorm.",
        "norm1": "layernorm_before",
        "norm2": "layernorm_after",
        "attn.proj": "attention.output.dense",
        "mlp.fc1": "intermediate.dense",
        "mlp.fc2": "output.dense",
    }
    renamed = {"pooler.dense.bias": torch.zeros(1)}
    for name, tensor in state.items():
        for old, new in names.items():
            name = name.replace(old, new)
        parts = zip(("query", "key", "value"), tensor.chunk(3), strict=True)
        for part, values in parts if "qkv" in name else [("", tensor)]:
            renamed[name.replace("attn.qkv", f"attention.attention.{part}")] = values.clone()
    return renamed


@pytest.mark.parametrize("name", CARDS)
def test_a_short_name_gives_the_published_networks_features(name, tmp_path, monkeypatch):
    architecture, arguments, (mean, std) = CARDS[name]
    torch.manual_seed(0)
    network = timm.create_model(architecture, num_classes=0, **arguments, **SMALL).eval()
    for parameter in network.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    state = as_transformers(network.state_dict()) if name == "phikon" else network.state_dict()
    safetensors.torch.save_file(state, tmp_path / "model.safetensors")
    real = PATHOLOGY[key := name.lower().replace("-", "_")]
    small = replace(real.encoder, arguments=real.encoder.arguments | SMALL)
    monkeypatch.setitem(PATHOLOGY, key, real._replace(encoder=small))

    patch = tissue("pink", 224, 224)
    extractor = tissuefit.PyramidFeatures(encoder=f"{name}={tmp_path}", device="torch-cpu")
    found = extractor.fit_transform([patch])[0]
    pixels = torch.tensor((patch / 255 - mean) / std).float().permute(2, 0, 1)[None]
    with torch.no_grad():
        [last] = network.forward_intermediates(pixels, 1, output_fmt="NLC", intermediates_only=True)
    expected = torch.nn.functional.layer_norm(last, [48]).mean(1)[0]
    np.testing.assert_allclose(found[-48:], expected, atol=1e-4)
    assert extractor.extractor_.describe().licence == real.licence


def test_real_weights_from_transformers_become_timms():
    theirs = weights.read(weights.hub_file("facebook/dinov2-small", weights.HUB_WEIGHTS))
    ours = weights.deserialise(weights.download(CATALOGUE["dinov2_small"]))
    torch.testing.assert_close(with_timm_names(theirs), ours)


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("uni", r"Ask for access at https://huggingface.co/MahmoodLab/UNI.*NC-ND.*uni=FOLDER"),
        ("hf-hub:owkin/phikon", r"Check the connection.*non-commercial.*phikon=FOLDER"),
    ],
)
def test_an_unreachable_encoder_says_how_to_get_it(name, advice, train, monkeypatch):
    def refuse(*_, **__):
        raise OSError("403 Forbidden")

    monkeypatch.setattr(weights, "hf_hub_download", refuse)
    with pytest.raises(TissuefitError, match=advice):
        tissuefit.fit(train, encoder=name)


@pytest.fixture
def uni(tmp_path, monkeypatch):
    """A small UNI, as it is published: a pickle, and LayerScale outside ``model_args``."""
    (folder := tmp_path / "0123abcd").mkdir()
    network = timm.create_model("vit_large_patch16_224", num_classes=0, init_values=0.5, **SMALL)
    torch.save(network.state_dict(), folder / "pytorch_model.bin")
    config = {"architecture": "vit_large_patch16_224", "init_values": 1.0, "model_args": SMALL}
    (folder / "config.json").write_text(json.dumps(config))
    real = PATHOLOGY["uni"]
    small = replace(real.encoder, arguments=real.encoder.arguments | SMALL)
    monkeypatch.setitem(PATHOLOGY, "uni", real._replace(encoder=small))
    return folder


def test_weights_that_the_architecture_has_no_place_for_are_refused(uni, train):
    with pytest.raises(TissuefitError, match=r"no place for blocks\.0\.ls1\.gamma.*NAME=FOLDER"):
        tissuefit.fit(train, encoder=uni)
    with pytest.raises(TissuefitError, match=r"they lack .*reg_token"):
        tissuefit.fit(train, encoder=f"uni2_h={uni}")


@pytest.mark.parametrize("name", ["UNI", "hf-hub:mahmoodlab/uni"])
def test_a_pickle_on_the_hub_needs_no_manual_step(name, uni, train, unseen, tmp_path, monkeypatch):
    def download(repository, file, revision):
        assert repository == "MahmoodLab/UNI"
        if not (uni / file).exists():
            raise EntryNotFoundError(file)
        return uni / file

    monkeypatch.setenv("TISSUEFIT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(weights, "hf_hub_download", download)
    model = tissuefit.fit(train, method="pdbl", encoder=name, levels=[32], device="torch-cpu")
    monkeypatch.setattr(torch, "load", lambda *_, **__: pytest.fail("unpickled again"))
    model.save(tmp_path / "m.tfit", bundle=True)
    assert tissuefit.load(tmp_path / "m.tfit", device="torch-cpu").predict(unseen).labels == (
        model.predict(unseen).labels
    )


@pytest.mark.parametrize("method", ["pdbl", "finetune"])
def test_a_method_keeps_a_pathology_encoders_own_normalisation(method, uni, tiny_vit, tmp_path):
    def mean_of(encoder):
        return FitConfig(method, encoder, [32], int8=False).extractor((56, 56)).recipe.encoder.mean

    own = shutil.copytree(tiny_vit, tmp_path / "own")
    config = json.loads((own / "config.json").read_text())
    config["pretrained_cfg"] = {"mean": [0.7, 0.5, 0.6], "std": [0.2, 0.2, 0.2]}
    (own / "config.json").write_text(json.dumps(config))
    assert mean_of(f"uni={uni}") == IMAGENET[0]
    assert mean_of(own) == (0.7, 0.5, 0.6)
    assert mean_of("resnet18") == mean_of("resnet18.a1_in1k") == (128 / 255,) * 3
