import random
from types import SimpleNamespace

import pytest

from sweep.config.settings import PrunerSettings
from sweep.schedule.rungs import Rungs, rungs


def stops(pruner, trial, step, loss):
    pruner.record(trial, step, loss)
    return pruner.should_stop(trial, step)


@pytest.mark.parametrize(("grace", "factor"), [(1, 2), (1, 3), (2, 3), (3, 4), (2, 2.5)])
def test_decisions_are_those_of_rays_asha(grace, factor):
    from ray.tune.schedulers import ASHAScheduler

    theirs = ASHAScheduler(
        metric="loss", mode="min", max_t=31, grace_period=grace, reduction_factor=factor
    )
    ours = Rungs(PrunerSettings(grace=grace, factor=factor))
    rng, steps, verdicts = random.Random(0), dict.fromkeys(range(80), 0), []
    for number in steps:
        theirs.on_trial_add(None, SimpleNamespace(trial_id=number))
    while steps:
        number, loss = rng.choice(list(steps)[:6]), rng.random()
        steps[number] += 1
        result = {"training_iteration": steps[number], "loss": loss}
        verdicts.append(theirs.on_trial_result(None, SimpleNamespace(trial_id=number), result))
        assert stops(ours, number, steps[number], loss) == (verdicts[-1] == "STOP")
        if verdicts[-1] == "STOP" or steps[number] == 30:
            del steps[number]
    assert verdicts.count("STOP") > 40


def test_ties_are_never_pruned():
    pruner = Rungs(PrunerSettings())
    assert not any(stops(pruner, trial, 1, 0.1) for trial in range(200))
    assert stops(pruner, 200, 1, 0.1000001)


def test_a_repeated_step_replaces_that_step_and_all_later_ones():
    pruner = Rungs(PrunerSettings())
    for step in (1, 2, 3):
        pruner.record(0, step, 0.0)
    assert not stops(pruner, 0, 1, 5.0)
    assert not stops(pruner, 1, 1, 4.0)
    assert not stops(pruner, 1, 3, 4.0)
    assert stops(pruner, 0, 3, 5.0)


def test_a_trial_that_skips_a_rung_is_judged_once_at_its_next_report():
    pruner = Rungs(PrunerSettings(grace=3))
    pruner.record(0, 3, 0.0)
    assert [stops(pruner, 1, step, 1.0) for step in (2, 4, 6)] == [False, True, False]


def test_none_stops_nothing():
    pruner = Rungs(PrunerSettings(name="none"))
    assert not any(stops(pruner, trial, 1, float(trial)) for trial in range(5))


@pytest.mark.parametrize(
    ("settings", "last_step", "expected"),
    [
        (PrunerSettings(), 27, [1, 3, 9]),
        (PrunerSettings(grace=500, factor=2, max_steps=1000), None, [500]),
        (PrunerSettings(grace=10), 10, []),
        (PrunerSettings(factor=1 + 1e-7), 5, [1, 2, 3, 4]),
        (PrunerSettings(factor=2), None, [2**power for power in range(12)]),
        (PrunerSettings(name="none"), 27, []),
    ],
)
def test_rungs(settings, last_step, expected):
    assert rungs(settings, last_step) == expected
