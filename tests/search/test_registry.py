import json
import subprocess
import sys

import numpy as np
import pytest

from sweep.config.settings import PrunerSettings, SearcherSettings
from sweep.errors import UsageError
from sweep.search import registry
from sweep.search.base import Observation
from sweep.space import parse_space

SAYS = "support.searchers.Says"


def build(name, domain="range(10)", **options):
    settings = SearcherSettings(name, options)
    return registry.make_searcher(settings, parse_space({"x": domain}), 0, PrunerSettings())


def test_auto_is_hebo_where_it_is_installed(monkeypatch):
    monkeypatch.setattr(registry, "find_spec", lambda module: True)
    assert registry.resolve_name("auto") == "hebo"


@pytest.mark.parametrize("absent", ["hebo", "pymoo"])
def test_only_auto_falls_back(monkeypatch, absent):
    monkeypatch.setattr(registry, "find_spec", lambda module: module != absent)
    assert registry.resolve_name("auto") == "gp"
    with pytest.raises(UsageError, match=f"not installed: {absent}"):
        registry.resolve_name("hebo")


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("randon", {}, "Did you mean random"),
        ("no.such.Class", {}, "cannot be imported"),
        ("math.pi", {}, "not a class"),
        ("argparse.Namespace", {}, "no method suggest"),
        ("gp", {"warm": 3}, "Its options.*: warmup"),
        ("gp", {"warmup": "many"}, "searcher.warmup=many"),
        ("grid", {"domain": "interval(0, 1)"}, "no end to x"),
        (SAYS, {}, "answer"),
        (SAYS, {"answer": {"x": 10}}, "x=10 is outside"),
        (SAYS, {"answer": {}}, "x has no value"),
        (SAYS, {"answer": 3}, "Return a dict"),
    ],
)
def test_bad_searchers_are_refused(name, options, message):
    with pytest.raises(UsageError, match=message):
        build(name, **options).suggest([])


def test_a_plug_in_gets_its_options_and_may_answer_in_numpy_or_end_the_sweep():
    assert build("support.searchers.Stubborn", at=1.0).suggest([]) == {"x": 9}
    assert json.dumps(build(SAYS, answer={"x": np.int64(3)}).suggest([])) == '{"x": 3}'
    assert build(SAYS, answer=None).suggest([]) is None


def test_grid_goes_in_order_around_what_was_tried():
    searcher = build("grid", "choice(3, 1, 2)")
    assert searcher.suggest([Observation({"x": 3}), Observation({"x": 2})]) == {"x": 1}
    assert searcher.suggest([]) == {"x": 3}


def test_random_finds_the_last_point_of_a_large_space():
    history = [Observation({"x": x}) for x in range(1, 3000) if x != 2500]
    assert build("random", "tag(log, range(1, 3000))").suggest(history) == {"x": 2500}


def test_the_warm_up_needs_neither_numpy_nor_torch():
    script = """
import sys
sys.modules["numpy"] = sys.modules["torch"] = None
from sweep.search.bayes import HeboSearch
from sweep.space import parse_space
print(list(HeboSearch(parse_space({"x": [1, 2]}), 0).suggest([])))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("['x']\n", "")
