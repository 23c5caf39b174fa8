"""Which number is the score, and which checkpoint goes with it."""

import random
import re

import pytest

from sweep.errors import Question
from sweep.policy.history import observe
from sweep.record.journal import load_state
from sweep.views.summary import summary

STEADY, LUCKY = ([0.3], [0.3], [0.3]), ([0.1], [0.9], [0.9])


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


@pytest.mark.parametrize("code", [None, 0.0, 1.0])
def test_without_a_returned_score_folds_count_by_their_mean(drive, code):
    driver = drive(pruner="none")
    driver.fit([0.4, 0.1], [0.9, 0.95], returned=code)
    driver.fit([0.4, 0.25], [0.5, 0.35, 0.4], returned=code)
    best = driver.state.best
    assert (best.number, best.score, driver.checkpoint_step(best)) == (1, 0.3, 4)
    assert driver.state.trials[0].score == 0.5
    assert "over 2 folds" in told(driver) and driver.warnings() == {}


def test_the_rule_is_settled_once_though_the_first_trials_return_the_same(drive):
    driver = drive(pruner="none", sweep={"keep_best": 1})
    for folds in ([0.1], [0.9]), ([0.2], [0.8]), ([0.3], [0.4]), ([0.0], [0.8]):
        driver.fit(*folds, returned=(folds[0][0] + folds[1][0]) / 2)
        assert driver.state.objective.score == "returned"
        assert driver.checkpoint_step(driver.state.best)
    assert driver.state.best.number == 2


def test_folds_count_by_their_mean_even_if_the_first_trial_had_one(drive):
    driver = drive(pruner="none")
    driver.fit([0.3])
    assert (driver.fit([0.1], [0.9]).score, driver.state.best.number) == (0.5, 0)


def test_fits_that_go_on_with_the_same_weights_are_stages(drive):
    driver = drive()
    driver.begin()
    for step, (fit, loss) in enumerate([(0, 0.9), (0, 0.7), (1, 0.2), (1, 0.3)], 1):
        driver.report(0, step, loss, fit=fit, stage=fit > 0)
    driver.end(0)
    assert (driver.state.best.score, driver.checkpoint_step(driver.state.best)) == (0.2, 3)


def plain(driver, *fits, **outcome):
    """Run plain code whose `epoch` starts again with each fit."""
    number = driver.begin().number
    rows = [{"val/loss": x, "epoch": epoch} for fit in fits for epoch, x in enumerate(fit)]
    for step, row in enumerate(rows, 1):
        driver.report(number, step, row)
    driver.end(number, **outcome)
    return driver.state.trials[number]


@pytest.mark.parametrize(
    ("fits", "score"),
    [
        ([[1.0, 0.5, 0.1], [1.1, 0.8, 0.7]], 0.4),
        ([[1.0, 0.7, 0.5], [0.45, 0.3, 0.2]], 0.2),
        ([[1.0, 0.3, 0.4], [0.3]], 0.3),  # the best epoch, reported again at the end
    ],
)
def test_in_plain_code_a_fit_that_starts_from_the_top_again_is_a_fold(drive, fits, score):
    assert plain(drive(), *fits).score == pytest.approx(score)


def test_where_that_does_not_show_the_sweep_asks_and_the_answer_ranks_all(drive):
    driver = drive(pruner="none")
    with pytest.raises(Question, match="(?s)trains 2 times.*sweep.score=mean.*sweep.score=best"):
        plain(driver, [1.0, 0.95, 0.9], [0.3, 0.2, 0.1])
    assert driver.state.best is None
    driver.kill()
    with pytest.raises(Question):
        drive(pruner="none")
    assert drive.answer("sweep.score=mean").state.best.score == 0.5


def test_a_closing_report_of_test_metrics_is_no_fit(drive):
    driver = drive(pruner="none")
    for x in (1, 2):
        number = driver.begin().number
        for step in (1, 2, 3):
            driver.report(number, step, x / 10 + (3 - step) / 10, progress=step / 3)
        driver.report(number, 4, {"test/loss": 0.95 - x / 10}, progress=1)
        driver.end(number, returned=0.95 - x / 10)
    assert (driver.state.best.number, driver.state.best.score) == (0, 0.1)


