"""Encoded rows, ready for a model."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Rows:
    x: NDArray[np.float32]
    """Shape (rows, *schema.input_shape)."""
    y: NDArray[np.int64]
    """Indexes into `schema.classes`."""

    def __len__(self) -> int:
        return len(self.y)
