"""Typed calls to the contracts, and their events."""
