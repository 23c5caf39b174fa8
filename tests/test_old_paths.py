"""Released import paths that programs and pickles name."""

import pkgutil

import pytest


@pytest.mark.slow
@pytest.mark.parametrize(
    "path",
    [
        "sweep.runtime.node:Guard",
        # In a pickled `sweep.tune.Search`:
        "sweep.runtime.tune_search:Search",
        "sweep.runtime.tune_space:TuneSpace",
        "sweep.config.settings:SearcherSettings",
        "sweep.search.base:Observation",
        "sweep.space.space:Space",
        # In a pickled task:
        "sweep.trial.session:report",
        "sweep.trial.session:current_trial",
    ],
)
def test_it_still_imports(path):
    assert callable(pkgutil.resolve_name(path))