@pytest.mark.parametrize(
    ("curve", "returned", "score"),
    [
        ([0.1, 0.9, 0.9], 0.6333, 0.6333),  # folds that nothing marks
        ([0.3, 0.3, 0.3], 0.3, 0.3),
        ([0.9, 0.1, 1.0, 0.7], 0.4, 0.4),
        ([0.9, 0.5, 0.1], 0.25, 0.1),  # a test loss
        ([0.1, 0.9, 0.8], 0.8, 0.1),
        ([0.1, 0.9], 97.5, 0.1),
    ],
)
def test_after_one_fit_a_return_counts_only_as_the_mean_of_the_reports(
    drive, curve, returned, score
):
    driver = drive(pruner="none")
    assert driver.run(*curve, returned=returned).score == score
    assert driver.state.objective.score == ("returned" if score == returned else "best")


@pytest.mark.parametrize(("fits", "returned"), [([[0.1, 0.5, 0.9]], 1.3), ([[0.1], [0.9]], 97.5)])
def test_a_return_that_may_or_may_not_be_the_score_is_asked_about(drive, fits, returned):
    with pytest.raises(Question, match="sweep.score=returned"):
        drive().fit(*fits, returned=returned)
    assert drive.answer("sweep.score=returned").state.best.score == returned


def test_an_exit_code_is_asked_about_and_a_mended_task_runs_its_points_again(drive):
    driver = drive()
    with pytest.raises(Question, match="Every trial returned 0"):
        for _ in range(3):
            driver.run(returned=0.0)
    driver.kill()
    assert drive().run(returned=0.7).number == 0


def test_a_trial_that_reports_nothing_cannot_win_by_its_exit_code(drive):
    driver = drive(pruner="none")
    before, _, after = driver.run(returned=0.0), driver.run(0.5), driver.run(returned=0.0)
    assert (before.status, after.status, driver.state.best.number) == ("failed", "failed", 1)


def test_no_trial_ends_completed_without_a_score(drive):
    driver = drive(pruner="none")
    driver.report(driver.begin().number, 1, 0.05, last=True, fit=0)
    driver.end(0, "failed", cause="OSError")  # after what seemed to be its last step
    driver.fit([0.1], [0.9], returned=0.5)
    silent = driver.fit([0.2], [0.2])
    assert [t.reason for t in driver.state.trials] == ["no_score", None, "no_score"]
    assert "OSError" in driver.state.trials[0].cause and "returned no number" in silent.cause
    assert driver.state.best.number == 1


def test_a_hard_exit_ends_well_unless_the_trial_turns_out_to_be_short(drive):
    driver = drive(pruner="none", sweep={"retries": 0})
    assert driver.run(0.1, cause="exited").reason == "early_exit"
    assert driver.run(0.5, 0.4).status == "completed"
    assert driver.run(0.0, cause="exited").status == driver.state.trials[0].status == "failed"
    assert driver.run(0.5, 0.3, cause="exited") is driver.state.best


def stream(driver, values):
    number = driver.begin().number
    for step, value in enumerate(values, 1):
        driver.report(number, step, value, checkpoint=False)
    driver.end(number)
    return driver.state.trials[number]


@pytest.mark.parametrize("order", [1, -1])
def test_a_lucky_batch_never_wins(drive, order):
    driver, rng = drive(pruner="none"), random.Random(0)
    steady = [0.25 + 2 / step**2 for step in range(1, 61)]
    noisy = [1.3 * rng.gauss(0, 1) ** 2 for _ in range(60)]
    assert min(noisy) < min(steady)
    for values in [steady, noisy][::order]:
        stream(driver, values)
    assert driver.state.best.score == min(steady)  # a smooth curve keeps its values


@pytest.mark.parametrize(
    ("saves", "batch", "smoothed"),
    [
        (lambda values: len(values) % 30 == 0, False, True),
        (lambda values: True, True, True),
        (lambda values: True, False, False),
        (lambda values: values[-1] == min(values), False, False),
    ],
    ids=["now and then", "with each batch", "with each evaluation", "when it improves"],
)
def test_only_checkpoints_of_its_best_values_keep_a_stream_raw(drive, saves, batch, smoothed):
    driver, rng = drive(pruner="none"), random.Random(0)
    values = [rng.gauss(0, 1) ** 2 for _ in range(60)]
    driver.begin()
    for step, value in enumerate(values, 1):
        driver.report(0, step, value, checkpoint=saves(values[:step]), batch=batch)
    driver.end(0)
    best = driver.state.best
    assert best.score > 0.3 if smoothed else best.score == min(values)
    assert best.best_report.step == (60 if smoothed else values.index(min(values)) + 1)
    assert driver.journal.folder.size(best.best_report.checkpoint)[0] == 1
    assert ("the checkpoint is the last one" in told(driver)) == smoothed


