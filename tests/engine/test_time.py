import pytest

from sweep.processes.stopwatch import Stopwatch
from sweep.processes.tree import FENCE
from sweep.record.events import DriverStopped
from sweep.record.journal import load_state
from sweep.trial import messages as m
from sweep.views.summary import summary


def test_the_trial_timeout_counts_every_attempt_and_run(drive):
    driver = drive(sweep={"trial_timeout": 100})
    driver.work(driver.begin().number, 30)
    driver.end(0, "lost")
    driver.work(driver.begin().number, 30)
    driver.engine.tick()
    driver.kill()
    driver = drive(sweep={"trial_timeout": 100})
    driver.now += 500
    driver.engine.tick()
    driver.work(driver.begin().number, 39)
    assert not driver.engine.must_halt(0)
    driver.work(0, 2)
    assert driver.engine.must_halt(0)
    assert driver.state.trials[0].status == "timed_out"


def test_the_stall_limit_starts_again_at_each_report(drive):
    driver = drive(sweep={"stall_timeout": 10})
    driver.begin()
    for step in (1, 2, 3):
        driver.work(0, 9)
        assert not driver.engine.must_halt(0)
        driver.report(0, step, 0.5)
    driver.work(0, 11)
    assert driver.engine.must_halt(0)
    assert driver.state.best is None


def test_the_automatic_stall_limit_follows_the_pace_of_reports(drive):
    driver = drive()
    driver.work(driver.begin().number, 3600)
    assert not driver.engine.must_halt(0)
    assert "has not reported for 60 minutes" in driver.notices[0]
    driver.report(0, 1, 0.5)
    driver.end(0)
    driver.report(driver.begin().number, 1, 0.6)
    driver.work(1, 19 * 3600)
    assert not driver.engine.must_halt(1)
    driver.work(1, 2 * 3600)
    assert driver.engine.must_halt(1)


@pytest.mark.parametrize("curve", [[], [0.7]])
def test_it_waits_longer_for_a_trial_that_may_only_be_slow_and_may_win(drive, curve):
    driver = drive(pruner="none")
    driver.run(0.8, 0.1)
    driver.begin()
    for loss in curve:
        driver.report(1, 1, loss)
    driver.work(1, 9 * 3600)
    assert not driver.engine.must_halt(1)
    driver.work(1, 2 * 3600)
    assert driver.engine.must_halt(1)


@pytest.mark.parametrize("jump", [86_400, -500])
def test_sleep_and_jumps_of_the_clock_cost_neither_a_trial_nor_the_sweep(drive, jump):
    driver = drive(sweep={"trial_timeout": 50, "stall_timeout": 50, "max_time": 100})
    driver.work(driver.begin().number, 20)
    driver.slept = jump
    assert not (driver.engine.must_halt(0) or driver.engine.over)
    driver.work(0, 20)
    driver.report(0, 1, 0.5)
    state = load_state(driver.journal.folder)
    assert state.time_used == state.trials[0].running_seconds(state.updated) == 40
    driver.now += 61
    assert driver.engine.over


def test_a_stopwatch_leaves_out_the_time_in_which_nobody_read_it():
    stopwatch = Stopwatch(2, iter([100, 101, 103, 900, 900.5]).__next__)
    assert [stopwatch() for _ in range(4)] == [1, 3, 3, 3.5]


@pytest.mark.parametrize("last", [{"last": True}, {"progress": 1.0}])
@pytest.mark.parametrize("end", ["timed_out", "failed", "lost", "killed_for_memory"])
def test_a_trial_that_has_reported_its_last_step_keeps_its_score(drive, last, end):
    driver = drive(sweep={"trial_timeout": 50, "retries": 0})
    driver.report(driver.begin().number, 1, 0.5, **last)
    if end == "timed_out":
        driver.work(0, 51)
        assert driver.engine.must_halt(0)
    driver.end(0, "stopped" if end == "timed_out" else end, cause="Boom")
    assert (driver.state.best.status, driver.checkpoint_step(driver.state.best)) == ("completed", 1)
    assert "failed after its last step" in summary(driver.journal.folder, driver.state)
    assert not driver.warnings()


def test_the_last_step_of_an_early_fit_is_not_the_last(drive):
    driver = drive(pruner="none", sweep={"retries": 0})
    driver.fit([0.5], [0.6])
    driver.report(driver.begin().number, 1, 0.1, last=True, fit=0)
    driver.end(1, "failed", cause="Boom")
    assert (driver.state.trials[1].status, driver.state.best.number) == ("failed", 0)


def test_a_driver_that_is_stopped_as_it_wakes_has_used_no_time(drive):
    driver = drive(sweep={"max_time": 100})
    driver.work(driver.begin().number, 20)
    driver.slept = 86_400
    driver.engine.close()
    driver.journal.append(DriverStopped("interrupted", time=driver.now + driver.slept))
    assert driver.state.time_used == 20


@pytest.mark.parametrize("ended", [False, True])
def test_a_resume_starts_nothing_while_a_trial_may_still_run_on_another_host(drive, ended):
    driver = drive()
    driver.begin(host="elsewhere")
    if ended:  # but its processes may hold the slot
        driver.engine.hear(0, m.Outcome("returned", returned=0.5))
    for _ in range(2):  # however old the last record looks, and though a resume came between
        driver.kill()
        driver = drive()
        driver.now += FENCE - 1
        assert (driver.engine.assign(), driver.engine.over) == (None, False)
    driver.now += 1
    assert driver.begin(host=driver.state.driver.host).number == int(ended)
    driver.kill()
    assert drive().engine.assign()


def test_a_resume_keeps_the_automatic_stall_limit(drive):
    driver = drive()
    driver.begin()
    driver.work(0, 200)
    driver.report(0, 1, 0.5)
    driver.kill()
    driver = drive()
    driver.begin()
    driver.work(0, 20 * 3999)
    assert not driver.engine.must_halt(0)
    driver.work(0, 200)
    assert driver.engine.must_halt(0) and driver.state.trials[0].reason == "timeout"
