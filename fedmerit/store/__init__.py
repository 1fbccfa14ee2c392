"""Checked loading and publishing of a task's documents."""

from fedmerit.store.store import Store

__all__ = ["Store"]
