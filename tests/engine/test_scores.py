"""Which number is the score, and which checkpoint goes with it."""

import pytest

from sweep.errors import UsageError
from sweep.policy.history import observe
from sweep.record.journal import load_state
from sweep.trial import messages as m
from sweep.views.summary import summary

STEADY, LUCKY = ([0.3], [0.3], [0.3]), ([0.1], [0.9], [0.9])
MAX = {"val/acc": 'ModelCheckpoint(mode="max")'}


def told(driver):
    return summary(driver.journal.folder, load_state(driver.journal.folder))


@pytest.mark.parametrize("wrap", [float, lambda mean: {"val/loss": mean}])
def test_folds_are_scored_by_what_the_task_returns(drive, wrap):
    driver = drive(pruner="none")
    driver.fit(*LUCKY, returned=wrap(0.63))
    driver.fit(*STEADY, returned=wrap(0.3))
    assert [(t.number, t.score) for t in driver.state.study.ranking()] == [(1, 0.3), (0, 0.63)]
    assert min(observe(driver.state, driver.state.trials[0]).losses) == 0.63
    assert "overrides the reports of val/loss" in told(driver)
    assert driver.warnings() == {}


def test_a_trial_that_was_pruned_before_it_returned_cannot_win(drive):
    driver = drive()
    driver.fit([0.1], [0.5], [0.9, 0.9], returned=0.5)
    assert driver.fit([0.05], [0.01], [0.95, 0.9], returned=0.32).status == "pruned"
    assert [t.number for t in driver.state.study.ranking()] == [0]


@pytest.mark.parametrize("code", [0.0, 1.0, 0.5])
def test_a_return_that_is_the_same_for_all_is_no_score(drive, code):
    driver = drive(pruner="none")
    driver.fit([0.4, 0.2], [0.6], returned=code)
    driver.fit([0.4], [0.25], returned=code)
    assert (driver.state.best.score, driver.checkpoint_step(driver.state.best)) == (0.2, 2)
    assert "every trial returns is no score" in driver.warnings()["score"]


def test_whole_numbers_are_scores_once_they_differ(drive):
    driver = drive(pruner="none")
    driver.fit([1.0, 9.0], [5.0], returned=3.0)
    assert driver.state.best.score == 1
    driver.fit([0.0], [8.0], returned=4.0)
    driver.begin()
    assert (driver.state.best.score, driver.checkpoint_step(driver.state.best)) == (3, 3)
    assert [min(seen.losses) for seen in driver.searcher.history] == [3, 4]


def test_progress_that_starts_again_is_another_fit(drive):
    driver = drive()
    driver.begin()
    for step, (loss, progress) in enumerate([(0.5, 0.5), (0.1, 1), (0.9, 0.5), (0.7, 1)], 1):
        driver.report(0, step, loss, progress=progress)
    driver.end(0, returned=0.4)
    assert driver.state.best.score == 0.4


@pytest.mark.parametrize(
    ("counters", "progress", "score"),
    [
        ([{"fold": 0}, {"fold": 1}], None, 0.5),
        ([{"epoch": 3}, {"epoch": 0}], None, 0.5),
        ([{}, {}], 1.0, 0.5),
        ([{"epoch": 0, "fold": 2}, {"epoch": 1, "fold": 2}], None, 0.1),
    ],
)
def test_so_are_other_counters_that_plain_code_reports(drive, counters, progress, score):
    driver = drive()
    driver.begin()
    for step, loss in enumerate((0.1, 0.9), 1):
        driver.report(0, step, {"val/loss": loss} | counters[step - 1], progress=progress)
    driver.end(0, returned=0.5)
    assert driver.state.best.score == score


def test_a_returned_test_accuracy_is_not_minimised_in_place_of_the_loss(drive):
    driver = drive(pruner="none")
    for loss, accuracy in (0.2, 0.9), (0.4, 0.6):
        driver.fit([1.0], [loss], returned=accuracy, final={"test/acc": accuracy})
    assert (driver.state.best.score, driver.warnings()) == (0.2, {})


def test_the_last_value_is_the_score_and_a_trial_that_was_cut_short_stays_behind(drive):
    driver = drive(sweep={"score": "last"})
    driver.run(0.1, 0.2, 0.3, 0.6)
    assert driver.run(0.2, 0.1).status == "pruned"
    best = driver.state.best
    assert (best.number, best.score, driver.checkpoint_step(best)) == (0, 0.6, 4)
    assert min(observe(driver.state, best).losses) == 0.6


@pytest.mark.parametrize(("score", "expected"), [("best", 0.1), ("returned", 0.63)])
def test_a_rule_that_was_given_is_obeyed(drive, score, expected):
    driver = drive(sweep={"score": score})
    assert driver.fit(*LUCKY, returned=0.63).score == expected
    assert driver.warnings() == {}


