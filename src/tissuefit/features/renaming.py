"""A ViT that the transformers library saved, under the names that timm gives its tensors."""

import re

import torch

_NAMES = {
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


def as_timm(state: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Any other state is returned as it is."""
    if "embeddings.cls_token" not in state:
        return state
    renamed = {}
    for name, tensor in state.items():
        if _QUERY in name:
            parts = [state[name.replace("query", part)] for part in ("query", "key", "value")]
            name, tensor = name.replace(_QUERY, "attn.qkv"), torch.cat(parts)
        elif re.search(r"attention\.(key|value)|^pooler|mask_token", name):
            continue
        for pattern, replacement in _NAMES.items():
            name = re.sub(pattern, replacement, name)
        renamed[name] = tensor
    return renamed
