"""Sweeps that end by their time, their target or their patience, and what they then say."""

import json

import pytest

from sweep.config.compose.build import job_from_dict, with_overrides
from sweep.driver.describe_search import describe_search
from sweep.errors import SweepError, UsageError
from sweep.record import budget
from sweep.trial import messages as m
from sweep.views import listing
from sweep.views.html import write_report
from sweep.views.status import status_json
from sweep.views.summary import summary

SPACE = {"x": "interval(0, 1)"}


def endless(drive, slots=1, pruner="none", **options):
    return drive(slots=slots, pruner=pruner, sweep={"trials": None, **options})


def run_all(driver, scores):
    """Run a trial for each score until the sweep is over, and count them."""
    for done, score in enumerate(scores):
        if driver.engine.over:
            return done
        driver.now += 1
        driver.run(*score) if isinstance(score, list) else driver.run(score)
    return len(scores) if driver.engine.over else None


def said(driver):
    driver.state.state = "finished"
    return summary(driver.journal.folder, driver.state)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trials": None}, "nothing else would end the sweep"),
        ({"target": "soon"}, "must be null or a number"),
        ({"patience": 0}, "a whole number of at least 1"),
        ({"target": 1, "metric": ["loss", "size"]}, "several objectives"),
        ({"patience": 3, "metric": None, "command": ["true"]}, "needs a score"),
    ],
)
def test_a_budget_that_cannot_work_is_refused(options, message):
    with pytest.raises(UsageError, match=message):
        job_from_dict({"space": SPACE, "searcher": "random", "sweep": options})


@pytest.mark.parametrize(
    ("overrides", "pruner"),
    [
        ("sweep.trials=null sweep.max_time=1h", "adaptive"),
        ("sweep.max_time=1h searcher=gp", "adaptive"),
        ("sweep.trials=null sweep.max_time=1h pruner.factor=2", "adaptive"),
        ("sweep.trials=null sweep.max_time=1h space.x=range(100)", "adaptive"),
        ("sweep.trials=30 sweep.max_time=1h", "asha"),
        ("sweep.trials=null sweep.max_time=1h searcher=random", "asha"),
        ("sweep.trials=null sweep.target=0", "asha"),
        ("sweep.trials=null sweep.max_time=1h space.x=range(4)", "none"),
        ("sweep.trials=null sweep.max_time=1h space.x=range(100) searcher=grid", "none"),
    ],
)
def test_the_default_pruner_follows_the_kind_of_budget(overrides, pruner):
    job = with_overrides(job_from_dict({"space": SPACE}), overrides.split())
    assert job.settings.pruner.name == pruner
    assert "000000" not in describe_search(job)


def test_a_stored_sweep_keeps_its_pruner_when_its_budget_becomes_a_time():
    job = job_from_dict({"space": SPACE}).with_defaults({"pruner.name": "asha"})
    timed = with_overrides(job, ["sweep.trials=null", "sweep.max_time=1h"])
    assert timed.settings.pruner.name == "asha"


@pytest.mark.parametrize(("direction", "count"), [("min", 4), ("max", 2)])
def test_the_target_is_met_in_the_sweeps_direction(drive, direction, count):
    driver = endless(drive, target=0 if direction == "min" else 5, direction=direction)
    assert run_all(driver, [3, 5, 1, 0, -1]) == count
    assert driver.engine.end.reason == "target"


def test_the_trial_that_meets_the_target_finishes_and_the_others_can_go_on_later(drive):
    driver = endless(drive, slots=3, target=0.5)
    first, second = driver.begin().number, driver.begin().number
    driver.report(second, 1, 0.9)
    assert driver.report(first, 1, 0.4)
    assert driver.engine.assign() is None and not driver.engine.over
    driver.engine.hear(first, m.Outcome("returned"))
    assert not driver.engine.over  # its files are yet to be stored
    driver.engine.hear(first, m.Released())
    assert driver.engine.over
    assert drive.answer().engine.over
    work = drive.answer("sweep.target=0.1").begin()
    assert (work.number, work.step) == (second, 1)


def test_a_score_that_cannot_win_does_not_meet_the_target(drive):
    driver = endless(drive, target=0.5, constraints=["size <= 10"])
    driver.run({"val/loss": 0.1, "size": 11})
    driver.run({"val/loss": 0.1, "size": 5}, {"val/loss": None, "size": 5})
    assert budget.points_left(driver.state) and not driver.engine.over


