import random

import pytest

from sweep.errors import UsageError

BOTH = {"metric": ["acc", "latency"], "direction": ["max", "min"]}


def traded(params):
    """`x` buys accuracy with latency, and `y` only costs accuracy."""
    x, y = params["x"], params.get("y", 0)
    return [{"acc": x**0.5 - y - 1 / step, "latency": x} for step in range(1, 6)]


def flat(acc, latency, steps=3):
    return [{"acc": acc, "latency": latency}] * steps


@pytest.mark.parametrize("seed", range(5))
def test_the_front_is_what_nothing_beats_and_keeps_its_checkpoints(drive, seed):
    rng, driver = random.Random(seed), drive(pruner="none", sweep=BOTH | {"keep_best": 1})
    points = rng.sample([(acc, latency) for acc in range(6) for latency in range(6)], 12)
    for point in points:
        driver.run(*flat(*point, steps=1))
    unbeaten = [p for p in points if sum(q[0] >= p[0] and q[1] <= p[1] for q in points) == 1]
    front = driver.state.study.front()
    assert [points[trial.number] for trial in front] == sorted(unbeaten, reverse=True)
    driver.engine.close()
    assert [driver.checkpoint_step(trial) for trial in front] == [1] * len(front)
    assert len(driver.checkpoints()) == len(front)


def test_a_trials_values_come_from_one_step(drive):
    driver = drive(pruner="none", sweep=BOTH)
    trial = driver.run(*flat(0.5, 1, 1), *flat(0.9, 7, 1), *flat(0.9, 5, 1), *flat(0.8, 2, 1))
    assert trial.values() == {"acc": 0.9, "latency": 5}
    assert driver.checkpoint_step(trial) == 3


@pytest.mark.parametrize("pruner", ["asha", "adaptive"])
def test_no_trial_is_pruned_for_one_objective_alone(drive, pruner):
    driver = drive(pruner=pruner, sweep=BOTH | {"trials": 15})
    driver.sweep(traded)
    assert len(driver.state.study.front()) == 15
    assert {trial.status for trial in driver.state.trials} == {"completed"}


def test_a_trial_that_is_behind_on_all_is_pruned(drive):
    driver = drive(pruner={"grace": 1, "factor": 2}, sweep=BOTH)
    for acc in 0.5, 0.6, 0.7:
        driver.run(*flat(acc, acc))
    assert driver.run(*flat(0.1, 0.9)).status == "pruned"


@pytest.mark.parametrize("searcher", ["gp", "tpe", pytest.param("hebo", marks=pytest.mark.slow)])
def test_the_models_search_along_the_front(drive, searcher):
    space = {"x": "interval(0, 1)", "y": "interval(0, 1)"}
    driver = drive(searcher=searcher, pruner="none", space=space, sweep=BOTH | {"trials": 30})
    driver.sweep(traded)
    late = [trial.params for trial in driver.state.trials[15:]]
    assert sorted(point["y"] for point in late)[len(late) // 2] < 0.25
    assert min(point["x"] for point in late) < 0.25 and max(point["x"] for point in late) > 0.6


def test_an_infeasible_trial_is_off_the_front(drive):
    driver = drive(pruner="none", sweep=BOTH | {"constraints": ["latency < 5"]})
    for point in (0.9, 6), (0.8, 4), (0.7, 1):
        driver.run(*flat(*point))
    assert [trial.number for trial in driver.state.study.front()] == [1, 2]


def test_a_misspelt_objective_is_named(drive):
    driver = drive(sweep=BOTH | {"metric": ["acc", "latnecy"]})
    with pytest.raises(UsageError, match=r"sweep.metric names latnecy.*Did you mean latency"):
        driver.sweep(traded)
