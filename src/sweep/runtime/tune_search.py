"""The path under which Tune may have pickled a `sweep.tune.Search`."""

from sweep.execute.tune_search import Search

__all__ = ["Search"]
