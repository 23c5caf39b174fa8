"""For plain Ray Tune users: `TuneConfig(search_alg=sweep.tune.Search("hebo", seed=0))`."""

from sweep.execute.tune_search import Search

__all__ = ["Search"]
