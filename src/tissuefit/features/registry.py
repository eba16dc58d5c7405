"""The encoders that have short names: general ones, and those trained on histology.

Weights with a revision are pinned, and resolve with no network. Others are pinned on first use.
"""

from typing import Any, NamedTuple

from msgspec.structs import replace

from tissuefit.features.recipe import Channels, EncoderSpec, WeightsSource


class PathologyEncoder(NamedTuple):
    """An encoder that was trained on histology, with its publisher's terms."""

    encoder: EncoderSpec
    licence: str
    #: Whether its hub page asks for an account and an agreement.
    gated: bool


def _vit(
    repository: str,
    architecture: str,
    depth: int,
    normalisation: tuple[Channels, Channels] | None = None,
    **arguments: Any,
) -> EncoderSpec:
    stages = tuple(f"blocks.{depth * quarter // 4 - 1}" for quarter in range(1, 5))
    shape = {"img_size": 224, "depth": depth, **arguments}
    weights = WeightsSource("hub", "0" * 64, repository)
    encoder = EncoderSpec("timm", architecture, stages, weights, arguments=shape)
    mean, std = normalisation or (encoder.mean, encoder.std)
    return replace(encoder, mean=mean, std=std)


#: timm's one architecture with SwiGLU and register tokens, which arguments can reshape.
_SWIGLU = "vit_giant_patch14_reg4_dinov2"
_S16, _S8 = "vit_small_patch16_224", "vit_small_patch8_224"
_B16, _B8, _L16 = "vit_base_patch16_224", "vit_base_patch8_224", "vit_large_patch16_224"
_OPTIMUS = (0.707223, 0.578729, 0.703617), (0.211883, 0.230117, 0.177517)
_KAIKO = (0.5, 0.5, 0.5), (0.5, 0.5, 0.5)
_LUNIT = (0.70322989, 0.53606487, 0.66096631), (0.21716536, 0.26081574, 0.20723464)
_VIRCHOW = {"embed_dim": 1280, "num_heads": 16, "mlp_ratio": 5.3375, "no_embed_class": False}
_FLASH = {"patch_size": 16, "embed_dim": 384, "num_heads": 6, "mlp_ratio": 2048 / 384}
_FLASH |= {"reg_tokens": 0, "no_embed_class": False}
_NC_ND = "CC BY-NC-ND 4.0"

PATHOLOGY = {
    "uni": PathologyEncoder(_vit("MahmoodLab/UNI", _L16, 24, init_values=1e-5), _NC_ND, True),
    "uni2_h": PathologyEncoder(_vit("MahmoodLab/UNI2-h", _SWIGLU, 24, reg_tokens=8), _NC_ND, True),
    "virchow2": PathologyEncoder(
        _vit("paige-ai/Virchow2", _SWIGLU, 32, None, **_VIRCHOW), _NC_ND, True
    ),
    "h_optimus_0": PathologyEncoder(
        _vit("bioptimus/H-optimus-0", _SWIGLU, 40, _OPTIMUS), "Apache 2.0", True
    ),
    "gigapath_flash": PathologyEncoder(
        _vit("prov-gigapath/prov-gigapath-flash", _SWIGLU, 12, None, **_FLASH), "Apache 2.0", True
    ),
    "phikon": PathologyEncoder(_vit("owkin/phikon", _B16, 12), "Owkin non-commercial", False),
    "phikon_v2": PathologyEncoder(
        _vit("owkin/phikon-v2", _L16, 24, init_values=1.0), "Owkin non-commercial", False
    ),
    **{
        f"kaiko_{size}": PathologyEncoder(
            _vit(f"1aurent/{name}.kaiko_ai_towards_large_pathology_fms", name, 12, _KAIKO),
            "Kaiko non-commercial",
            False,
        )
        for size, name in {"s16": _S16, "s8": _S8, "b16": _B16, "b8": _B8}.items()
    },
    **{
        f"lunit_{size}": PathologyEncoder(
            _vit(f"1aurent/{name}.lunit_dino", name, 12, _LUNIT), "Lunit non-commercial", False
        )
        for size, name in {"s16": _S16, "s8": _S8}.items()
    },
}


