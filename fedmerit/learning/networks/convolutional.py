"""A small convolutional network, and ResNet-20."""

from abc import abstractmethod
from collections import OrderedDict
from functools import partial
from math import ceil, prod

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedmerit.errors import InputError
from fedmerit.formats.learning import Scoring, Training
from fedmerit.formats.schema import Schema
from fedmerit.formats.tensors import Rows
from fedmerit.learning.devices import image_format
from fedmerit.learning.family import Defaults, LocalRound
from fedmerit.learning.networks.network import Forward, NetworkFamily

_MAX_GRID = 8
_PIXELS_PER_BATCH = {"cpu": 2**15, "cuda": 2**20}
"""A CPU's batch should stay in its caches, and a GPU's should fill it."""


class _Convolutional(NetworkFamily):
    """A network for images. In float64, which settles doubts, it runs just as it is written."""

    is_slow_to_run = True
    training: Training

    @abstractmethod
    def streamlined(self, network: nn.Module, order: torch.memory_format) -> Forward:
        """Return a faster equivalent of `network` as it is now, for images in that format."""

    @classmethod
    def defaults(cls, kind: str, schema: Schema, validation_rows: int) -> Defaults:
        usual = super().defaults(kind, schema, validation_rows)
        training = cls.training.model_copy(update={"caution": usual.training.caution})
        return usual._replace(training=training, scoring=Scoring(evaluations=80, estimator="ends"))

    def _fit(
        self, network: nn.Module, inputs: Rows, rows: Rows, at: LocalRound, seed: list[int]
    ) -> None:
        if not self.plan.dp_sgd:  # Opacus takes every layer's inputs for contiguous
            network.to(memory_format=image_format(at.device))  # type: ignore[call-overload]
        super()._fit(network, inputs, rows, at, seed)

    def rows_per_batch(self, rows: Tensor, dtype: torch.dtype) -> int:
        if dtype != torch.float32:
            return super().rows_per_batch(rows, dtype)
        return _PIXELS_PER_BATCH[rows.device.type] // prod(rows.shape[2:])

    def forward(self, network: nn.Module, dtype: torch.dtype, device: str) -> Forward:
        if dtype != torch.float32:
            return network
        order = image_format(device)
        run = self.streamlined(network, order)
        return lambda batch: run(batch.to(memory_format=order))

    @property
    def _image(self) -> tuple[int, int, int]:
        if self.plan.data.image is None:
            raise InputError(
                f"model kind {self.plan.model.kind!r} needs images, but the data is a table; use "
                "linear or mlp or rules"
            )
        return self.plan.data.image


class Cnn(_Convolutional):
    """Two convolutions, each with pooling, and a linear layer."""

    extrapolates = True
    training = Training(
        learning_rate=0.05, momentum=0.9, epochs=2, max_steps=100, max_batch_size=64
    )

    @property
    def _grid(self) -> tuple[int, int]:
        """The sides of what the output layer is given."""
        _, height, width = self._image
        return min(ceil(height / 4), _MAX_GRID), min(ceil(width / 4), _MAX_GRID)

    def build(self) -> nn.Module:
        (channels, *sides), grid = self._image, self._grid
        layers: OrderedDict[str, nn.Module] = OrderedDict(
            conv1=nn.Conv2d(channels, 16, 3, padding=1),
            pool1=nn.MaxPool2d(2, ceil_mode=True),
            relu1=nn.ReLU(),
            conv2=nn.Conv2d(16, 32, 3, padding=1),
            pool2=nn.MaxPool2d(2, ceil_mode=True),
            relu2=nn.ReLU(),
            grid=nn.AdaptiveAvgPool2d(grid) if max(sides) > 4 * _MAX_GRID else nn.Identity(),
            flatten=nn.Flatten(),
            output=nn.Linear(32 * grid[0] * grid[1], self.target.outputs),
        )
        return nn.Sequential(layers)

    def streamlined(self, network: nn.Module, order: torch.memory_format) -> Forward:
        conv1, _, _, conv2, _, _, grid, _, output = network.children()
        convolutions = [
            (conv.get_parameter("weight").to(memory_format=order), conv.get_parameter("bias"))
            for conv in (conv1, conv2)
        ]

        # The output layer's weights follow the images' order, so that no batch is copied for it.
        axes = (0, 2, 3, 1) if order == torch.channels_last else (0, 1, 2, 3)
        assert isinstance(output, nn.Linear)
        weights = output.weight.view(output.out_features, -1, *self._grid).permute(axes)
        last = partial(functional.linear, weight=weights.flatten(1), bias=output.bias)

        def run(x: Tensor) -> Tensor:
            for weight, bias in convolutions:
                x = _pooled(functional.conv2d(x, weight, bias, padding=1)).relu_()
            logits: Tensor = last(grid(x).permute(axes).flatten(1))
            return logits

        return run


