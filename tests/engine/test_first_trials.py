import pytest

from sweep.errors import SweepError


def fail(driver, number):
    driver.end(number, "failed", cause=f"ValueError: {number}", traceback=f"Traceback of {number}")


def test_the_first_failures_end_the_sweep_with_one_traceback(drive):
    driver = drive(space={"x": [1, 2], "y": [4, 5]}, searcher="grid", sweep={"trials": 4})
    for _ in range(3):
        assert not driver.engine.over
        fail(driver, driver.begin().number)
    assert driver.engine.over
    with pytest.raises(SweepError, match="Traceback of 0") as raised:
        driver.engine.conclude()
    assert str(raised.value).count("Traceback") == 1


def test_a_slow_good_trial_outweighs_quick_failures(drive):
    driver = drive(slots=4)
    driver.begin()
    for gpu in "123":
        fail(driver, driver.begin(gpu).number)
    assert driver.engine.assign() is None
    assert not driver.engine.over
    driver.report(0, 1, 0.5)
    assert driver.begin().number == 4


def test_a_near_name_is_mentioned_at_once_and_stops_the_sweep_when_a_trial_has_ended(drive):
    driver = drive(sweep={"metric": "val_loss"})
    assert len(driver.run(0.5, 0.4).reports) == 2
    [notice] = driver.notices
    assert "has logged val/loss" in notice
    assert driver.engine.over
    with pytest.raises(SweepError, match="logged only: val/loss. Did you mean val/loss?"):
        driver.engine.conclude()


def test_a_metric_that_comes_late_is_no_typo(drive):
    driver = drive(sweep={"metric": "val/auc", "direction": "max"})
    driver.begin()
    assert driver.report(0, 1, 0.5, name="val/acc")
    assert driver.report(0, 2, 0.8, name="val/auc")
    driver.end(0)
    assert (driver.state.best.score, driver.state.warnings) == (0.8, [])


def test_a_missing_metric_stops_nothing_where_initial_failures_never_do(drive):
    driver = drive(sweep={"metric": "bleu", "max_initial_failures": 0})
    assert driver.run(0.5).status == "failed"
    assert not driver.engine.over


def test_a_trial_that_is_capped_before_its_first_score_has_failed(drive):
    driver = drive(sweep={"metric": "bleu"}, pruner={"name": "asha", "max_steps": 1})
    assert "bleu was not logged" in driver.run(0.5, 0.4).cause


def test_an_unknown_metric_is_caught_at_the_first_trials_end(drive):
    driver = drive(sweep={"metric": "bleu"})
    assert driver.run(0.5, 0.4).status == "failed"
    assert driver.engine.over


def test_other_reports_may_come_between_scores(drive):
    driver = drive()
    driver.begin()
    assert driver.report(0, 1, 0.9, name="train/loss")
    assert driver.report(0, 2, 0.5)
    driver.end(0)
    driver.report(driver.begin().number, 1, 0.1, name="train/loss")
    driver.end(1)
    assert [trial.status for trial in driver.state.trials] == ["completed", "failed"]
    assert not driver.engine.over
