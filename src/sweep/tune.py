"""For plain Ray Tune users: `TuneConfig(search_alg=sweep.tune.Search("hebo", seed=0))`."""

from sweep.runtime.tune_search import Search

__all__ = ["Search"]
