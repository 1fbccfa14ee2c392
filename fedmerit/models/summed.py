"""Dense networks whose first layer is a weighted sum of a few that are known beforehand.

That layer holds most of the work and is linear in its weights. So it runs once for each trainer,
and a coalition only adds up the results.
"""

from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fedmerit.documents.spec import Plan
from fedmerit.documents.tensors import Tensors
from fedmerit.models.dense import layer_names, shifted_features
from fedmerit.models.devices import as_tensor, forbid_tf32

_MAX_VALUES = 2**27
_INPUTS_PER_TERM = 4
"""Adding up one more result takes about as long as multiplying by this many more inputs."""


def is_worth_summing(plan: Plan, rows: int, trainers: int) -> bool:
    if plan.model.kind not in ("linear", "mlp"):
        return False
    widest = max([plan.data.outputs, *(plan.model.hidden if plan.model.kind == "mlp" else ())])
    fits = (trainers + 2) * rows * widest <= _MAX_VALUES
    return fits and prod(plan.data.input_shape) >= _INPUTS_PER_TERM * trainers


class SummedPredictor:
    """Runs models whose first layer is start + the sum of share * (end - start)."""

    def __init__(
        self,
        plan: Plan,
        start: Tensors,
        ends: Mapping[int, Tensors],
        x: NDArray[np.float32],
        device: str,
    ) -> None:
        forbid_tf32()
        self._device, self._shifted = device, shifted_features(plan)
        first, *self._later = layer_names(plan)
        self.summed = weight, bias = f"{first}.weight", f"{first}.bias"
        # One column for each row: the narrow last layer and the loss are much faster that way.
        self._x = self._here(x.reshape(len(x), -1)).T
        weights, biases = self._here(start[weight]), self._here(start[bias])
        self._start = _affine(weights, biases, self._x)
        self._steps = {
            key: _affine(self._here(end[weight]) - weights, self._here(end[bias]) - biases, self._x)
            for key, end in ends.items()
        }

    def logits(self, shares: Mapping[int, float], rest: Tensors) -> NDArray[Any]:
        """`rest` holds the tensors that are not `summed`. An empty step changes no bit."""
        values = self._start.clone()
        for key, share in shares.items():
            values.add_(self._steps[key], alpha=share)
        for layer in self._later:
            weights, biases = self._here(rest[f"{layer}.weight"]), self._here(rest[f"{layer}.bias"])
            values = _affine(weights, biases, values.relu_())
        if "output.by_group" in rest:
            values += self._here(rest["output.by_group"]) @ self._x[self._shifted]
        return values.cpu().numpy().T

    def _here(self, array: NDArray[Any]) -> torch.Tensor:
        return as_tensor(array).to(self._device)


def _affine(weights: torch.Tensor, biases: torch.Tensor, columns: torch.Tensor) -> torch.Tensor:
    return torch.addmm(biases[:, None], weights, columns)
