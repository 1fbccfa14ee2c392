"""Bit-exact fusion of updates."""

from fedmerit.aggregator.weighted import fuse

__all__ = ["fuse"]
