"""Writes ResNet50 with a PDBL head as TorchScript. Runs in WSInfer's own environment.

Usage: python wsinfer_model.py WEIGHTS.safetensors HEAD.safetensors OUT.pt
"""

import sys

import torch
import torchvision
from safetensors.torch import load_file


class Pooled(torch.nn.Module):
    def __init__(self, weights, head):
        super().__init__()
        net = torchvision.models.resnet50()
        net.load_state_dict(weights)
        self.stem = torch.nn.Sequential(net.conv1, net.bn1, net.relu, net.maxpool)
        self.stages = torch.nn.ModuleList([net.layer1, net.layer2, net.layer3, net.layer4])
        self.head = torch.nn.Linear(*head["weights"].shape)
        self.head.load_state_dict({"weight": head["weights"].T, "bias": head["bias"]})

    def forward(self, images):
        maps, pooled = self.stem(images), []
        for stage in self.stages:
            maps = stage(maps)
            pooled.append(maps.mean((2, 3)))
        return self.head(torch.cat(pooled, 1))


if __name__ == "__main__":
    model = Pooled(load_file(sys.argv[1]), load_file(sys.argv[2])).eval()
    torch.jit.trace(model, torch.zeros(1, 3, 224, 224)).save(sys.argv[3])
