"""Synthetic tissue and tiny encoders, so that most tests need no download and take a moment."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from PIL import Image

from benchmarks.datasets import DATA

PATCH = 56
COLOURS = {"blue": (90, 90, 190), "pink": (225, 140, 180), "purple": (120, 50, 130)}
TINY = {
    "resnet18": {"layers": (1, 1, 1, 1), "channels": (8, 16, 16, 24)},
    "vit_small_patch16_224": {"embed_dim": 32, "depth": 4, "num_heads": 2, "patch_size": 8},
}

# In CI the data must be there: a skip would hide that nothing real was tested.
needs_data = pytest.mark.skipif(
    not DATA.is_dir() and not os.environ.get("CI"), reason="the public data sets are not present"
)


class OwnNet(torch.nn.Module):
    """What a user might bring."""

    def __init__(self):
        super().__init__()
        self.first = torch.nn.Sequential(torch.nn.Conv2d(3, 6, 3, 2, 1), torch.nn.ReLU())
        self.second = torch.nn.Sequential(torch.nn.Conv2d(6, 10, 3, 2, 1), torch.nn.ReLU())

    def forward(self, images):
        return self.second(self.first(images)).mean((2, 3))


def tissue(name, height=PATCH, width=PATCH, seed=0):
    rng = np.random.default_rng(seed)
    noise = rng.normal(0, 12, (height, width, 1)) + rng.normal(0, 3, 3)
    return (np.array(COLOURS[name]) + noise).clip(0, 255).astype(np.uint8)


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)
    return path


def write_classes(folder, count=12, seed=0, names=COLOURS, size=(PATCH, PATCH)):
    for name in names:
        for index in range(count):
            save(folder / name / f"{index}.png", tissue(name, size[1], size[0], seed + index))
    return folder


def write_encoder(folder, architecture):
    """A timm model with random weights, saved as the hub stores one."""
    torch.manual_seed(0)
    folder.mkdir()
    state = timm.create_model(architecture, **TINY[architecture]).state_dict()
    safetensors.torch.save_file(state, folder / "model.safetensors")
    config = {"architecture": architecture, "model_args": TINY[architecture]}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def python(*arguments, cwd=None, **environment):
    """Run a fresh interpreter."""
    command = [sys.executable, *map(str, arguments)]
    environment = os.environ | {name: str(value) for name, value in environment.items()}
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)


def everything_under(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}
