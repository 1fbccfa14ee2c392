"""The lengths of updates and how far each is scaled down, in integers, so all judges agree."""

from collections.abc import Sequence
from fractions import Fraction
from math import frexp, isqrt
from statistics import median_low
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedmerit.documents.report import WEIGHT_ONE
from fedmerit.documents.tensors import Tensors

PARAMETER_LIMIT = Fraction(5, 4)
STATISTICS_LIMIT = Fraction(4)
"""Looser, since statistics follow a member's data and say little about the size of its step."""

_BITS = 20
_CHUNK = 2**20
"""This many squares of 20-bit numbers add up within an int64."""
_SMALLEST_EXPONENT = -149


class SquaredLengths(NamedTuple):
    """BatchNorm's statistics are kept apart: they would drown the parameters, or hide in them."""

    parameters: int
    statistics: int


def squared_lengths(base: Tensors, update: Tensors) -> SquaredLengths:
    parameters = statistics = 0
    for name, tensor in base.items():
        if name.endswith((".running_mean", ".running_var")):
            statistics += _squared_distance(tensor, update[name])
        elif tensor.dtype.kind == "f":
            parameters += _squared_distance(tensor, update[name])
    return SquaredLengths(parameters, statistics)


def clip_to_median(lengths: Sequence[SquaredLengths]) -> list[int]:
    """For each update, the largest factor up to WEIGHT_ONE that keeps both lengths in bounds."""
    by_parameters = _factors([length.parameters for length in lengths], PARAMETER_LIMIT)
    by_statistics = _factors([length.statistics for length in lengths], STATISTICS_LIMIT)
    return [min(pair) for pair in zip(by_parameters, by_statistics, strict=True)]


def _factors(squares: list[int], limit: Fraction) -> list[int]:
    # The lower median, so that one of two trainers cannot lift its own bound. Empty updates are
    # not counted, or idle members would clip the rest to nothing.
    median = median_low([square for square in squares if square] or [0])
    bound = median * (limit * WEIGHT_ONE) ** 2
    return [min(isqrt(bound // square), WEIGHT_ONE) if square else WEIGHT_ONE for square in squares]


def _squared_distance(base: NDArray[Any], update: NDArray[Any]) -> int:
    """Each chunk is rounded to 20 bits of its own largest value, so no size overflows."""
    start, end, total = base.ravel(), update.ravel(), 0
    for at in range(0, start.size, _CHUNK):
        delta = np.subtract(end[at : at + _CHUNK], start[at : at + _CHUNK], dtype=np.float64)
        _, exponent = frexp(np.abs(delta).max())
        rounded = np.rint(delta * 2.0 ** (_BITS - exponent)).astype(np.int64)
        total += int(np.square(rounded).sum()) << 2 * (exponent - _SMALLEST_EXPONENT)
    return total
