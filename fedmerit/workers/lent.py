"""Workers that someone else runs. This process computes only while there are none."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, wait
from contextlib import suppress
from typing import Any

from fedmerit.workers.cores import usable_cores
from fedmerit.workers.crew import Crew, Job
from fedmerit.workers.lane import Lane
from fedmerit.workers.serving import forget

_FORGET_SECONDS = 2.0


class LentWorkers(Crew):
    def __init__(self, lanes: Sequence[Lane]) -> None:
        super().__init__()
        self._lanes = lanes

    def _see_through(self, job: Job) -> Iterator[tuple[Any, Any]]:
        while not job.is_done:
            job.employ(self._lanes)
            alone = not job.employed and bool(job.waiting)
            if alone:
                self._warn_once("No worker is left, so this process does the work itself.")
            yield from job.advance(helps=alone)

    def close(self) -> None:
        with suppress(Exception):  # it may be shut down or gone, and each kind says so its own way
            lanes = (lane for lane in self._lanes if not lane.is_lost)
            wait([lane.executor.submit(forget, self._sender) for lane in lanes], _FORGET_SECONDS)


def lanes_of(executor: Executor) -> list[Lane]:
    """`Executor` has no public way to say how many workers it has, or to choose one."""
    count = getattr(executor, "_max_workers", None) or usable_cores()
    return [Lane("a worker of the executor", executor) for _ in range(count)]
