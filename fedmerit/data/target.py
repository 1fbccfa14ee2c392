"""A label that is a number to predict."""

import logging

import numpy as np
from numpy.typing import NDArray

from fedmerit.data.numbers import read_numbers
from fedmerit.data.table import Table
from fedmerit.documents.schema import CLIP, MAX_TARGET, Standardised
from fedmerit.errors import InputError

log = logging.getLogger(__name__)


def read_target(table: Table, label: str, figures: Standardised) -> NDArray[np.float32]:
    """Standardised, with NaN where it is missing. Clipping it, as inputs are, would hide errors."""
    numbers = read_numbers(table, label)
    with np.errstate(over="ignore"):
        values = (numbers - figures.mean) / figures.scale
    if (far := np.abs(values) > CLIP).any():
        row = int(np.nanargmax(np.abs(values)))
        problem = (
            f"{table.where(label, row)}: {numbers[row]:g} is far from the task's mean of "
            f"{figures.mean:g}, whose scale is {figures.scale:g}"
        )
        if abs(values[row]) > MAX_TARGET:
            raise InputError(
                f"{problem}. The limit is {MAX_TARGET:,g} scales away. Check the unit, or correct "
                "the value."
            )
        log.warning("%s; check the unit of %d such row(s) of %d", problem, far.sum(), len(table))
    return values.astype(np.float32)
