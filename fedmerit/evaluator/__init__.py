"""Scores: how much each update added."""
