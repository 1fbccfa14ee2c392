"""Processes on this machine, which are started only for a job that is long enough to repay them."""

import logging
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import psutil
from loky import ProcessPoolExecutor

from fedmerit.terminal import log_to_stderr
from fedmerit.workers.cores import using_threads
from fedmerit.workers.crew import Crew, Job
from fedmerit.workers.lane import Lane

# A job gets help if, after this long, most of it is still waiting.
_COLD_SECONDS = 3.0
_WARM_SECONDS = 0.25
_MOST = 2 / 3

_IDLE_SECONDS = 120
_BYTES_A_PROCESS = 2**30
_COPIES_OF_THE_WORK = 6
_LARGEST_WORK = 2**28
"""Beyond this, threads serve as well, and copies would cost more memory than all else."""
_ONE_THREAD = {f"{name}_NUM_THREADS": "1" for name in ("OMP", "MKL", "OPENBLAS")}


class LocalWorkers(Crew):
    """This process starts on the job at once, and stays one of those that work on it."""

    def __init__(self, cores: int) -> None:
        super().__init__()
        self._cores = cores
        self._lanes: list[Lane] = []

    def _see_through(self, job: Job) -> Iterator[tuple[Any, Any]]:
        timer = threading.Timer(_WARM_SECONDS if self._lanes else _COLD_SECONDS, self._help, [job])
        timer.daemon = True
        with ExitStack() as stack:
            timer.start()
            stack.callback(timer.join)
            stack.callback(timer.cancel)
            shares_cores = False
            while not job.is_done:
                if job.employed and not shares_cores:
                    stack.enter_context(using_threads(max(1, self._cores - len(job.employed))))
                    shares_cores = True
                yield from job.advance(helps=True)

    def _help(self, job: Job) -> None:
        # The item that is being done here counts as waiting.
        if len(job.waiting) + 1 < _MOST * len(job.items):
            return
        if (size := job.parcel.size()) > _LARGEST_WORK:
            return
        self._lanes = [lane for lane in self._lanes if not lane.is_lost]
        each = _BYTES_A_PROCESS + _COPIES_OF_THE_WORK * size
        wanted = min(self._cores - 1, len(job.waiting), psutil.virtual_memory().available // each)
        level = logging.getLogger("fedmerit").getEffectiveLevel()
        while len(self._lanes) < wanted:
            # Unlike the standard library's, it never runs the user's script a second time.
            executor = ProcessPoolExecutor(
                1,
                timeout=_IDLE_SECONDS,
                initializer=_settle_in,
                initargs=(os.getpid(), level),
                env=_ONE_THREAD,
            )
            self._lanes.append(Lane("a worker process", executor))
        job.employ(self._lanes[:wanted])

    def close(self) -> None:
        while self._lanes:
            executor: Any = self._lanes.pop().executor
            executor.shutdown(kill_workers=True)


def _settle_in(parent: int, level: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to act on
    log_to_stderr(level)
    threading.Thread(target=_exit_without, args=(parent,), daemon=True).start()


def _exit_without(parent: int) -> None:
    while os.getppid() == parent:
        threading.Event().wait(1)
    os._exit(1)
