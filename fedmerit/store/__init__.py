"""Checked loading and publishing of a task's documents."""
