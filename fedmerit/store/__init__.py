"""Checked loading and publishing of a task's documents."""

from fedmerit.store.store import Reader, Store

__all__ = ["Reader", "Store"]
