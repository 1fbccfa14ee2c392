"""The weighted sum of updates, with the same bits on every machine."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedmerit.documents.report import WEIGHT_ONE
from fedmerit.documents.tensors import Tensors


def fuse(base: Tensors, updates: Iterable[tuple[int, Tensors]]) -> Tensors:
    """base + sum(weight / WEIGHT_ONE * (update - base)), holding one update at a time.

    The updates must come in trainer order. Floats are subtracted, multiplied and added in float64
    as three separate operations on each element, which IEEE 754 fixes to the bit. Integers are
    summed exactly and rounded to the nearest, halves up.
    """
    totals = {name: _start(tensor) for name, tensor in base.items()}
    for weight, update in updates:
        if weight:
            for name, tensor in base.items():
                totals[name] += _step(tensor, update[name], weight)
    return {name: _finish(totals[name], tensor) for name, tensor in base.items()}


def _start(base: NDArray[Any]) -> NDArray[Any]:
    if base.dtype.kind == "f":
        return base.astype(np.float64).ravel()
    return np.asarray(base.astype(object).ravel() * WEIGHT_ONE)


def _step(base: NDArray[Any], update: NDArray[Any], weight: int) -> NDArray[Any]:
    floats = base.dtype.kind == "f"
    step: NDArray[Any] = np.subtract(
        update.ravel(), base.ravel(), dtype=np.float64 if floats else object
    )
    step *= weight / WEIGHT_ONE if floats else weight
    return step


def _finish(total: NDArray[Any], base: NDArray[Any]) -> NDArray[Any]:
    if base.dtype.kind != "f":
        total = (total + WEIGHT_ONE // 2) // WEIGHT_ONE
    return total.astype(base.dtype).reshape(base.shape)
