"""How many cores to compute on."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from loky import cpu_count
from threadpoolctl import threadpool_limits


def usable_cores() -> int:
    """Physical ones, within the process's affinity, its container's quota and OMP_NUM_THREADS."""
    cores, limit = int(cpu_count(only_physical_cores=True)), os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(cores, int(limit))) if limit.isdecimal() else cores


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    """For numpy, and for torch if it is loaded."""
    with ExitStack() as stack:
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(count)
        stack.enter_context(threadpool_limits(count, "blas"))
        yield
