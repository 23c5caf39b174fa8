"""Schedulers replayed over recorded learning curves, in simulated time."""
