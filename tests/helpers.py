"""Synthetic tissue and tiny encoders, so that most tests need no download and take a moment."""

import csv
import importlib
import json
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import shapely
import tifffile
import timm
import torch
from PIL import Image

from benchmarks.datasets import DATA
from tissuefit.features.methods import METHODS

PATCH = 56
COLOURS = {"blue": (90, 90, 190), "pink": (225, 140, 180), "purple": (120, 50, 130)}
TINY = {
    "resnet18": {"layers": (1, 1, 1, 1), "channels": (8, 16, 16, 24)},
    "vit_small_patch16_224": {"embed_dim": 32, "depth": 4, "num_heads": 2, "patch_size": 8},
}

#: The true regions of the ``slide`` fixture.
DRAWN = ("blue", shapely.box(250, 270, 750, 870)), ("pink", shapely.box(750, 270, 1050, 870))

# In CI the data must be there: a skip would hide that nothing real was tested.
needs_data = pytest.mark.skipif(
    not DATA.is_dir() and not os.environ.get("CI"), reason="the public data sets are not present"
)


def import_extra(name):
    """A module that is hard to install. Its tests are skipped without it, except in CI."""
    return importlib.import_module(name) if os.environ.get("CI") else pytest.importorskip(name)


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


def feature(label, area, **properties):
    if label:
        properties["classification"] = {"name": label, "color": [200, 0, 0]}
    return {"type": "Feature", "geometry": area.__geo_interface__, "properties": properties}


def write_geojson(path, *shapes):
    """Each shape is a feature, or a class and an area."""
    features = [shape if isinstance(shape, dict) else feature(*shape) for shape in shapes]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return path


def write_with_bounds(path, picture, left, top):
    """A Leica slide at 0.5 mpp whose scanned area starts this far into it, as in MRXS."""
    height, width = picture.shape[:2]
    description = f"""<?xml version="1.0"?><scn xmlns="http://www.leica-microsystems.com/scn/2010/10/01">
    <collection sizeX="{500 * (left + width + 300)}" sizeY="{500 * (top + height + 300)}"><image>
    <creationDate>2020-01-01</creationDate><device model="Leica SCN400" version="1"/>
    <pixels><dimension sizeX="{width}" sizeY="{height}" r="0" ifd="0"/></pixels>
    <view sizeX="{500 * width}" sizeY="{500 * height}"
    offsetX="{500 * left}" offsetY="{500 * top}"/>
    <scanSettings><objectiveSettings><objective>20</objective></objectiveSettings>
    <illuminationSettings><numericalAperture>0.4</numericalAperture>
    <illuminationSource>brightfield</illuminationSource>
    </illuminationSettings></scanSettings></image></collection></scn>"""
    scale = {"resolution": (2e4, 2e4), "resolutionunit": "centimeter"}
    tifffile.imwrite(
        path, picture, tile=(256, 256), description=description, metadata=None, **scale
    )
    return path


def damage_tile(path, level, row, column):
    with tifffile.TiffFile(path) as file:
        page = file.series[0].levels[level].keyframe
        index = row * page.chunked[1] + column
        offset, count = page.dataoffsets[index], page.databytecounts[index]
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(bytes(count))


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def python(*arguments, cwd=None, **environment):
    """Run a fresh interpreter."""
    command = [sys.executable, *map(str, arguments)]
    environment = os.environ | {name: str(value) for name, value in environment.items()}
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)


def everything_under(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def use_tiny_encoder(monkeypatch, encoder):
    """Give every method this encoder as its default, and no dense head."""
    for name, method in METHODS.items():
        if method.encoder:
            tiny = replace(method, encoder=str(encoder), levels=(32,), ensemble=())
            monkeypatch.setitem(METHODS, name, tiny)
