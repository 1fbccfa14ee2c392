"""Federated learning that pays each member for what its data added.

The names in `__all__` are the public API. They load on first use, so that importing the package
costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fedmerit.evaluator.ctfl.arrays import trace
    from fedmerit.evaluator.shapley import shapley
    from fedmerit.tasks.prediction import load_model

__all__ = ["load_model", "shapley", "trace"]

_MODULE_OF = {
    "load_model": "fedmerit.tasks.prediction",
    "shapley": "fedmerit.evaluator.shapley",
    "trace": "fedmerit.evaluator.ctfl.arrays",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'fedmerit' has no attribute {name!r}")
    return getattr(import_module(_MODULE_OF[name]), name)
