"""Failures that a point causes, and those that would befall any point."""

import shutil
import sys

import pytest

from sweep.errors import SweepError, UsageError
from sweep.policy.resuming import retries
from sweep.record.folder import DiskFull
from sweep.trial import messages as m

NO_DATA = {"cause": "OSError: no data", "traceback": "Traceback: no data", "in_task": True}
PLAIN = {"pruner": "none", "searcher": "grid", "space": {"x": "range(0, 12)"}}


def play(driver, fails=lambda work: False, kind="failed"):
    """Run one slot to the end, and list the probes' points."""
    probes = []
    while not driver.engine.over:
        work = driver.begin()
        probes += [work.params["x"]] * work.probe
        if fails(work):
            driver.end(work.key, kind, **NO_DATA)
        elif work.probe:
            assert not driver.report(work.key, 1, 0.0, checkpoint=False)
            driver.end(work.key, "stopped")
        else:
            for step in range(work.step + 1, 4):
                driver.report(work.key, step, work.params["x"] + 1 / step)
            driver.end(work.key)
    driver.engine.conclude()
    return probes


def statuses(driver):
    return [trial.status for trial in driver.state.trials]


def kept(driver):
    files = driver.journal.folder.files("trials")
    return [path.removeprefix("trials/000").replace("/checkpoints", "")[:-5] for path in files]


@pytest.mark.parametrize("trials", [2, 3, 12])
def test_a_resume_without_the_data_stops_and_loses_nothing(drive, trials):
    config = PLAIN | {"sweep": {"trials": trials, "keep_unfinished": 0}}
    driver = drive(**config)
    driver.run(0.5)
    driver.report(driver.begin().number, 1, 2.0)
    driver.kill()
    for _ in range(2):
        driver = drive(**config)
        with pytest.raises(SweepError, match="environment is broken") as raised:
            play(driver, fails=lambda work: True)
        assert str(raised.value).count("no data") == 1
        assert statuses(driver) == ["completed", "interrupted", "pending", "pending"][:trials]
        driver.kill()
    driver = drive(**config)
    assert driver.begin().step == 1
    driver.end(1, "lost")
    assert play(driver) == []
    assert statuses(driver) == ["completed"] * trials
    assert "failed" not in {seen.status for seen in driver.searcher.history}


def test_failures_that_a_kill_left_unchecked_are_tried_again(drive):
    driver = drive(**PLAIN)
    driver.run(0.5)
    for _ in range(2):
        driver.end(driver.begin().number, "failed", **NO_DATA)
    driver.kill()
    assert drive(**PLAIN).begin().number == 1


def test_a_kill_as_a_broken_sweep_stops_leaves_no_failure_standing(drive, monkeypatch):
    driver = drive(**PLAIN)
    driver.run(0.5)
    while not driver.engine.over:
        driver.end(driver.begin().key, "failed", **NO_DATA)
    monkeypatch.setattr(driver, "event", lambda *_: sys.exit())  # after the next append
    with pytest.raises(SystemExit):
        driver.engine.conclude()
    assert statuses(driver) == ["completed", "pending", "pending", "pending"]


def test_a_clock_that_is_set_back_does_not_make_old_reports_speak_for_a_resume(drive):
    driver = drive(**PLAIN, sweep={"trials": 2})
    driver.slept = 86_400
    driver.run(0.5)
    driver.slept = 0
    driver.begin()
    driver.kill()
    with pytest.raises(SweepError, match="environment is broken"):
        play(drive(**PLAIN, sweep={"trials": 2}), fails=lambda work: True)


def probing_beside_a_trial(drive, **options):
    """Let trial 1 run, trial 2 fail, and a probe start."""
    driver = drive(slots=2, **PLAIN, sweep={"max_initial_failures": 1} | options)
    driver.run(0.5)
    driver.work(driver.begin().number, 1, 2**32)
    driver.end(driver.begin().number, "failed", **NO_DATA)
    assert driver.begin().probe
    return driver


def test_a_probe_does_not_speak_for_a_failure_that_came_after_its_start(drive):
    driver = probing_beside_a_trial(drive)
    driver.end(1, "failed", **NO_DATA)
    driver.report(m.PROBE, 1, 0.5, checkpoint=False)
    assert driver.state.unchecked == [1]


