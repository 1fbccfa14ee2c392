"""The model that a task starts from."""

from math import prod, sqrt

import numpy as np
from numpy.typing import NDArray

from fedmerit.documents.rows import Rows
from fedmerit.documents.spec import Plan
from fedmerit.documents.tensors import Tensors
from fedmerit.models.registry import layout

_TIE_BREAK = 1e-3


def first_model(plan: Plan, validation: Rows | None = None) -> Tensors:
    """A model that knows how common each class is in `validation`, and nothing else.

    From random output weights, merely shrinking them would earn. From a flat bias, a member with
    shuffled labels would earn by teaching the class frequencies.
    """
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
    if validation is not None:
        tensors["output.bias"][:] = _log_prior(validation, len(plan.data.classes))
    return tensors


def _log_prior(validation: Rows, classes: int) -> NDArray[np.float64]:
    counts = np.maximum(np.bincount(validation.y, minlength=classes), 0.5)
    logits: NDArray[np.float64] = np.log(counts) - np.log(counts).mean()
    # With a tie at the top, every row would be too close to call, and any accuracy would pass.
    logits[logits.argmax()] += _TIE_BREAK
    return logits