def test_a_task_that_must_return_its_score_and_does_not_stops_the_sweep(drive):
    driver = drive(pruner="none", sweep={"score": "returned"})
    assert {driver.run(0.5).cause for _ in range(3)} == {
        "The task returned no number, and its return value is the score"
    }
    assert driver.engine.over


@pytest.mark.parametrize(
    ("metric", "returned", "step"),
    [(None, 0.9, 2), (None, 0.7, 3), (None, 0.45, 4), ("top", {"top": 0.9}, 2)],
)
def test_a_returned_score_gets_the_checkpoint_that_had_it(drive, metric, returned, step):
    driver = drive(sweep={"metric": metric, "direction": "max"})
    curve = zip([0.5, 0.9, 0.7, 0.55], [4.0, 3.0, 1.0, 2.0], strict=True)
    trial = driver.run(*({"val/acc": a, "val/loss": b} for a, b in curve), returned=returned)
    assert trial.best_report.step == driver.checkpoint_step(trial) == step
    assert ("the checkpoint is the last one" in told(driver)) == (returned == 0.45)
    assert len(driver.journal.folder.list("trials/0000/checkpoints")) == 1


def test_what_comes_after_training_is_kept_and_chooses_nothing(drive):
    driver = drive(pruner="none")
    driver.run(0.2, returned={"size": 7.0}, final={"test/loss": 0.9, "val/loss": 0.9})
    driver.run(0.3, final={"test/loss": 0.1})
    best = load_state(driver.journal.folder).best
    assert (best.number, best.score, best.final) == (0, 0.2, {"test/loss": 0.9, "size": 7.0})
    assert "test/loss 0.9, size 7" in told(driver)


def test_a_metric_that_comes_only_after_training_can_be_named(drive):
    driver = drive(sweep={"metric": "test/loss"})
    trial = driver.run(0.2, 0.1, returned=0.0, final={"test/loss": 0.4})
    assert (trial.score, trial.final, driver.checkpoint_step(trial)) == (0.4, {}, 2)


@pytest.mark.parametrize(
    ("on_nan", "curve", "status", "steps"),
    [
        ("auto", [None, None, 0.5], "completed", 3),
        ("auto", [0.5, None, 0.4], "diverged", 2),
        ("auto", [None] * 50, "diverged", 6),
        ("auto", [None] * 2, "diverged", 2),
        ("stop", [None, 0.5], "diverged", 1),
        ("skip", [None] * 9 + [0.5, None], "completed", 11),
    ],
)
def test_nan(drive, on_nan, curve, status, steps):
    trial = drive(sweep={"on_nan": on_nan}).run(*curve)
    assert (trial.status, len(trial.reports)) == (status, steps)


def test_each_fold_may_begin_with_nan_but_their_mean_may_not_be(drive):
    driver = drive(pruner="none")
    assert driver.fit([None, 0.5], [None, 0.4], returned=0.45).score == 0.45
    assert driver.fit([0.1], [0.1], returned=float("nan")).status == "diverged"


def test_evidence_against_the_default_direction_stops_before_any_score(drive):
    driver = drive(sweep={"metric": "val/acc"})
    driver.begin()
    with pytest.raises(UsageError, match=r"(?s)ModelCheckpoint.*resume .* sweep.direction=max"):
        driver.report(0, 1, 0.5, name="val/acc", maximised=MAX)
    assert driver.state.trials[0].reports == []


@pytest.mark.parametrize("options", [{"metric": "val/acc", "direction": "min"}, {}])
def test_a_given_direction_and_another_metrics_mode_are_no_evidence(drive, options):
    driver = drive(sweep=options)
    driver.begin()
    assert driver.report(0, 1, {"val/acc": 0.5, "val/loss": 1.0}, maximised=MAX)
    driver.end(0, maximised=MAX)
    assert driver.warnings() == {}


def test_an_old_sweep_keeps_its_rules(drive):
    driver = drive(rules=1, pruner="none", sweep={"metric": "val/acc"})
    folds = ([{"val/acc": value}] for value in (0.1, 0.9))
    assert driver.fit(*folds, returned=0.5, maximised=MAX).score == 0.1
    assert driver.run({"val/acc": None}, {"val/acc": 0.0}).status == "diverged"
    assert driver.warnings() == {}


def test_a_resumed_attempt_that_fails_at_once_gets_one_try_with_a_cleared_folder(drive):
    driver = drive()
    driver.report(driver.begin().number, 1, 0.5)
    driver.end(0, "lost")
    for expected in (None, "/out/0"):
        work = driver.begin()
        assert (work.number, work.step, work.set_aside) == (0, 1, expected)
        driver.engine.hear(0, m.Printed(["starting"]))
        driver.end(0, "failed", cause="FileExistsError", used_output="/out/0")
    assert driver.state.trials[0].status == "failed"