def _pooled(x: Tensor) -> Tensor:
    """Return 2 x 2 max-pooling. Torch's own also notes the indexes, which only training needs."""
    if x.shape[2] % 2 or x.shape[3] % 2:
        return functional.max_pool2d(x, 2, ceil_mode=True)
    rows = torch.maximum(x[:, :, ::2], x[:, :, 1::2])
    return torch.maximum(rows[..., ::2], rows[..., 1::2])


class ResNet20(_Convolutional):
    """ResNet-20, after He et al., "Deep Residual Learning for Image Recognition"."""

    training = Training(learning_rate=0.1, momentum=0.9, epochs=2, max_steps=200, max_batch_size=64)

    def build(self) -> nn.Module:
        layers: OrderedDict[str, nn.Module] = OrderedDict(
            conv=nn.Conv2d(self._image[0], 16, 3, padding=1, bias=False),
            norm=nn.BatchNorm2d(16),
            relu=nn.ReLU(),
            stage1=_stage(16, 16),
            stage2=_stage(16, 32),
            stage3=_stage(32, 64),
            pool=nn.AdaptiveAvgPool2d(1),
            flatten=nn.Flatten(),
            output=nn.Linear(64, self.target.outputs),
        )
        return nn.Sequential(layers)

    def streamlined(self, network: nn.Module, order: torch.memory_format) -> Forward:
        # Each BatchNorm is folded into the convolution before it.
        conv, norm, *_, output = network.children()
        assert isinstance(conv, nn.Conv2d)
        assert isinstance(norm, nn.BatchNorm2d)
        stem = _folded(conv, norm, order)
        blocks = [
            (_folded(one.conv1, one.norm1, order), _folded(one.conv2, one.norm2, order), one.added)
            for one in network.modules()
            if isinstance(one, _Block)
        ]

        def run(x: Tensor) -> Tensor:
            x = stem(x).relu_()
            for first, second, added in blocks:
                residual = second(first(x).relu_())
                residual[:, : x.shape[1]].add_(x[:, :, ::2, ::2] if added else x)
                x = residual.relu_()
            logits: Tensor = output(x.mean((2, 3)))
            return logits

        return run


def _folded(conv: nn.Conv2d, norm: nn.BatchNorm2d, order: torch.memory_format) -> Forward:
    assert norm.running_mean is not None
    assert norm.running_var is not None
    scale = norm.weight / (norm.running_var + norm.eps).sqrt()
    weight = (conv.weight * scale[:, None, None, None]).to(memory_format=order)
    bias = norm.bias - norm.running_mean * scale
    return partial(functional.conv2d, weight=weight, bias=bias, stride=conv.stride, padding=1)


def _stage(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        _Block(inputs, outputs), _Block(outputs, outputs), _Block(outputs, outputs)
    )


class _Block(nn.Module):
    """A residual block whose shortcut has no parameters. If it adds channels, it halves sides."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.added = outputs - inputs
        self.conv1 = nn.Conv2d(inputs, outputs, 3, 2 if self.added else 1, padding=1, bias=False)
        self.norm1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, padding=1, bias=False)
        self.norm2 = nn.BatchNorm2d(outputs)

    def forward(self, x: Tensor) -> Tensor:
        residual = self.norm2(self.conv2(functional.relu(self.norm1(self.conv1(x)))))
        if self.added:
            x = functional.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, 0, self.added))
        return functional.relu(x + residual)
