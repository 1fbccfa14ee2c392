"""The server that node processes are forked from, so that they share one loaded torch."""

import multiprocessing
import multiprocessing.forkserver
import os

CONTEXT = multiprocessing.get_context("forkserver")


def preload() -> None:
    """Best called before the caller imports torch, since the two imports then overlap."""
    # Nodes take turns on the cores, and a waiting thread that spins would slow the others.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    CONTEXT.set_forkserver_preload(["fedmerit.federation.member"])
    multiprocessing.forkserver.ensure_running()
