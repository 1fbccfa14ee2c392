"""The figures by which the papers compare methods."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fedmerit.simulation.study.results import Found

_SMOOTHING = 0.01
"""The part of a distribution that is spread evenly, or one unpaid member would make KL infinite."""


def shares(values: Sequence[float]) -> NDArray[np.float64]:
    """Of the positive values. All are 0 if none is positive."""
    positive = np.maximum(values, 0.0)
    return np.asarray(positive / (positive.sum() or 1))


def pay_shares(found: Found) -> NDArray[np.float64] | None:
    return None if found.scores is None else shares(found.pay or found.scores)


def best_first(found: Found) -> list[int]:
    """By pay, and among the unpaid by score."""
    scores = found.scores or ()
    paid = shares(found.pay or scores)
    return sorted(range(len(scores)), key=lambda member: (-paid[member], -scores[member]))


def kl_divergence(quality: Sequence[float], contribution: Sequence[float]) -> float:
    true, found = (
        shares(((1 - _SMOOTHING) * shares(one) + _SMOOTHING / len(one)).tolist())
        for one in (quality, contribution)
    )
    return float(true @ np.log(true / found))


def variance_between_rounds(accuracies: Sequence[float]) -> float | None:
    """Of the changes from round to round in the second half, so that a steady rise counts as 0."""
    changes = np.diff(accuracies[len(accuracies) // 2 :])
    return float(changes.var()) if len(changes) > 1 else None


def area_under(accuracies: Sequence[float]) -> float:
    """Over an axis from 0 to 1, so it reads as a mean accuracy."""
    return float(np.trapezoid(accuracies)) / (len(accuracies) - 1)


def relative_change(before: float, after: float) -> float:
    """Clipped to 1 either way, as in the CTFL paper."""
    return float(np.clip((after - before) / abs(before), -1, 1) if before else np.sign(after))