def test_a_probe_that_is_killed_for_a_neighbours_memory_shows_nothing(drive):
    driver = probing_beside_a_trial(drive, retries=0)
    for key in (m.PROBE, 1):
        driver.end(key, "killed_for_memory", cause="Out of memory")
    assert not driver.engine.over
    assert driver.begin().probe


def test_a_bad_region_stands_and_probes_get_rarer(drive):
    driver = drive(**PLAIN)
    assert play(driver, fails=lambda work: work.params["x"] >= 2) == [1, 1]  # never the winner
    assert statuses(driver) == ["completed"] * 2 + ["failed"] * 10
    assert driver.state.trials[1].score == 1 + 1 / 3
    driver.kill()
    assert drive(**PLAIN).engine.over


def test_failures_between_working_trials_need_no_probe(drive):
    assert play(drive(**PLAIN), fails=lambda work: work.params["x"] % 3 == 2) == []


def test_one_probe_that_fails_by_chance_stops_nothing(drive):
    driver = drive(**PLAIN)
    assert play(driver, lambda w: w.params["x"] in ((1,) if w.probe else (2, 3, 4))) == [1, 0]


def test_a_host_without_the_data_is_not_excused_by_the_others(drive):
    driver = drive(slots=2, **PLAIN)
    for _ in range(3):
        driver.end(driver.begin(host="bare").number, "failed", **NO_DATA)
        if not (work := driver.begin(host="good")).probe:
            driver.report(work.number, 1, 0.5)
            driver.end(work.number)
    assert work.probe


def test_no_limit_means_no_probe(drive):
    driver = drive(**PLAIN, sweep={"max_initial_failures": 0})
    assert play(driver, fails=lambda work: work.number > 0) == []
    assert statuses(driver).count("failed") == 11


@pytest.mark.parametrize(
    ("kind", "bad", "stops"),
    [
        ("failed", [*range(7), 11], [SweepError]),
        ("failed", range(7), []),
        ("misconfigured", [0], [UsageError]),
        ("misconfigured", [4, 5, 6], []),
        ("disk_full", [4], [DiskFull]),
    ],
)
def test_bad_points_never_block_a_sweep(drive, kind, bad, stops):
    def fails(work):
        return work.params["x"] in bad

    for stop in stops:
        with pytest.raises(stop):
            play(driver := drive(**PLAIN), fails, kind)
        driver.kill()
    play(driver := drive(**PLAIN), fails, kind)
    ends = sorted((trial.params["x"], trial.status) for trial in driver.state.trials)
    assert ends == [(x, "failed" if x in bad else "completed") for x in range(12)]


def test_a_node_that_cannot_run_any_task_stops_the_sweep_at_once(drive):
    driver = drive()
    driver.run(0.5)
    with pytest.raises(UsageError, match="no mount"):
        driver.end(driver.begin().number, "misconfigured", cause="no mount")


def time_out(driver, *curve):
    number = driver.begin().number
    for step, loss in enumerate(curve, 1):
        driver.report(number, step, loss)
    driver.work(number, 101)
    assert driver.engine.must_halt(number)
    driver.end(number, "stopped")


@pytest.mark.parametrize(("changed", "step"), [(False, 2), (True, 0)])
def test_a_retry_goes_on_from_the_checkpoint_with_new_time(drive, changed, step):
    def opening(job, state, now):
        return retries(state, driver.journal.folder, True, now, changed)

    driver = drive(pruner="none", sweep={"trial_timeout": 100})
    time_out(driver, 0.1, 0.2)
    driver.run(0.5)
    driver.kill()
    driver = drive(pruner="none", sweep={"trial_timeout": 100}, opening=opening)
    assert driver.begin().step == step
    driver.work(0, 99)
    assert not driver.engine.must_halt(0)
    driver.report(0, step + 1, 0.3)
    driver.end(0)
    assert (driver.state.best.number, driver.checkpoint_step(driver.state.best)) == (0, 1)


def test_a_trial_that_ran_to_its_end_without_a_score_starts_again(drive):
    driver = drive(sweep={"metric": "bleu"})
    driver.run(0.5, 0.4)
    driver.kill()
    assert drive(sweep={"metric": "bleu"}).begin().step == 0


