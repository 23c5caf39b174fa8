import pytest

from sweep.errors import SweepError, UsageError
from sweep.record.checkpoints import best_checkpoint
from sweep.record.folder import DiskFull
from sweep.record.journal import load_state


def test_the_winners_score_step_and_checkpoint_belong_together(drive):
    driver = drive(pruner="none")
    driver.run(0.5, 0.1, 0.9)
    driver.run(0.4, 0.3, 0.3)
    best = driver.state.best
    assert (best.number, best.score, best.best_report.step) == (0, 0.1, 2)
    assert open(f"{best_checkpoint(driver.journal.folder, best)}/step").read() == "2"  # noqa: SIM115


def test_twelve_trials_leave_keep_best_checkpoints(drive, tmp_path):
    driver = drive(pruner="none", sweep={"trials": 12, "keep_best": 2})
    for loss in (5, 3, 8, 1, 9, 4, 7, 2, 6, 10, 12, 11):
        driver.run(loss + 1, loss, loss + 2)
    kept = sorted(path.relative_to(tmp_path).parts[2:5] for path in tmp_path.rglob("step"))
    assert kept == [("0003", "checkpoints", "step-2.1"), ("0007", "checkpoints", "step-2.1")]
    assert driver.engine.over


def test_a_verdict_is_on_disk_before_it_is_given(drive):
    driver = drive()
    driver.run(0.1, 0.1)
    assert not driver.report(driver.begin().number, 1, 0.9)
    assert load_state(driver.journal.folder).trials[1].status == "pruned"


def test_the_last_step_is_never_pruned_and_max_steps_completes(drive):
    driver = drive(pruner={"name": "asha", "max_steps": 2})
    capped = driver.run(0.1, 0.1, 0.0)
    assert (capped.status, len(capped.reports)) == ("completed", 2)
    assert driver.report(driver.begin().number, 1, 0.9, last=True)


def test_nan_stops_at_once_and_cannot_win(drive):
    driver = drive(pruner="none")
    diverged = driver.run(0.001, None, 0.0)
    driver.run(0.5)
    assert (diverged.status, len(diverged.reports)) == ("diverged", 2)
    assert driver.state.best.number == 1


@pytest.mark.parametrize(
    ("returned", "status", "score"),
    [
        (0.25, "completed", 0.25),
        ({"val/loss": 0.5, "other": 1.0}, "completed", 0.5),
        (float("inf"), "diverged", None),
        (None, "failed", None),
        ({"other": 1.0}, "failed", None),
    ],
)
def test_a_task_that_never_reports_is_scored_by_what_it_returns(drive, returned, status, score):
    driver = drive()
    driver.end(driver.begin().number, returned=returned)
    assert (driver.state.trials[0].status, driver.state.trials[0].score) == (status, score)


def test_a_returned_number_does_not_replace_reports(drive):
    driver = drive()
    driver.report(driver.begin().number, 1, 0.5)
    driver.end(0, returned=0.1)
    assert driver.state.best.score == 0.5


def test_without_a_metric_the_return_value_counts_and_nothing_is_pruned(drive):
    driver = drive(sweep={"metric": None})
    for number, loss in enumerate((0.1, 0.9)):
        driver.begin()
        assert driver.report(number, 1, loss)
        driver.end(number, returned=1 - loss)
    assert driver.state.best.number == 1
    assert driver.state.best.best_report.checkpoint


def test_a_loss_is_retried_from_the_checkpoint_on_its_own_budget(drive):
    driver = drive(sweep={"trials": 1, "retries": 2})
    driver.report(driver.begin().number, 1, 0.5)
    driver.report(0, 2, 0.4, checkpoint=False)
    for _ in range(2):
        driver.end(0, "lost", cause="gone")
        assert driver.begin().step == 1
    driver.end(0, "lost", cause="gone")
    assert driver.state.trials[0].status == "failed"
    assert "sweep.retries" in driver.state.trials[0].cause


def test_a_bug_is_not_retried(drive):
    driver = drive()
    driver.end(driver.begin().number, "failed", cause="ValueError: no")
    assert driver.begin().number == 1


def test_unused_parameters_are_retried_once_and_said_once(drive):
    driver = drive(slots=2)
    assert not any(driver.begin().find_unused_parameters for _ in range(2))
    driver.end(0, "unused_parameters")
    driver.end(1, "unused_parameters")
    again = driver.begin(), driver.begin()
    assert {work.number for work in again} == {0, 1}
    assert all(work.find_unused_parameters for work in again)
    assert len(driver.notices) == 1
    driver.end(0, "unused_parameters", cause="still")
    assert driver.state.trials[0].status == "failed"
    assert driver.begin().find_unused_parameters


def test_an_explicit_setting_for_unused_parameters_wins(drive):
    driver = drive(sweep={"find_unused_parameters": False})
    driver.end(driver.begin().number, "unused_parameters", cause="unused")
    assert driver.state.trials[0].status == "failed"


@pytest.mark.parametrize(
    ("kind", "error"), [("misconfigured", UsageError), ("disk_full", DiskFull)]
)
def test_what_would_meet_every_trial_stops_the_sweep_and_spares_the_trial(drive, kind, error):
    driver = drive()
    with pytest.raises(error, match="because"):
        driver.end(driver.begin().number, kind, cause="because")
    assert not driver.state.trials[0].finished


def test_a_misplaced_worker_is_journalled_and_stops_the_sweep(drive):
    driver = drive(slots=2)
    driver.begin(gpu="0")
    with pytest.raises(SweepError, match="GPU 0 of n has 2"):
        driver.begin(gpu="0")
    assert driver.state.trials[1].attempts[0].workers[0].gpus == ["0"]
