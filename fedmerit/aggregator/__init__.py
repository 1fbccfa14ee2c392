"""Bit-exact fusion of updates."""
