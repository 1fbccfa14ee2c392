"""A small convolutional network."""

from collections import OrderedDict
from math import ceil

from torch import nn

from fedmerit.documents.spec import Plan

_MAX_GRID = 8


def cnn(plan: Plan) -> nn.Module:
    channels, height, width = plan.data.input_shape
    grid = (min(ceil(height / 4), _MAX_GRID), min(ceil(width / 4), _MAX_GRID))
    layers: OrderedDict[str, nn.Module] = OrderedDict(
        conv1=nn.Conv2d(channels, 16, 3, padding=1),
        pool1=nn.MaxPool2d(2, ceil_mode=True),
        relu1=nn.ReLU(),
        conv2=nn.Conv2d(16, 32, 3, padding=1),
        pool2=nn.MaxPool2d(2, ceil_mode=True),
        relu2=nn.ReLU(),
        grid=nn.AdaptiveAvgPool2d(grid),
        flatten=nn.Flatten(),
        output=nn.Linear(32 * grid[0] * grid[1], plan.data.outputs),
    )
    return nn.Sequential(layers)
