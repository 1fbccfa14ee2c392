"""The mean and scale that standardise a column."""

from math import floor, log10

import numpy as np
from numpy.typing import NDArray

from fedmerit.documents.schema import Standardised

_WILD = 10
"""A value is wild when it lies this many times the bulk's width outside the bulk."""
_LARGEST = 1e150
"""Squares of anything larger overflow."""


def standardisation(values: NDArray[np.float64]) -> Standardised:
    """Mean and standard deviation of all but missing and wild values, rounded to be read."""
    values = np.sort(values[np.abs(values) < _LARGEST])
    if not len(values):
        return Standardised(mean=0, scale=1)
    tail = max(len(values) // 100, 1) if len(values) >= 10 else 0
    low, high = values[tail], values[-1 - tail]
    # Where the bulk is one value, as in a rare flag, the others are all that the column says.
    if reach := _WILD * (high - low):
        values = values[(values >= low - reach) & (values <= high + reach)]
    mean, scale = float(values.mean()), float(values.std())
    if scale <= abs(mean) * 1e-12:
        scale = max(abs(mean), 1)
    elif (values == values.round()).all():
        scale = max(scale, 0.5)  # or one step in a rare flag or count would dwarf all other inputs
    digits = 3 - floor(log10(scale))
    return Standardised(mean=round(mean, digits) + 0.0, scale=round(scale, digits))
