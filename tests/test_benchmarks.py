"""Benchmarks are too slow for CI, so at least see that a refactoring has not cut them off."""

import pkgutil
from importlib import import_module

import pytest

import benchmarks

SUPPORT = {
    "coalitions",
    "flower_peer",
    "mnist_task",
    "overhead",
    "harness",
    "judging",
    "peers",
    "shapley_peers",
}
NAMES = sorted({module.name for module in pkgutil.iter_modules(benchmarks.__path__)} - SUPPORT)


@pytest.mark.parametrize("name", NAMES)
def test_a_benchmark_loads(name):
    assert callable(import_module(f"benchmarks.{name}").main)
