"""Encoders that were trained on histology, with what their publishers ask of a user."""

from typing import Any, NamedTuple

from msgspec.structs import replace

from tissuefit.features.recipe import Channels, Encoder, Weights


class Published(NamedTuple):
    encoder: Encoder
    licence: str
    #: Whether its hub page asks for an account and an agreement.
    gated: bool


def _vit(
    repository: str,
    architecture: str,
    depth: int,
    normalisation: tuple[Channels, Channels] | None = None,
    **arguments: Any,
) -> Encoder:
    stages = tuple(f"blocks.{depth * quarter // 4 - 1}" for quarter in range(1, 5))
    shape = {"img_size": 224, "depth": depth, **arguments}
    weights = Weights("hub", "0" * 64, repository)
    encoder = Encoder("timm", architecture, stages, weights, arguments=shape)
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
    "uni": Published(_vit("MahmoodLab/UNI", _L16, 24, init_values=1e-5), _NC_ND, True),
    "uni2_h": Published(_vit("MahmoodLab/UNI2-h", _SWIGLU, 24, reg_tokens=8), _NC_ND, True),
    "virchow2": Published(_vit("paige-ai/Virchow2", _SWIGLU, 32, None, **_VIRCHOW), _NC_ND, True),
    "h_optimus_0": Published(
        _vit("bioptimus/H-optimus-0", _SWIGLU, 40, _OPTIMUS), "Apache 2.0", True
    ),
    "gigapath_flash": Published(
        _vit("prov-gigapath/prov-gigapath-flash", _SWIGLU, 12, None, **_FLASH), "Apache 2.0", True
    ),
    "phikon": Published(_vit("owkin/phikon", _B16, 12), "Owkin non-commercial", False),
    "phikon_v2": Published(
        _vit("owkin/phikon-v2", _L16, 24, init_values=1.0), "Owkin non-commercial", False
    ),
    **{
        f"kaiko_{size}": Published(
            _vit(f"1aurent/{name}.kaiko_ai_towards_large_pathology_fms", name, 12, _KAIKO),
            "Kaiko non-commercial",
            False,
        )
        for size, name in {"s16": _S16, "s8": _S8, "b16": _B16, "b8": _B8}.items()
    },
    **{
        f"lunit_{size}": Published(
            _vit(f"1aurent/{name}.lunit_dino", name, 12, _LUNIT), "Lunit non-commercial", False
        )
        for size, name in {"s16": _S16, "s8": _S8}.items()
    },
}


def published_as(repository: str | None) -> tuple[str, Published] | None:
    """The short name and terms of a hub repository, in any letter case, if it is one of these."""
    for name, published in PATHOLOGY.items():
        if str(published.encoder.weights.repository).lower() == (repository or "").lower():
            return name, published
    return None