@pytest.mark.parametrize(
    ("most", "left"),
    [
        (0, []),
        (1, ["1/step-2.1"]),
        (2, ["0/step-2.1", "1/step-2.1"]),
        (3, ["0/step-2.1", "1/step-1.1", "1/step-2.1"]),
    ],
)
def test_failed_trials_keep_their_last_checkpoints_first_and_the_best_trials_first(
    drive, most, left
):
    options = {"trial_timeout": 100, "keep_unfinished": most, "keep_best": 0}
    driver = drive(pruner="none", sweep=options)
    time_out(driver, 0.3, 0.9)
    time_out(driver, 0.2, 0.9)
    driver.run(0.5)
    assert kept(driver) == left


@pytest.mark.parametrize("spoilt", [[3], [3, 1]])
@pytest.mark.parametrize(
    ("harm", "fault"),
    [
        (shutil.rmtree, "is gone"),
        (lambda path: (path / "step").unlink(), "has 0 of its 1 files"),
        (lambda path: (path / "step").write_bytes(b""), "has 0 bytes, and was written with 1"),
    ],
)
def test_a_damaged_checkpoint_gives_way_to_an_earlier_one(drive, tmp_path, spoilt, harm, fault):
    driver = drive()
    driver.begin()
    for step, loss in enumerate([0.1, 0.5, 0.4], 1):
        driver.report(0, step, loss)
    driver.end(0, "lost")
    for step in spoilt:
        harm(tmp_path / f"sweep/trials/0000/checkpoints/step-{step}.1")
    assert driver.begin().step == (0 if 1 in spoilt else 1)
    assert f"step-3.1 {fault}" in driver.notices[-1] and not driver.warnings()


def test_a_file_added_to_a_checkpoint_is_no_damage(drive, tmp_path):
    driver = drive()
    driver.report(driver.begin().number, 1, 0.5)
    driver.end(0, "lost")
    (tmp_path / "sweep/trials/0000/checkpoints/step-1.1/.DS_Store").write_text("finder")
    assert (driver.begin().step, driver.warnings()) == (1, {})


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_the_trial_that_took_the_memory_fails_and_its_neighbour_goes_on_for_free(drive, order):
    driver = drive(slots=2, pruner="none", sweep={"retries": 0})
    for held in (2**27, 2**32):
        driver.work(driver.begin().number, 1, held)
    driver.report(0, 1, 0.5)
    for number in order:
        driver.end(number, "killed_for_memory", cause="Out of memory")
    assert driver.state.trials[1].cause == "Out of memory, holding 4 GiB"
    assert [(work.number, work.step) for work in (driver.begin(), driver.begin())] == [
        (0, 1),
        (2, 0),
    ]


@pytest.mark.parametrize("heard_since", [False, True])
def test_readings_from_before_the_driver_was_away_blame_nobody(drive, heard_since):
    driver = drive(slots=2, pruner="none")
    for held in (2**32, 2**27):
        driver.work(driver.begin().number, 1, held)
    driver.slept = 60  # in which the small one may have grown
    if heard_since:
        driver.work(1, 0, 2**27)
    driver.end(0, "killed_for_memory", cause="Out of memory")
    assert statuses(driver) == ["interrupted", "running"]


def test_trials_that_fit_only_alone_take_turns(drive):
    driver = drive(slots=2, pruner="none")
    for _ in range(2):
        driver.work(driver.begin().number, 1, 2**32)
    driver.end(1, "killed_for_memory", cause="Out of memory")
    assert (driver.engine.assign(), driver.engine.slots_wanted) == (None, 1)
    driver.end(0, returned=0.5)
    assert (driver.begin().number, driver.state.trials[1].lost_attempts) == (1, 0)


def test_supervisors_that_are_killed_beside_a_large_trial_wait_for_room(drive):
    driver = drive(slots=2, sweep={"retries": 0})
    driver.work(driver.begin().number, 1, 2**32)
    for _ in range(20):
        driver.engine.lose(None, m.Outcome("killed_for_memory", "Out of memory"))
    assert driver.engine.slots_wanted == 1
