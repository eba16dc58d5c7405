"""Encoders with short names.

Weights with a revision are pinned, and resolve with no network. Others are pinned on first use.
"""

from tissuefit.features.pathology import PATHOLOGY
from tissuefit.features.recipe import Encoder, Weights

_RESNET = ("layer1", "layer2", "layer3", "layer4")
_VIT_SMALL = ("blocks.2", "blocks.5", "blocks.8", "blocks.11")


def _timm(name: str, stages: tuple[str, ...], revision: str, sha256: str) -> Encoder:
    weights = Weights("hub", sha256, f"timm/{name}", revision)
    return Encoder("timm", name.partition(".")[0], stages, weights)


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
    "shufflenet_v2": Encoder(
        "torchvision",
        "shufflenet_v2_x1_0",
        ("stage2", "stage3", "stage4"),
        Weights("torchvision", "5666bf0f80"),
    ),
    "vgg16": _timm(
        "vgg16.tv_in1k",
        ("features.4", "features.9", "features.16", "features.23", "features.30"),
        "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f",
        "57b026918159a6bf9faf8405c3a551903768e7138989d9c6224a14227203fad8",
    ),
    "vgg19": Encoder(
        "timm",
        "vgg19",
        ("features.4", "features.9", "features.18", "features.27", "features.36"),
        Weights("hub", "0" * 64, "timm/vgg19.tv_in1k"),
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