def test_the_target_is_for_the_mean_of_all_repeats(drive):
    assert run_all(endless(drive, target=0.5, repeats=2), [0.1, 1.1, 0.6, 0.2, 9]) == 4


def test_the_target_is_for_the_score_and_not_for_any_report(drive):
    assert run_all(endless(drive, target=0.5, score="last"), [[0.1, 0.9], [0.8, 0.4], 9]) == 2


def test_patience_counts_from_the_last_gain_and_a_tie_is_none(drive):
    driver = endless(drive, patience=3)
    assert run_all(driver, [5, 6, 7, 4, [6, 4], 4, 8, 1]) == 7
    assert driver.engine.end.reason == "patience"
    assert "no longer gaining: the last 3 points brought no gain" in said(driver)
    assert drive.answer().engine.over
    assert run_all(drive.answer(*budget.extension(driver.state)), [9] * 9) == 3


def test_patience_counts_pruned_trials_and_points_rather_than_runs(drive):
    pruned = endless(drive, pruner="asha", patience=4)
    assert run_all(pruned, [[1, 1], *([n, n] for n in range(2, 9))]) == 5
    assert pruned.state.trials[-1].status == "pruned"
    repeated = drive(name="other", pruner="none", sweep={"patience": 2, "repeats": 2})
    assert run_all(repeated, range(10)) == 6


def test_a_late_gain_of_an_early_trial_renews_the_patience(drive):
    driver = endless(drive, slots=2, patience=2)
    slow = driver.begin().number
    run_all(driver, [5, 6, 7])
    assert driver.engine.assign() is None
    driver.now += 1
    driver.report(slow, 1, 1.0)
    driver.end(slow)
    assert run_all(driver, [8] * 5) == 2


def test_with_several_objectives_a_new_trade_off_is_a_gain(drive):
    driver = endless(drive, patience=2, metric=["val/loss", "size"], direction=["min", "min"])
    pairs = [(1, 9), (2, 10), (3, 5), (4, 6), (3, 5), (0, 0)]
    assert run_all(driver, [{"val/loss": loss, "size": size} for loss, size in pairs]) == 5


def test_while_nothing_is_feasible_a_nearer_miss_is_a_gain(drive):
    driver = endless(drive, patience=2, constraints=["size <= 10"])
    assert run_all(driver, [{"val/loss": 1, "size": size} for size in (30, 40, 20, 25, 26, 1)]) == 5
    with pytest.raises(SweepError, match="No trial is feasible") as error:
        driver.engine.conclude()
    assert "sweep.patience=4" in error.value.way_on


@pytest.mark.parametrize("limit", [{"patience": 12}, {"target": 0.105}, {"max_time": 150}])
def test_the_adaptive_scheduler_ends_by_each_limit(drive, limit):
    driver = drive(searcher="gp", pruner="adaptive", sweep={"trials": None, **limit})
    driver.sweep(lambda p: [round(abs(p["x"] - 0.3), 2) + 1 / step for step in range(1, 11)])
    assert driver.engine.end.reason == next(iter(limit)).removeprefix("max_")
    assert driver.state.best.score <= 0.15


def test_no_view_shows_a_count_where_there_is_none(drive):
    driver = endless(drive, max_time="1h")
    run_all(driver, [3, 2])
    folder = driver.journal.folder
    status = json.loads(b"".join(status_json(folder, driver.state)))
    assert status["budget"] == {"trials": None, "max_time": 3600}
    write_report(folder, driver.state)
    assert "<b>2 trials</b>" in folder.read_bytes("report.html").decode()
    assert "finished: 2 trials in" in said(driver)
    assert listing.table(list(listing.entries(folder)), 0)[1].split()[3] == "2"


@pytest.mark.parametrize(
    ("scores", "text"),
    [
        (
            [9, 8, 7, 6, 5, 4],
            "still gaining: the last 2 of 6 points moved the best val/loss from",
        ),
        ([9, 1, 7, 6, 5, 4], "no longer gaining: the last 2 of 6 points found no better score"),
        (
            [9, 1, *[5] * 9, 0.99],
            "gaining: the last 4 of 12 points moved the best val/loss only",
        ),
    ],
)
def test_the_summary_says_whether_the_search_was_still_gaining(drive, scores, text):
    driver = drive(pruner="none", sweep={"trials": len(scores)})
    run_all(driver, scores)
    assert text in said(driver)
    assert ("sweep.trials=16" in said(driver)) == ("still" in text)
