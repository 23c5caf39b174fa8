import random
from types import SimpleNamespace

import pytest

from sweep.config.settings import PrunerSettings
from sweep.policy.base import Stop
from sweep.policy.rungs import FixedRungs, rungs
from sweep.record.events import Reported, TrialEnded
from sweep.record.state import SweepState, Trial


class Pruner:
    def __init__(self, last_step=None, **settings):
        self.rungs = FixedRungs(PrunerSettings(**{"grace": 1} | settings), last_step)
        self.state = SweepState()
        for number in range(201):
            self.state.study.add(Trial(number, {}, 0))

    def stops(self, trial, step, loss, **more):
        report = Reported(trial, step, {"score": loss}, time=0, **more)
        standing = self.rungs.standing(self.state, report)
        self.state.apply(report)
        return bool(standing) and standing.verdict == Stop()

    def run(self, trial, *fits, timed=False):
        """Give the step at which the trial is pruned, if it is."""
        steps = [
            (loss, {"fit": fit, "progress": done / len(curve) if timed else None})
            for fit, curve in enumerate(fits)
            for done, loss in enumerate(curve, 1)
        ]
        for step, (loss, more) in enumerate(steps, 1):
            if self.stops(trial, step, loss, **more):
                self.state.apply(TrialEnded(trial, "pruned", time=0))
                return step
        return self.state.apply(TrialEnded(trial, "completed", time=0))


@pytest.mark.parametrize(("grace", "factor"), [(1, 2), (1, 3), (2, 3), (3, 4), (2, 2.5)])
def test_decisions_are_those_of_rays_asha(grace, factor):
    from ray.tune.schedulers import ASHAScheduler

    theirs = ASHAScheduler(
        metric="loss", mode="min", max_t=31, grace_period=grace, reduction_factor=factor
    )
    ours = Pruner(grace=grace, factor=factor)
    rng, steps, verdicts = random.Random(0), dict.fromkeys(range(80), 0), []
    for number in steps:
        theirs.on_trial_add(None, SimpleNamespace(trial_id=number))
    while steps:
        number, loss = rng.choice(list(steps)[:6]), rng.random()
        steps[number] += 1
        result = {"training_iteration": steps[number], "loss": loss}
        verdicts.append(theirs.on_trial_result(None, SimpleNamespace(trial_id=number), result))
        assert ours.stops(number, steps[number], loss) == (verdicts[-1] == "STOP")
        if verdicts[-1] == "STOP" or steps[number] == 30:
            del steps[number]
    assert verdicts.count("STOP") > 40


def test_ties_are_never_pruned():
    pruner = Pruner()
    assert not any(pruner.stops(trial, 1, 0.1) for trial in range(200))
    assert pruner.stops(200, 1, 0.1000001)


def test_a_repeated_step_replaces_that_step_and_all_later_ones():
    pruner = Pruner()
    for step in (1, 2, 3):
        pruner.stops(0, step, 0.0)
    assert not pruner.stops(0, 1, 5.0)
    assert not pruner.stops(1, 1, 4.0)
    assert not pruner.stops(1, 3, 4.0)
    assert pruner.stops(0, 3, 5.0)


def test_a_trial_that_skips_a_rung_is_judged_once_at_its_next_report():
    pruner = Pruner(grace=3)
    pruner.run(0, [0.0] * 9)
    assert [pruner.stops(1, step, 1.0) for step in (2, 4, 6)] == [False, True, False]


def stretched(epochs, final):
    return [1 - (1 - final) * epoch / epochs for epoch in range(1, epochs + 1)]


def test_trials_of_unequal_length_meet_at_equal_progress():
    pruner = Pruner()
    assert pruner.run(0, stretched(3, 0.3), timed=True) is None
    assert pruner.run(1, stretched(81, 0.1), timed=True) is None
    assert pruner.run(2, stretched(10, 0.2), timed=True) == 1  # between two reports of trial 1
    assert pruner.run(3, stretched(500, 0.2), timed=True) == 9  # the first rung with a rival


def test_folds_meet_at_the_same_step_of_the_same_fit():
    pruner = Pruner(grace=4, factor=9)
    pruner.run(0, [0.9, 0.1, 0.1, 0.1, 0.1], [0.9, 0.8, 0.1])
    assert pruner.run(1, [0.9, 0.1], [0.9, 0.7, 0.1]) is None
    assert pruner.run(2, [0.9, 0.1], [0.9, 0.85, 0.1]) == 4


def test_a_late_first_score_meets_the_others_at_its_own_step():
    pruner = Pruner()
    pruner.run(0, [0.1, 0.5, 0.5, 0.5])
    assert pruner.run(1, [None, 0.4, 0.4, 0.4]) is None


def test_a_late_first_score_meets_those_pruned_on_the_way_too():
    pruner = Pruner()
    pruner.run(0, [0.1] * 4)
    assert [pruner.run(trial, [0.6 + trial] * 4) for trial in (1, 2, 3, 4)] == [1] * 4
    assert not pruner.stops(5, 2, 0.5)


def test_a_step_that_is_known_to_be_the_last_is_no_rung():
    by_example, by_progress, by_config = Pruner(), Pruner(), Pruner(last_step=3)
    by_example.run(0, [0.5, 0.5, 0.1])
    assert by_example.run(1, [0.4, 0.4, 0.4]) is None
    by_progress.run(0, [0.5] * 3 + [0.1] * 6, timed=True)
    assert by_progress.run(1, [0.4, 0.4, 0.4], timed=True) is None
    by_config.stops(0, 3, 0.1)
    assert not by_config.stops(1, 3, 0.4)
    by_example.state.trials[2].params = {"train.epochs": 1}
    assert by_example.run(2, [0.9]) is None


def test_a_trial_that_gave_up_early_spares_no_other():
    pruner = Pruner()
    pruner.run(0, [0.1, 0.1, 0.1])
    pruner.run(1, [0.1])
    assert pruner.run(2, [0.5, 0.5, 0.5]) == 1


def test_by_step_neither_fits_nor_progress_count():
    pruner = Pruner(by="step", grace=2)
    pruner.run(0, [0.5, 0.1, 0.1], timed=True)
    assert pruner.run(1, [0.9], [0.3] + [0.0] * 20, timed=True) == 2


@pytest.mark.parametrize(
    ("settings", "last_step", "expected"),
    [
        (PrunerSettings(grace=1), 27, [1, 3, 9]),
        (PrunerSettings(), 27, [3, 9]),
        (PrunerSettings(), None, []),
        (PrunerSettings(grace=500, factor=2, max_steps=1000), None, [500]),
        (PrunerSettings(grace=10), 10, []),
        (PrunerSettings(grace=1, factor=1 + 1e-7), 5, [1, 2, 3, 4]),
        (PrunerSettings(grace=1, factor=2), None, [2**power for power in range(12)]),
        (PrunerSettings(name="none"), 27, []),
    ],
)
def test_rungs(settings, last_step, expected):
    assert rungs(settings, last_step) == expected
