"""Which workers a command uses."""

from concurrent.futures import Executor

from fedmerit.errors import InputError
from fedmerit.workers.base import HERE, OnGpu, Workers
from fedmerit.workers.cluster import Cluster
from fedmerit.workers.cores import usable_cores
from fedmerit.workers.lent import LentWorkers, lanes_of
from fedmerit.workers.local import LocalWorkers


def workers_for(
    device: str = "cpu", dask: str | None = None, executor: Executor | None = None
) -> Workers:
    """The caller closes them."""
    if executor is not None:
        if dask is not None or not isinstance(executor, Executor):
            raise InputError("executor must be a concurrent.futures.Executor, and excludes dask.")
        return LentWorkers(lanes_of(executor))
    if dask is not None:
        return Cluster(dask)
    if device != "cpu":
        return OnGpu(device)
    return LocalWorkers(cores) if (cores := usable_cores()) > 1 else HERE
