"""Checked loading and publishing of a task's documents."""

from fedmerit.store.store import Reader, Store, Unlock

__all__ = ["Reader", "Store", "Unlock"]
