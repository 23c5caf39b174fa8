"""A passing fault costs no good point, and a lasting one costs little."""

import shlex

import pytest

from sweep.errors import SweepError
from sweep.views.summary import summary

GRID = {"pruner": "none", "searcher": "grid", "space": {"x": [0, 1, 2]}}
STALE, BUG = "OSError: Stale file handle: shard-17", "ValueError: a bug"


def train(driver, *curve, error=None, **how):
    """Run the next attempt along a curve, from where it goes on."""
    work = driver.begin()
    for step, loss in list(enumerate(curve, 1))[work.step :]:
        driver.report(work.number, step, loss, **how)
    driver.end(work.number, "failed" if error else "returned", cause=error)
    return work


def follow_the_summary(drive, driver):
    driver.engine.conclude()
    first, advice, *_ = summary(driver.journal.folder, driver.state).splitlines()
    assert "was ahead of the winner" in first
    words = shlex.split(advice)
    return drive.answer(*words[words.index("resume") + 2 :])


def test_a_passing_error_costs_no_step_even_across_a_kill(drive):
    driver = drive(**GRID)
    train(driver, 0.5, 0.4, error=STALE)
    driver.kill()
    driver = drive(**GRID)
    assert train(driver, 0.5, 0.4, 0.3).step == 2
    assert (driver.state.best.score, driver.warnings()) == (0.3, {})


@pytest.mark.parametrize(
    ("curve", "error", "status"),
    [
        ([0.5], STALE, "failed"),
        ([0.5, 0.4], STALE.replace("17", "3"), "failed"),
        ([0.5, 0.4], BUG, "interrupted"),
    ],
)
def test_a_trial_fails_if_its_error_comes_back(drive, curve, error, status):
    driver = drive(**GRID)
    train(driver, 0.5, error=STALE)
    driver.kill()
    train(driver := drive(**GRID), *curve, error=error)
    assert driver.state.trials[0].status == status


@pytest.mark.parametrize(("seconds", "goes_on"), [(5, True), (500, False)])
def test_a_retry_from_the_start_must_be_short(drive, seconds, goes_on):
    driver = drive(**GRID)
    driver.work(driver.begin().number, seconds)
    for step in (1, 2):
        driver.report(0, step, 0.5, checkpoint=False, progress=step / 9)
    driver.end(0, "failed", cause=BUG)
    assert driver.report(driver.begin().number, 1, 0.5, checkpoint=False) == goes_on
    assert (driver.state.trials[0].cause, len(driver.state.trials[0].reports)) == (
        (None, 1) if goes_on else (BUG, 2)
    )


def test_no_retry_overwrites_the_model_of_a_long_training_that_may_be_whole(drive):
    driver = drive(**GRID)
    driver.work(driver.begin().number, 500)
    for step in (1, 2):
        driver.report(0, step, 0.1, checkpoint=False)
    driver.end(0, "failed", cause=BUG)
    assert train(driver, 0.6, 0.5).number == 1
    assert driver.state.best.number == 0


@pytest.mark.parametrize("error", [BUG, None])
def test_a_sweep_with_no_winner_names_a_resume_that_has_work(drive, error):
    options = {"trials": 1, "repeats": 2, "constraints": ["val/loss < 0.1"]}
    driver = drive(**GRID, sweep=options)
    train(driver, 0.5)
    train(driver, *[] if error else [0.6], error=error)
    while not driver.engine.over:  # the check of a lone failure
        driver.report(driver.begin().key, 1, 0.5, checkpoint=False)
        driver.end(-1, "stopped")
    with pytest.raises(SweepError) as raised:
        driver.engine.conclude()
    words = shlex.split(raised.value.way_on)
    assert drive.answer(*words[words.index("resume") + 2 :]).begin().number == (1 if error else 2)


def test_a_checkpoint_that_does_not_load_gives_way_and_is_not_removed(drive):
    driver = drive(**GRID)
    driver.begin()
    for step, loss in enumerate([0.1, 0.5, 0.4], 1):
        driver.report(0, step, loss)
    driver.end(0, "lost")
    for expected in [(3, None), (3, "/out"), (1, "/out"), (0, "/out")]:
        work = driver.begin()
        assert (work.step, work.set_aside) == expected
        driver.end(0, "failed", cause="UnpicklingError", used_output="/out")
    assert (driver.state.trials[0].status, len(driver.checkpoints())) == ("failed", 2)


