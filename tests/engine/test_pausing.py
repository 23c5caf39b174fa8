"""Pausing: promoting ASHA, when `auto` pauses, and what becomes of the checkpoints."""

import pytest

from sweep.record.journal import load_state
from sweep.views.summary import summary

PROMOTING = {"name": "asha", "pause": True}
GRID = {"searcher": "grid", "space": {"x": [3, 5, 4, 6, 7, 8, 1, 9, 10, 11, 12, 13]}}


def falling(params):
    return [params["x"] + 1 / step for step in range(1, 10)]


def turns(state):
    """List each attempt's trial and first step, in order of time."""
    attempts = sorted((a.started, t.number, a.step) for t in state.trials for a in t.attempts)
    return [(number, step) for _, number, step in attempts]


def paused(state):
    return [trial.number for trial in state.trials if trial.status == "paused"]


def test_a_trial_is_promoted_once_it_is_in_the_best_third_of_its_rung(drive):
    driver = drive(pruner=PROMOTING, sweep={"trials": 6}, **GRID)
    driver.sweep(falling)
    # At the end the best of the second rung goes on, though there are only two.
    assert turns(driver.state) == [
        *[(0, 0), (1, 0), (2, 0), (0, 1), (3, 0), (4, 0), (5, 0)],
        *[(0, 3), (2, 1)],
    ]
    assert [t.status for t in driver.state.trials] == ["completed"] + ["pruned"] * 5
    assert [r.step for r in driver.state.best.reports] == list(range(1, 10))
    assert "Paused 6 trials, and took up 2 again." in summary(driver.journal.folder, driver.state)


@pytest.mark.parametrize("pruner", [{"name": "asha"}, {"name": "none", "pause": True}])
def test_other_pruners_pause_nothing(drive, pruner):
    driver = drive(pruner=pruner, sweep={"trials": 6}, **GRID)
    driver.sweep(falling)
    assert turns(driver.state) == [(number, 0) for number in range(6)]
    assert not driver.state.refused_pauses


@pytest.mark.parametrize("attempts", range(1, 9))
def test_a_killed_sweep_goes_on_as_an_unbroken_one(drive, attempts):
    config = {"pruner": PROMOTING, "sweep": {"trials": 6}} | GRID
    whole, broken = drive(name="whole", **config), drive(**config)
    whole.sweep(falling)
    broken.sweep(falling, until=lambda: len(turns(broken.state)) == attempts)
    broken.kill()
    assert paused(load_state(broken.journal.folder)) == paused(broken.state) != []
    again = drive(**config)
    again.sweep(falling)
    assert turns(again.state) == turns(whole.state)


def test_only_a_larger_budget_takes_up_those_that_were_pruned_at_the_end(drive):
    first = drive(pruner=PROMOTING, sweep={"trials": 3}, **GRID)
    first.sweep(falling)
    first.kill()
    same = drive(pruner=PROMOTING, sweep={"trials": 3}, **GRID)
    assert same.engine.over and not paused(same.state)
    same.kill()
    more = drive(pruner=PROMOTING, sweep={"trials": 6}, **GRID)
    assert paused(more.state) == [1, 2]
    more.sweep(falling)
    assert (2, 1) in turns(more.state) and not paused(more.state)


def test_a_resume_without_pruning_finishes_the_paused(drive):
    first = drive(pruner=PROMOTING, **GRID)
    first.sweep(falling, until=lambda: len(paused(first.state)) == 2)
    first.kill()
    again = drive(pruner="none", sweep={"trials": 2}, **GRID)
    again.sweep(falling)
    assert [trial.status for trial in again.state.trials] == ["completed"] * 2


def test_the_time_limit_leaves_no_trial_paused(drive):
    driver = drive(pruner=PROMOTING, sweep={"max_time": 5.5}, **GRID)
    driver.sweep(falling)
    assert len(driver.state.trials) > 2 and not paused(driver.state)


@pytest.mark.parametrize("most", [1, 2, 4])
def test_keep_unfinished_bounds_the_checkpoints_and_the_least_promising_go(drive, most):
    driver = drive(pruner=PROMOTING, sweep={"keep_unfinished": most, "keep_best": 1}, **GRID)
    counts = []
    driver.sweep(falling, until=lambda: counts.append(len(driver.checkpoints())))
    assert most <= max(counts) <= most + 1
    assert (driver.state.best.params, driver.checkpoint_step(driver.state.best)) == ({"x": 1}, 9)
    shelved = [trial.params["x"] for trial in driver.state.trials if trial.reason == "shelved"]
    assert shelved and max(shelved) < 9


def test_paused_trials_leave_a_failed_one_its_checkpoint(drive):
    def curve(params):
        return [0.5, ValueError()] if params["x"] == 4 else falling(params)

    driver = drive(pruner=PROMOTING, sweep={"keep_unfinished": 4, "keep_best": 0}, **GRID)
    driver.sweep(curve)
    failed = driver.state.trials[2]
    assert failed.status == "failed" and len(driver.checkpoints()) == 4
    assert driver.journal.folder.exists(failed.resume_point.checkpoint)


WHEN_CHEAP = {"name": "adaptive", "pause": "when_cheap"}
ADAPTIVE = {"pruner": WHEN_CHEAP, "sweep": {"trials": 12}}


def test_when_cheap_pauses_where_a_restart_is_cheap(drive):
    driver = drive(**ADAPTIVE)
    driver.sweep(falling, start=0.2)
    assert any(attempt.paused for trial in driver.state.trials for attempt in trial.attempts)
    assert not driver.state.refused_pauses


@pytest.mark.parametrize(
    ("circumstances", "options", "reason"),
    [
        ({"start": 60}, {}, "a restart costs 60 s, and the rung after step "),
        ({"checkpoint": False}, {}, " saved no checkpoint at step "),
        ({"unfaithful": "it forgets"}, {}, " may not resume faithfully, as it forgets"),
        ({}, {"keep_unfinished": 0}, "sweep.keep_unfinished=0"),
    ],
)
def test_when_cheap_stops_or_goes_on_otherwise_and_says_why(drive, circumstances, options, reason):
    driver = drive(pruner=WHEN_CHEAP, sweep={"trials": 12} | options)
    driver.sweep(falling, **circumstances)
    assert turns(driver.state) == [(number, 0) for number in range(12)]
    assert {trial.status for trial in driver.state.trials} == {"completed", "pruned"}
    assert driver.state.best.status == "completed"
    assert reason in summary(driver.journal.folder, load_state(driver.journal.folder))


def test_a_trial_that_cannot_resume_starts_again_at_no_cost_and_none_is_paused_after_it(drive):
    driver = drive(pruner=WHEN_CHEAP, sweep={"trials": 12, "retries": 1})
    driver.report(driver.begin().number, 1, 0.0)
    driver.end(0, "lost")
    assert driver.begin().step == 1
    driver.end(0, "start_over", cause="its iterator is lost")
    assert (driver.begin().step, driver.report(0, 1, 9.0)) == (0, True)
    assert (driver.state.trials[0].score, driver.state.trials[0].lost_attempts) == (9.0, 1)
    driver.end(0)
    driver.sweep(falling)
    assert not any(attempt.paused for trial in driver.state.trials for attempt in trial.attempts)
    assert "resume" in driver.state.refused_pauses


def test_true_pauses_at_any_cost(drive):
    driver = drive(pruner=PROMOTING, sweep={"trials": 4}, **GRID)
    driver.sweep(falling, start=60, unfaithful="it forgets")
    assert (0, 1) in turns(driver.state)
