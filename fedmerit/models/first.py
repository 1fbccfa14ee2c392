"""The model that a task starts from."""

from math import prod, sqrt

import numpy as np
import torch
from numpy.typing import NDArray

from fedmerit.documents.rows import Rows
from fedmerit.documents.spec import Plan
from fedmerit.documents.tensors import Tensors
from fedmerit.models.registry import layout, load_network, tensors_of
from fedmerit.models.rules.network import PRIOR, first_rules

_TIE_BREAK = 1e-3
_CALIBRATION_INPUTS = 2**19


def first_model(plan: Plan, validation: Rows | None = None) -> Tensors:
    """A model that knows how common each class is in `validation`, and nothing else.

    From random output weights, merely shrinking them would earn. From a flat bias, a member with
    shuffled labels would earn by teaching the class frequencies, and from BatchNorm's usual 0 and
    1, by teaching it the inputs' statistics.
    """
    is_rules = plan.model.kind == "rules"
    tensors = first_rules(plan, layout(plan), validation) if is_rules else _random_network(plan)
    if validation is not None:
        bias = tensors["output.bias"]
        bias[:] = log_prior(plan, validation)
        if is_rules:
            tensors[PRIOR] = bias.copy()
        # With a tie at the top, every row would be too close to call, and any accuracy would pass.
        bias[bias.argmax()] += _TIE_BREAK
        if any(name.endswith(".running_var") for name in tensors):
            tensors |= _statistics(plan, tensors, validation)
    return tensors


def log_prior(plan: Plan, rows: Rows) -> NDArray[np.float64]:
    """The outputs that predict the class frequencies. An absent class counts as half a row."""
    logits = np.log(np.maximum(np.bincount(rows.y, minlength=len(plan.data.classes)), 0.5))
    return np.asarray(logits - logits.mean())


def _random_network(plan: Plan) -> Tensors:
    generator = np.random.default_rng(plan.seed)
    tensors = layout(plan)
    for name, tensor in sorted(tensors.items()):
        if name.startswith("output."):
            continue
        if tensor.ndim > 1:
            generator.standard_normal(dtype=np.float32, out=tensor)
            tensor *= sqrt(2 / prod(tensor.shape[1:]))
        elif name.endswith((".weight", ".running_var")):
            tensor.fill(1)
    return tensors


def _statistics(plan: Plan, tensors: Tensors, validation: Rows) -> Tensors:
    """BatchNorm's means and variances over one batch, spread evenly through `validation`."""
    count = max(2, min(len(validation), _CALIBRATION_INPUTS // prod(plan.data.input_shape)))
    batch = validation.x[np.arange(count) * len(validation) // count]
    network = load_network(plan, tensors, "cpu").double().train()
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1
    with torch.no_grad():
        network(torch.from_numpy(batch).double())
    return {
        name: tensor.astype(np.float32)
        for name, tensor in tensors_of(network).items()
        if name.endswith((".running_mean", ".running_var"))
    }
