"""A linear head on a frozen, pretrained ResNet-18.

The layers are written out, under timm's names, so that the task's hash of this file covers them
and no member needs a torchvision that matches its torch.
"""

from collections import OrderedDict

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn
from torch.nn import functional

WEIGHTS = "timm/resnet18.a1_in1k"
SIDE = 96
"""Images are resized to this. The weights were trained at 224, which takes five times as long."""
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class AsImageNet(nn.Module):
    """From grey or RGB pixels between 0 and 1."""

    def forward(self, x):
        x = functional.interpolate(x, (SIDE, SIDE), mode="bilinear").expand(-1, 3, -1, -1)
        mean, std = (x.new_tensor(one).view(3, 1, 1) for one in (IMAGENET_MEAN, IMAGENET_STD))
        return (x - mean) / std


class Block(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        stride = outputs // inputs
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.downsample = nn.Identity()
        if stride > 1:
            shortcut = nn.Conv2d(inputs, outputs, 1, stride, bias=False)
            self.downsample = nn.Sequential(shortcut, nn.BatchNorm2d(outputs))

    def forward(self, x):
        change = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu()))
        return (change + self.downsample(x)).relu()


def backbone(inputs):
    """Frozen, and run once on each set of rows."""
    layers = OrderedDict(
        prepare=AsImageNet(),
        conv1=nn.Conv2d(3, 64, 7, 2, padding=3, bias=False),
        bn1=nn.BatchNorm2d(64),
        act1=nn.ReLU(),
        maxpool=nn.MaxPool2d(3, 2, padding=1),
    )
    for number, (before, width) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], 1):
        layers[f"layer{number}"] = nn.Sequential(Block(before, width), Block(width, width))
    network = nn.Sequential(layers | {"pool": nn.AdaptiveAvgPool2d(1), "flatten": nn.Flatten()})
    state = load_file(hf_hub_download(WEIGHTS, "model.safetensors"))
    network.load_state_dict({name: one for name, one in state.items() if not name.startswith("fc")})
    return network


def build(inputs, outputs):
    """All that is trained, and all that travels."""
    return nn.Sequential(
        nn.LayerNorm(inputs, elementwise_affine=False), nn.Linear(*inputs, outputs)
    )


def optimizer(parameters, training):
    return torch.optim.AdamW(parameters, training.learning_rate, weight_decay=training.weight_decay)
