"""The path under which Tune may have pickled the space of a `sweep.tune.Search`."""

from sweep.execute.tune_space import TuneSpace

__all__ = ["TuneSpace"]
