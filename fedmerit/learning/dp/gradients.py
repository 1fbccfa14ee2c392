"""Gradients that are clipped row by row, summed and noised. Nothing else reads the rows.

A model file's network is only ever shown one row, and on a copy that is then thrown away. So
whatever its layers are, no row reaches another row's gradient, or the weights that travel.

Batches and noise come from a source of random bytes. Opacus draws both from torch's generator,
whose CPU seed has 32 bits: whoever tries them all can take the noise off again.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from functools import partial
from math import log1p

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import ndtri
from torch import Tensor, nn

from fedmerit.formats.groups import GROUP_WEIGHTS
from fedmerit.formats.schema import target_of
from fedmerit.formats.spec import Plan
from fedmerit.formats.tensors import Rows
from fedmerit.learning.custom.admission import custom_model_of
from fedmerit.learning.custom.model import shaken
from fedmerit.learning.dp.accounting import mechanism_for, opacus
from fedmerit.learning.users_code import seeded
from fedmerit.targets import Target

RandomBytes = Callable[[int], bytes]
RowGradients = Callable[[Tensor, Tensor], list[Tensor]]
"""From rows and their labels, at the values that the network's parameters have by then."""

_VALUES_AT_ONCE = 2**25
"""How many values of the rows' own gradients are held at once."""