def find_pathology_encoder(repository: str | None) -> tuple[str, PathologyEncoder] | None:
    """The short name and terms of a hub repository, in any letter case, if it is one of these."""
    for name, published in PATHOLOGY.items():
        if str(published.encoder.weights.repository).lower() == (repository or "").lower():
            return name, published
    return None


_RESNET = ("layer1", "layer2", "layer3", "layer4")
_VIT_SMALL = ("blocks.2", "blocks.5", "blocks.8", "blocks.11")


def _timm(name: str, stages: tuple[str, ...], revision: str, sha256: str) -> EncoderSpec:
    weights = WeightsSource("hub", sha256, f"timm/{name}", revision)
    return EncoderSpec("timm", name.partition(".")[0], stages, weights)


CATALOGUE = {
    "resnet18": _timm(
        "resnet18.a1_in1k",
        _RESNET,
        "491b427b45c94c7fb0e78b5474cc919aff584bbf",
        "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
    ),
    "resnet34": _timm(
        "resnet34.tv_in1k",
        _RESNET,
        "1b7b21cca82ff974d341713f777bf740c2db38c4",
        "0bb82595a564991a9d424708b33f5d843f5aaed7f6c0886ff10849ff97022235",
    ),
    "resnet50": _timm(
        "resnet50.tv_in1k",
        _RESNET,
        "78f3ecfdb38e06d9b8397f662e7ab8fee96026fa",
        "5d061a3c593d795bfe682d9b152bafbcf550579873492def3515b46db1189888",
    ),
    "efficientnet_b0": _timm(
        "efficientnet_b0.ra_in1k",
        ("blocks.1", "blocks.2", "blocks.4", "bn2"),
        "1b5383e5f79cc0f7fc067e372f8f26a5fa73f26a",
        "d569899762ea9b1384ee07f4af64805cf8caa1c55f9253ebb1080dc40e87a2cd",
    ),
    "shufflenet_v2": EncoderSpec(
        "torchvision",
        "shufflenet_v2_x1_0",
        ("stage2", "stage3", "stage4"),
        WeightsSource("torchvision", "5666bf0f80"),
    ),
    "vgg16": _timm(
        "vgg16.tv_in1k",
        ("features.4", "features.9", "features.16", "features.23", "features.30"),
        "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f",
        "57b026918159a6bf9faf8405c3a551903768e7138989d9c6224a14227203fad8",
    ),
    "vgg19": EncoderSpec(
        "timm",
        "vgg19",
        ("features.4", "features.9", "features.18", "features.27", "features.36"),
        WeightsSource("hub", "0" * 64, "timm/vgg19.tv_in1k"),
    ),
    "dino_small": _timm(
        "vit_small_patch16_224.dino",
        _VIT_SMALL,
        "10e440b8a34dfd657a90f2fcaa988c6b6a2f0da4",
        "8d4795b8e4e327c6d841e15a2e3e6d88c45346256a43f8cdae8c26d92c806f7a",
    ),
    "dinov2_small": _timm(
        "vit_small_patch14_dinov2.lvd142m",
        _VIT_SMALL,
        "4610ca143709d58a633b6397a74412c2c3842454",
        "04d27f3400d059fc0cfd7d17dd1909a75bf3ea8fb3eeb48b97cb99e57ee20081",
    ),
}

#: Architectures measured to be both faster and as accurate in int8.
INT8_ARCHITECTURES = frozenset(
    CATALOGUE[name].architecture
    for name in ("resnet18", "resnet34", "resnet50", "vgg16", "dino_small", "dinov2_small")
)


def canonical_name(name: str) -> str:
    """One spelling for a short name, alone or before ``=FOLDER``: ``UNI2-h`` is ``uni2_h``.

    Any other name is returned as it is.
    """
    short, equals, place = name.partition("=")
    short = short.lower().replace("-", "_")
    return short + equals + place if short in CATALOGUE or short in PATHOLOGY else name
