"""One member's training in one round."""

import secrets
from collections.abc import Iterator
from itertools import islice

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from fedmerit.documents.learning import Training
from fedmerit.documents.rows import Rows
from fedmerit.documents.spec import Plan
from fedmerit.documents.tensors import Tensors
from fedmerit.errors import InputError
from fedmerit.models.first import prior_outputs
from fedmerit.models.registry import load_network, tensors_of
from fedmerit.trainer.dp.gradients import noised_gradients
from fedmerit.trainer.dp.randomness import RandomBytes
from fedmerit.trainer.grafting import graft
from fedmerit.trainer.loss import WeightedLoss
from fedmerit.trainer.schedule import schedule

_MAX_GRADIENT = 1.0
"""Gradients are cut to this length, so that an outlier or a wide table cannot derail a round."""


def train(
    plan: Plan,
    model: Tensors,
    rows: Rows,
    round_number: int,
    member: int,
    device: str = "cpu",
    random_bytes: RandomBytes = secrets.token_bytes,
) -> Tensors:
    """The model after this member's turn. The same arguments give the same batches.

    DP-SGD alone uses `random_bytes`, for its batches and noise: the spec's seed is public.
    """
    if len(rows) == 0:
        raise InputError("there are no rows to train on; give a file with at least one")
    training = plan.training
    generator = np.random.default_rng([plan.seed, round_number, member])
    steps, batch_size = schedule(training, len(rows))
    batches = _batches(len(rows), batch_size, generator)
    if plan.model.kind == "rules":
        return graft(plan, model, rows, islice(batches, steps), device)
    network = load_network(plan, model, device).train()
    parameters = list(network.parameters())
    velocities = [torch.zeros_like(parameter) for parameter in parameters]
    if plan.dp_sgd:
        gradients = noised_gradients(plan, network, rows, random_bytes)
    else:
        gradients = _gradients(plan, network, rows, batches, device)
    for step in range(steps):
        # Ending on small steps keeps the last batches' noise out of the member's score.
        rate = training.learning_rate * (1 - step / steps)
        _descend(parameters, next(gradients), velocities, rate, training)
    return tensors_of(network)


def _gradients(
    plan: Plan, network: nn.Module, rows: Rows, batches: Iterator[NDArray[np.int64]], device: str
) -> Iterator[tuple[torch.Tensor, ...]]:
    parameters = list(network.parameters())
    prior = torch.tensor(prior_outputs(plan, rows), dtype=torch.float32, device=device)
    loss_of = WeightedLoss(plan, rows)
    for batch in batches:
        x = torch.from_numpy(rows.x[batch]).to(device)
        # Fitting outputs that are stretched away from the prior leaves the model's own short.
        outputs = prior.lerp(network(x), 1 / (1 - plan.training.caution))
        yield torch.autograd.grad(loss_of(outputs, batch), parameters)


def _batches(rows: int, size: int, generator: np.random.Generator) -> Iterator[NDArray[np.int64]]:
    """Full batches, cut from one shuffled epoch after another."""
    waiting = np.empty(0, np.int64)
    while True:
        while len(waiting) < size:
            waiting = np.concatenate([waiting, generator.permutation(rows)])
        yield waiting[:size]
        waiting = waiting[size:]


@torch.no_grad()
def _descend(
    parameters: list[nn.Parameter],
    gradients: tuple[torch.Tensor, ...],
    velocities: list[torch.Tensor],
    rate: float,
    training: Training,
) -> None:
    """One step of SGD. `torch.optim` would cost every node seconds to import the compiler."""
    length = float(torch.stack([gradient.norm() for gradient in gradients]).norm())
    scale = _MAX_GRADIENT / max(length, _MAX_GRADIENT)
    for parameter, gradient, velocity in zip(parameters, gradients, velocities, strict=True):
        velocity.mul_(training.momentum).add_(gradient, alpha=scale)
        if parameter.ndim > 1:
            velocity.add_(parameter, alpha=training.weight_decay)
        parameter.sub_(velocity, alpha=rate)
