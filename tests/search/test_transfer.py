"""The prior that the models take from earlier sweeps."""

import numpy as np
import pytest

from sweep.config.settings import PrunerSettings, SearcherSettings
from sweep.search.base import Observation
from sweep.search.planner import Planner
from sweep.search.plans import Question
from sweep.search.registry import make_searcher
from sweep.search.transfer import Transfer
from sweep.space import parse_space

SPACE = parse_space(dict.fromkeys("abc", "interval(0, 1)"))
BEST = np.array([0.2, 0.7, 0.8])


def bowl(params):
    return float(np.square(np.array([params[key] for key in "abc"]) - BEST).sum())


def points(count, seed=0):
    return [SPACE.from_unit(row) for row in np.random.default_rng(seed).random((count, 3))]


def sweep_of(score):
    return [(params, score(params)) for params in points(40)]


def seen(count, seed):
    return [Observation(each, "completed", [1], [bowl(each)]) for each in points(count, seed)]


def searcher(name, earlier, seed=0):
    return make_searcher(SearcherSettings(name), SPACE, seed, PrunerSettings(), (), earlier)


def test_the_weights_are_learnt_whatever_the_scales():
    like, reversed_ = sweep_of(lambda p: 1e6 * bowl(p) ** 3), sweep_of(lambda p: -bowl(p))
    x = np.array([[*each.values()] for each in points(70, 1)])
    y = np.square(x - BEST).sum(1)
    y = (y - y.mean()) / y.std()
    for earlier in ([like], [reversed_], [like, reversed_]):
        mean = Transfer(SPACE, earlier).mean(x[:20], y[:20], 0.1 * np.eye(20))
        assert np.corrcoef(mean(x[20:]), y[20:])[0, 1] > 0.85


def test_it_says_nothing_of_a_key_that_the_earlier_sweep_lacked():
    transfer = Transfer(SPACE, [[({"a": p["a"]}, p["a"]) for p in points(10)]])
    mean = transfer.mean(np.zeros((0, 3)), np.zeros(0), np.eye(0))
    low, same, high = mean(np.array([[0.1, 0.0, 1.0], [0.1, 0.9, 0.3], [0.9, 0.0, 1.0]]))
    assert low == pytest.approx(same) and low < high


def test_a_sweep_that_says_nothing_leaves_the_search_as_it_was():
    history, useless = seen(3, 1), [sweep_of(lambda p: 1.0), [({"z": 1}, 1.0), ({"z": 2}, 2.0)]]
    assert searcher("gp", useless).suggest(history) == searcher("gp", []).suggest(history)


@pytest.mark.parametrize("name", ["gp", "hebo"])
def test_a_related_sweep_leads_the_searcher_to_the_optimum(name):
    pytest.importorskip("hebo" if name == "hebo" else "scipy")

    def loss(earlier):
        return sum(bowl(searcher(name, earlier, s).suggest(seen(3, s))) for s in range(1, 7))

    assert loss([sweep_of(bowl)]) < 0.6 * loss([sweep_of(lambda p: p["a"] - p["b"] * p["a"] * 3)])


def test_it_leads_the_adaptive_schedulers_model_too():
    def loss(earlier, seed):
        planner = Planner(searcher("gp", earlier), seed, warmup=3)
        planner.ask(Question(dict(enumerate(seen(3, seed))), [], [], 1, 0.0, None, 0.0, True))
        return bowl(planner.answer().point)

    warm, cold = ([loss(earlier, s) for s in range(1, 7)] for earlier in ([sweep_of(bowl)], []))
    assert sum(warm) < 0.6 * sum(cold)
