"""Spreads the items of one piece of work over other processes or machines."""

from fedmerit.workers.base import HERE, Work, Workers

__all__ = ["HERE", "Work", "Workers"]
