"""Runs a sweep from start to summary, or a trial again."""
