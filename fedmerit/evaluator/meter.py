"""Measuring models on the validation set."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from fedmerit.documents.measures import Confusion
from fedmerit.documents.rows import Rows
from fedmerit.documents.spec import Plan
from fedmerit.documents.tensors import Tensors
from fedmerit.evaluator.confusion import Predictions, confusion_of
from fedmerit.evaluator.metrics import METRICS, Comparable, Reading
from fedmerit.evaluator.rule import Metric
from fedmerit.models.inference import Predictor, predictor_for

Quantity = Metric | Literal["confusion"]

MAX_LOGIT = 1e6
"""Larger outputs count as not finite. This keeps every score within an int64."""
MAX_DRIFT = 0.25
"""In tolerances. A reading that rounding moves further than this proves nothing."""

_ROUNDING = 2.0**-22
"""A few of float32's rounding errors."""


class NotFiniteError(Exception):
    """A model's outputs are NaN, infinite or beyond MAX_LOGIT, so it has no utility."""


class Meter:
    def __init__(self, plan: Plan, validation: Rows, like: Tensors, device: str) -> None:
        self._plan, self._validation, self._device = plan, validation, device
        self._predictor = predictor_for(plan, like, validation.x, device)

    def read(self, model: Tensors, metric: Metric) -> Reading:
        return METRICS[metric](_finite(self._predictor.logits(model)), self._validation.y)

    def confusion(self, model: Tensors) -> Confusion:
        logits = _finite(self._predictor.logits(model))
        return confusion_of(self._validation.y, logits.argmax(axis=1))

    def compare(self, model: Tensors, metric: Quantity) -> Comparable:
        """A reading to hold a claim against."""
        return self._reading(self._predictor.logits(model), metric)

    def read_if_stable(self, model: Tensors, metric: Quantity) -> Comparable | None:
        """A reading in float64, unless mere rounding moves it by a good part of the tolerance.

        This machine's float32 may happen to add in an order that hides an ill-conditioned model, so
        a copy whose values are shaken by a rounding error is measured as well.
        """
        if not isinstance(self._predictor, Predictor):
            # Rules are counted in integers. Shaking them would only give a false claim an excuse.
            return None if self.overflows(model) else self.compare(model, metric)
        generator = np.random.default_rng()
        precise = {name: tensor.astype(np.float64) for name, tensor in model.items()}
        shaken = {
            name: tensor * generator.uniform(1 - _ROUNDING, 1 + _ROUNDING, tensor.shape)
            for name, tensor in precise.items()
        }
        predictor = Predictor(self._plan, precise, self._validation.x, self._device)
        try:
            reading = self._reading(predictor.logits(precise), metric)
            others = (self.compare(model, metric), self._reading(predictor.logits(shaken), metric))
        except NotFiniteError:
            return None
        return reading if all(reading.drift(other) <= MAX_DRIFT for other in others) else None

    def is_unstable(self, model: Tensors, metric: Quantity) -> bool:
        return self.read_if_stable(model, metric) is None

    def overflows(self, model: Tensors) -> bool:
        return not _in_range(self._predictor.logits(model))

    def _reading(self, logits: NDArray[Any], metric: Quantity) -> Comparable:
        if metric == "confusion":
            return Predictions(_finite(logits), self._validation.y)
        return METRICS[metric](_finite(logits), self._validation.y)


def _finite(logits: NDArray[Any]) -> NDArray[Any]:
    if not _in_range(logits):
        raise NotFiniteError
    return logits


def _in_range(logits: NDArray[Any]) -> bool:
    """False for NaN too."""
    return bool(np.abs(logits).max() <= MAX_LOGIT)
