"""What every searcher promises, the user's own included."""

import copy
import json
import math
import random
import statistics
from importlib.util import find_spec

import numpy as np
import pytest

from sweep.config.settings import PrunerSettings, SearcherSettings
from sweep.search.base import Observation
from sweep.search.registry import make_searcher
from sweep.space import parse_space

NEEDS_HEBO = pytest.mark.skipif(not find_spec("hebo"), reason="hebo is not installed")
LEARNERS = ["gp", "tpe", pytest.param("hebo", marks=[NEEDS_HEBO, pytest.mark.slow])]
SAMPLERS = [*LEARNERS, "random", "support.searchers.Stubborn"]
ALL = [*SAMPLERS, "grid"]
PLANE = {"x": "interval(0, 1)", "y": "interval(0, 1)"}
MIXED = {
    "rate": "range(1.0, 2.5, 0.1)",
    "odd": [None, 1, "a", [1, 2]],
    "width": "tag(log, int(interval(1, 16)))",
    "extra": {"choices": [{"k": 1}, True], "when": {"odd": ["a", None]}},
}


def build(name, spec, seed=0, first_points=()):
    space = parse_space(spec)
    return make_searcher(SearcherSettings(name), space, seed, PrunerSettings(), first_points)


def run(searcher, objective, trials, history=()):
    history = list(history)
    while len(history) < trials and (params := searcher.suggest(history)) is not None:
        loss = objective(params)
        failed = Observation(params, "failed")
        history.append(failed if loss is None else Observation(params, "completed", [1], [loss]))
    return history


def spelled(history):
    return [json.dumps(trial.params) for trial in history]


def bowl(params):
    return (params["x"] - 0.3) ** 2 + (params["y"] - 0.7) ** 2


@pytest.mark.parametrize("name", ALL)
@pytest.mark.parametrize("loss", [1.0, None], ids=["constant", "all fail"])
def test_points_are_new_and_in_the_space_with_nothing_to_learn(name, loss, capfd, recwarn):
    history = run(build(name, MIXED), lambda params: loss, 9)
    assert len(set(spelled(history))) == 9
    assert all(parse_space(MIXED).contains(trial.params) for trial in history)
    assert capfd.readouterr() == ("", "")
    assert not [w for w in recwarn if issubclass(w.category, RuntimeWarning)]


@pytest.mark.parametrize("name", ALL)
@pytest.mark.parametrize(
    ("spec", "size"),
    [({}, 1), ({"a": "1,2", "b": "x,y"}, 4), ({"a": [1, 1.0, True], "b": "1,2,3"}, 9)],
)
def test_a_finite_space_is_used_up_exactly(name, spec, size):
    points = spelled(run(build(name, spec), lambda params: params.get("a", 0) * 1.0, 20))
    assert len(points) == len(set(points)) == size


@pytest.mark.parametrize("name", ALL)
def test_a_resumed_sweep_goes_on_as_an_unbroken_one(name):
    def objective(params):
        return params["rate"] + params["width"]

    whole = run(build(name, MIXED), objective, 9)
    random.seed(1), np.random.seed(1)
    before = copy.deepcopy(whole[:7])
    assert spelled(run(build(name, MIXED), objective, 9, before)) == spelled(whole)
    assert before == whole[:7]
    assert (random.random(), np.random.rand()) == (
        random.Random(1).random(),
        np.random.RandomState(1).rand(),
    )


@pytest.mark.parametrize("name", SAMPLERS)
def test_the_seed_matters(name):
    assert run(build(name, PLANE, 0), bowl, 2) != run(build(name, PLANE, 1), bowl, 2)


@pytest.mark.parametrize("name", ALL)
def test_first_points_come_first_even_after_a_warm_start(name):
    searcher = build(name, MIXED, first_points=[{"odd": [1, 2], "rate": 2}, {"width": 7}])
    foreign = Observation({"other": 1}, "completed", [1], [0.0])
    _, first, second, _ = run(searcher, lambda params: 1.0, 4, [foreign])
    assert json.dumps([first.params["odd"], first.params["rate"]]) == "[[1, 2], 2.0]"
    assert second.params["width"] == 7


@pytest.mark.parametrize("name", LEARNERS)
def test_a_learner_closes_in_on_the_optimum(name):
    later = run(build(name, PLANE), bowl, 22)[12:]
    assert statistics.median(trial.losses[0] for trial in later) < 0.1  # at random: 0.2


@pytest.mark.parametrize("name", LEARNERS)
def test_running_trials_keep_suggestions_apart_and_never_block_them(name):
    searcher = build(name, PLANE)
    history = run(searcher, bowl, 6)
    for _ in range(5):
        history.append(Observation(searcher.suggest(history)))
    points = [list(trial.params.values()) for trial in history[6:]]
    gaps = [min(math.dist(p, q) for q in points if q is not p) for p in points]
    assert statistics.median(gaps) > 0.03


@pytest.mark.parametrize("name", LEARNERS)
def test_a_region_that_fails_is_avoided_though_scores_improve_toward_it(name):
    def objective(params):
        return None if params["lr"] > 1e-2 else -math.log(params["lr"])

    spec = {"lr": "tag(log, interval(1e-5, 1))", "y": "interval(0, 1)"}
    history = run(build(name, spec), objective, 26)
    assert sum(trial.status == "failed" for trial in history[10:]) <= 5
    assert max(t.params["lr"] for t in history if t.status == "completed") > 3e-3


@pytest.mark.parametrize("name", LEARNERS)
def test_extreme_losses_and_ragged_curves_are_taken_in(name):
    searcher, rng = build(name, PLANE), random.Random(0)
    history = []
    for _ in range(12):
        steps = sorted(rng.sample(range(1, 1000), rng.randrange(4)))
        losses = [rng.choice([-1e308, 0.0, 1e-300, 1.0, 1e308]) for _ in steps]
        status = rng.choice(["running", "completed", "pruned", "failed"])
        seconds = rng.choice([None, 0.0, 3.0])
        history.append(Observation(searcher.suggest(history), status, steps, losses, seconds))
    assert len(set(spelled(history))) == 12