def test_a_short_part_of_a_dense_stream_does_not_win(drive):
    driver = drive(pruner={"grace": 2})
    stream(driver, [0.5] * 50)
    driver.begin()
    assert driver.report(1, 1, 0.0, checkpoint=False)
    assert not driver.report(1, 2, 2.0, checkpoint=False)
    assert driver.state.best.number == 0


@pytest.mark.parametrize(("smooth", "score"), [(1, 0.0), (2, 0.3), (9, 0.42)])
def test_a_window_that_was_given_is_obeyed(drive, smooth, score):
    trial = stream(drive(sweep={"smooth": smooth}), [0.0, 0.8, 0.7, 0.3, 0.3])
    assert trial.score == pytest.approx(score)


@pytest.mark.parametrize(
    ("ties", "winner", "why"), [(None, 1, "last reports"), ("first", 0, "first")]
)
def test_a_tie_goes_to_the_trial_that_ended_better_and_is_mentioned(drive, ties, winner, why):
    driver = drive(pruner="none", sweep={"ties": ties} if ties else {})
    driver.run(0.0, 0.9, 0.8, 0.9)
    driver.run(0.9, 0.0, 0.1, 0.0)
    assert driver.state.best.number == winner
    assert re.search(f"It ties with trial {1 - winner}, and .*{why}", told(driver))


@pytest.mark.parametrize(("summary", "score"), [(None, 0.3), ("min", 0.1), ("last", 0.3)])
def test_a_wandb_file_ranks_by_the_last_value_or_as_the_script_says(drive, summary, score):
    driver = drive(task=None, sweep={"command": ["train"], "args": "wandb"})
    driver.begin()
    for step, loss in enumerate([0.5, 0.1, 0.3], 1):
        driver.report(0, step, loss, summary=summary)
    driver.end(0)
    assert driver.state.best.score == score


def test_a_cost_that_is_listed_first_does_not_pick_the_step(drive):
    driver = drive(sweep={"metric": ["latency", "acc"]})
    trial = driver.run({"latency": 4.9, "acc": 0.1}, {"latency": 5.0, "acc": 0.9})
    assert trial.values() == {"latency": 5.0, "acc": 0.9}
    assert driver.state.objective.directions == ("min", "max")


def test_a_name_never_costs_the_checkpoint_of_a_returned_score(drive):
    driver = drive(sweep={"metric": None, "direction": "max"})
    for name in ("neg_log_loss", "val_loss"):
        trial = driver.run(*({name: x} for x in (-0.9, -0.2, -0.5, -0.6)), returned=-0.2)
        assert driver.checkpoint_step(trial) == 2


@pytest.mark.parametrize(("steps", "label"), [({}, "0.7 (at step 2,"), ({"test": 1}, "0.7\n")])
def test_a_final_metric_of_other_weights_is_labelled_with_their_step(drive, steps, label):
    driver = drive()
    driver.run(0.1, 0.5, final={"test": 0.7}, final_steps=steps)
    assert f"test {label}" in told(driver)


def test_a_whole_number_can_be_a_score(drive):
    driver = drive(pruner="none")
    driver.fit([1.0, 9.0], [5.0], returned=3.0)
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
        ([{"fold": 0}, {"fold": 1}], None, 0.45),
        ([{"epoch": 3}, {"epoch": 0}], None, 0.45),
        ([{}, {}], 1.0, 0.45),
        ([{"epoch": 0, "fold": 2}, {"epoch": 1, "fold": 2}], None, 0.1),
    ],
)
def test_so_are_other_counters_that_plain_code_reports(drive, counters, progress, score):
    driver = drive()
    driver.begin()
    for step, loss in enumerate((0.1, 0.9), 1):
        driver.report(0, step, {"val/loss": loss} | counters[step - 1], progress=progress)
    driver.end(0, returned=0.45)
    assert driver.state.best.score == score


def test_a_returned_test_accuracy_is_not_minimised_in_place_of_the_loss(drive):
    driver = drive(pruner="none")
    for loss, accuracy in (0.2, 0.9), (0.4, 0.6):
        driver.fit([1.0, loss], [1.0, loss], returned=accuracy, final={"test/acc": accuracy})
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
