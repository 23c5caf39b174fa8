"""Searchers and pruners replayed over recorded learning curves, in simulated time."""