def noised_gradients(
    plan: Plan, network: nn.Module, rows: Rows, random_bytes: RandomBytes
) -> Iterator[tuple[Tensor, ...]]:
    """Yield each step's gradients, at the values that the network's parameters have by then."""
    assert plan.dp_sgd
    mechanism, clip_norm = mechanism_for(plan, len(rows)), plan.dp_sgd.clip_norm
    parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
    gradient_of_each, device = row_gradients(plan, network), parameters[0].device
    weights, mean_weight = _class_weights(plan)
    at_once = max(1, _VALUES_AT_ONCE // sum(parameter.numel() for parameter in parameters))
    while True:
        sums = [_noise_like(one, mechanism.noise * clip_norm, random_bytes) for one in parameters]
        batch = poisson_sample(len(rows), mechanism.rate, random_bytes)
        for start in range(0, len(batch), at_once):
            part = batch[start : start + at_once]
            each = gradient_of_each(
                *(torch.from_numpy(a[part]).to(device) for a in (rows.x, rows.y))
            )
            _add_clipped(sums, each, clip_norm, 1 if weights is None else weights[rows.y[part]])
        # The batch's own size would give away whether a row is in it.
        expected = mechanism.rate * len(rows) * mean_weight
        yield tuple((total / expected).float() for total in sums)


def _class_weights(plan: Plan) -> tuple[NDArray[np.float64] | None, float]:
    """Return weights of at most 1, and their mean over balanced rows: the real one is private."""
    if (weights := plan.weights_by_class()) is None:
        return None, 1
    weights = weights / weights.max()
    return weights, float(1 / np.mean(1 / weights))


def _noise_like(parameter: Tensor, spread: float, random_bytes: RandomBytes) -> Tensor:
    """Return noise in float64. The sum's last bits, which could betray a row, are rounded off."""
    noise = torch.from_numpy(spread * normals(parameter.numel(), random_bytes))
    return noise.reshape(parameter.shape).to(parameter.device)


def _add_clipped(
    sums: Sequence[Tensor], each: Sequence[Tensor], limit: float, weights: NDArray[np.float64] | int
) -> None:
    """Add the clipped gradients to `sums`. Weights come after the clip, which would undo them."""
    lengths = torch.stack([matrix.norm(dim=1) for matrix in each]).norm(dim=0)
    factors = (limit / lengths).clamp(max=1) * torch.as_tensor(weights).to(lengths)
    # A model can be built to overflow on one row, and a NaN would show through any noise.
    usable = lengths.isfinite()
    for total, matrix in zip(sums, each, strict=True):
        total += (factors[usable] @ matrix[usable]).view_as(total)


def row_gradients(plan: Plan, network: nn.Module) -> RowGradients:
    """Return the function that gives, for each trained parameter, a matrix of rows' gradients."""
    target = target_of(plan.data)
    if custom := custom_model_of(plan):
        is_fast = _vectorises(target, network, custom.trial_inputs[:1])
        return partial(_vectorised if is_fast else _one_by_one, target, network)
    if GROUP_WEIGHTS in trained(network):  # read outside its layer, where no hook sees it
        return partial(_vectorised, target, network)
    hooked = opacus("grad_sample").GradSampleModule(network, loss_reduction="sum")
    return partial(_by_hooks, target, hooked)


def trained(network: nn.Module) -> dict[str, nn.Parameter]:
    return {name: one for name, one in network.named_parameters() if one.requires_grad}


def _by_hooks(target: Target, hooked: nn.Module, x: Tensor, labels: Tensor) -> list[Tensor]:
    """Use Opacus's hooks: the fastest way, but right only for layers that keep rows apart."""
    hooked.zero_grad(set_to_none=True)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Full backward hook is firing")
        # Opacus takes every convolution's inputs for contiguous.
        target.training_losses(hooked(x.contiguous()), labels).sum().backward()
    return [vars(one)["grad_sample"].reshape(len(x), -1) for one in trained(hooked).values()]


def _one_by_one(target: Target, network: nn.Module, x: Tensor, labels: Tensor) -> list[Tensor]:
    each = [one.new_zeros(len(x), one.numel()) for one in trained(network).values()]
    for at, (row, label) in enumerate(zip(x, labels, strict=True)):
        copy = deepcopy(network)
        loss = target.training_losses(copy(row[None].clone()), label[None])[0]
        if loss.requires_grad:
            parameters = list(trained(copy).values())
            gradients = torch.autograd.grad(loss, parameters, materialize_grads=True)
            for matrix, gradient in zip(each, gradients, strict=True):
                matrix[at] = gradient.flatten()
    return each


def _vectorised(target: Target, network: nn.Module, x: Tensor, labels: Tensor) -> list[Tensor]:
    """Return what `_one_by_one` gives, in one pass."""
    copy = deepcopy(network)

    def loss(values: dict[str, Tensor], row: Tensor, label: Tensor) -> Tensor:
        outputs = torch.func.functional_call(copy, values, row[None].clone())
        losses: Tensor = target.training_losses(outputs, label[None])
        return losses[0]

    values = {name: one.detach() for name, one in trained(copy).items()}
    for_each = torch.func.vmap(torch.func.grad(loss), (None, 0, 0), randomness="different")
    with warnings.catch_warnings(), torch.no_grad():
        warnings.filterwarnings("ignore", "There is a performance drop")
        return [one.reshape(len(x), -1) for one in for_each(values, x, labels).values()]


def _vectorises(target: Target, network: nn.Module, made_up: Tensor) -> bool:
    """Return whether vmap is right. It fails on branches by value, and some recurrent layers."""
    with seeded(0):
        network = shaken(network)
    x = made_up.to(next(network.parameters()).device)
    labels = torch.from_numpy(np.zeros((1, *target.label_shape), target.label_type)).to(x.device)
    with seeded(0):
        true = _one_by_one(target, network, x, labels)
    try:
        with seeded(0):
            fast = _vectorised(target, network, x, labels)
    except Exception:
        return False
    pairs = list(zip(fast, true, strict=True))
    rounding = 1e-6 * max(float(one.norm()) for one in true)
    return all((one - other).norm() <= 1e-3 * other.norm() + rounding for one, other in pairs)


def normals(count: int, random_bytes: RandomBytes) -> NDArray[np.float64]:
    """Return standard normals, each made of two: one quantile ends at 8.2 standard deviations."""
    return np.asarray(ndtri(_uniforms(2 * count, random_bytes)).reshape(2, -1).sum(axis=0) / 2**0.5)


def poisson_sample(rows: int, rate: float, random_bytes: RandomBytes) -> NDArray[np.int64]:
    """Return the rows of a batch, each drawn independently. Only the gaps are sampled."""
    if rate == 1:
        return np.arange(rows)
    chosen = np.array([-1])
    while chosen[-1] < rows:
        gaps = np.log(_uniforms(int(rows * rate) + 16, random_bytes)) // log1p(-rate) + 1
        chosen = np.append(chosen, chosen[-1] + gaps.astype(np.int64).cumsum())
    return chosen[(chosen >= 0) & (chosen < rows)]


def _uniforms(count: int, random_bytes: RandomBytes) -> NDArray[np.float64]:
    """Return uniform numbers that are never 0 or 1."""
    return np.asarray(((np.frombuffer(random_bytes(8 * count), "<u8") >> 12) + 0.5) / 2**52)