def test_a_failed_leader_comes_first_and_its_bug_is_not_put_down_to_its_checkpoint(drive):
    driver = drive(**GRID)
    for curve in ([0.6], [0.6], [0.9], [0.9]):  # ahead at its step, and behind
        train(driver, *curve, error=BUG)
    train(driver, 0.8, 0.3)
    assert summary(driver.journal.folder, driver.state).count("was ahead") == 1
    driver = follow_the_summary(drive, driver)
    assert [train(driver, 0.6, 0.1).step, train(driver, 0.9, error=BUG).step] == [1, 1]
    assert (driver.state.best.number, driver.state.trials[1].status) == (0, "failed")
    assert "was ahead" not in summary(driver.journal.folder, driver.state)


@pytest.mark.parametrize("limit", ["trial_timeout", "stall_timeout"])
def test_the_advice_for_a_leader_that_timed_out_raises_its_limit(drive, limit):
    driver = drive(**GRID, sweep={limit: 100, "trials": 2})
    driver.report(driver.begin().number, 1, 0.1, checkpoint=False)
    driver.work(0, 101)
    assert driver.engine.must_halt(0)
    driver.end(0, "stopped")
    train(driver, 0.8, 0.3)
    driver = follow_the_summary(drive, driver)
    driver.work(driver.begin().number, 300)
    assert not driver.engine.must_halt(0)


@pytest.mark.parametrize("removed", [False, True])
def test_a_retry_takes_up_the_whole_point_with_its_checkpoints(drive, removed):
    driver = drive(2, **GRID, sweep={"repeats": 3, "trials": 2, "keep_best": 1, "retries": 0})
    train(driver, 0.2, 0.11)
    for number in (driver.begin().number, driver.begin().number):
        driver.report(number, 1, 0.2)
    driver.end(1, "failed", cause=STALE)
    assert not driver.report(2, 2, 0.13)
    driver.end(2, "stopped")
    for repeat in range(3):
        train(driver, 0.9, 0.8 + repeat / 100)
    if removed:
        driver.journal.folder.remove("trials/0000/checkpoints")
    driver, steps = follow_the_summary(drive, driver), []
    while not driver.engine.over:
        steps.append(train(driver, 0.2, 0.1 + len(steps) / 100).step)
    assert steps == [0] * removed + [1, 2]
    assert [driver.checkpoint_step(run) for run in driver.state.best.runs] == [2, 2, 2]
    assert driver.state.best.number == 0


@pytest.mark.parametrize("first", [False, True])
def test_a_crash_after_as_many_steps_as_its_peers_keeps_the_score_until_one_is_longer(drive, first):
    driver = drive(**GRID)
    whole, crash = [((0.8, 0.7), None)], [((0.5, 0.2), BUG)]
    for curve, error in crash * 2 + whole if first else whole + crash:
        train(driver, *curve, error=error, checkpoint=False)
    assert (driver.state.best.score, driver.state.unchecked) == (0.2, [])
    assert f"failed after its last step: {BUG}" in summary(driver.journal.folder, driver.state)
    train(driver, 0.8, 0.7, 0.6)
    assert driver.state.best.score == 0.6


@pytest.mark.parametrize("slots", [1, 2])
@pytest.mark.parametrize(
    ("key", "works"), [([512, 64], 64), ([1024, 512, 256, 128, 64], 64), (list("abcd"), "c")]
)
def test_unlike_points_are_tried_before_the_first_failures_end_a_sweep(drive, slots, key, works):
    space = {"k": key, "lr": [0.1, 0.2, 0.3, 0.4]}
    driver = drive(slots, **GRID | {"space": space})
    while not driver.engine.over:
        work = driver.begin()
        if work.params["k"] == works:
            driver.report(work.key, 1, abs(work.params["lr"] - 0.3), checkpoint=False)
        driver.end(work.key, "returned" if work.params["k"] == works else "failed", cause=BUG)
    driver.engine.conclude()
    assert driver.state.best.params == {"k": works, "lr": 0.3}
    assert len({str(trial.params) for trial in driver.state.trials}) == 4 * len(key)


def test_a_broken_task_costs_at_most_twice_the_first_failures(drive):
    driver = drive(**GRID | {"space": {"k": list("abcdefghij"), "lr": [1, 2, 3]}})
    while not driver.engine.over:
        train(driver, error=BUG)
    with pytest.raises(SweepError, match="The first 6 trials all failed"):
        driver.engine.conclude()
