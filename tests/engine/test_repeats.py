import random
from collections import Counter
from statistics import fmean, stdev

import pytest

from sweep.engine.review import review
from sweep.errors import Question

FOLDS = {"repeats": 5, "repeat_key": "fold"}
HARDNESS = [3.0, -1.0, 0.0, 2.0, -4.0]


def folded(params, noise=0.01):
    """Folds differ far more than points do."""
    own = random.Random(repr(params)).gauss(0, noise)
    return [params["x"] + HARDNESS[params["fold"]] + own + 1 / step for step in (1, 2, 3)]


def runs_by_point(state):
    return Counter(trial.point for trial in state.trials)


def doubts(driver):
    found = review(driver.job, driver.state, 0)
    return {doubt["kind"]: doubt["text"] for event in found for doubt in event.warnings}


def test_the_budget_counts_points_and_the_score_is_the_mean(drive):
    driver = drive(pruner="none", x=None, fold=0, sweep=FOLDS | {"trials": 3})
    driver.sweep(folded)
    best = driver.state.best
    assert list(runs_by_point(driver.state).values()) == [5, 5, 5]
    scores = [folded(best.params | {"fold": fold})[-1] for fold in range(5)]
    assert best.score == pytest.approx(fmean(scores))
    assert driver.state.study.point(best.number).error == pytest.approx(stdev(scores) / 5**0.5)


def test_repeats_run_side_by_side_and_their_seeds_differ(drive):
    driver = drive(slots=3, sweep={"repeats": 3})
    works = [driver.begin() for _ in range(3)]
    assert len({repr(work.params) for work in works}) == 1
    assert len({work.seed for work in works}) == 3


@pytest.mark.parametrize("pruner", ["asha", "adaptive"])
@pytest.mark.parametrize("searcher", ["random", "gp", "tpe"])
def test_a_poor_point_gets_few_repeats_and_an_easy_fold_wins_nothing(drive, searcher, pruner):
    driver = drive(searcher=searcher, pruner=pruner, x=None, fold=0, sweep=FOLDS | {"trials": 14})
    driver.sweep(lambda params: folded(params, noise=0.001))
    state, runs = driver.state, runs_by_point(driver.state)
    assert len(runs) == 14 and len(state.trials) < 0.75 * 14 * 5
    assert runs[state.best.number] == 5
    assert state.best.params["x"] < min(trial.params["x"] for trial in state.trials) + 0.005


def test_a_lucky_run_does_not_win(drive):
    driver = drive(pruner="none", sweep={"repeats": 3, "trials": 2})
    for loss in 0.0, 0.9, 0.9, 0.5, 0.5, 0.5:
        driver.run(loss)
    assert (driver.state.best.number, driver.state.best.score) == (3, 0.5)


def test_a_point_with_a_failed_repeat_cannot_win_until_that_is_retried(drive):
    options = {"repeats": 2, "trials": 2}
    driver = drive(pruner="none", sweep=options)
    for loss in 0.5, 0.5, 0.1:
        driver.run(loss)
    driver.run(kind="failed", cause="ValueError")
    assert driver.state.best.number == 0
    driver.kill()
    driver = drive(pruner="none", sweep=options | {"retry_failed": True})
    driver.sweep(lambda params: [0.3])
    assert (driver.state.best.number, driver.state.best.score) == (2, pytest.approx(0.2))


@pytest.mark.parametrize(
    ("second", "doubted"), [((0.45, 0.62, 0.5), True), ((0.9, 0.91, 0.92), False)]
)
def test_it_says_when_the_runner_up_cannot_be_told_apart(drive, second, doubted):
    driver = drive(pruner="none", sweep={"repeats": 3, "trials": 2})
    for loss in 0.5, 0.55, 0.45, *second:
        driver.run(loss)
    assert ("runner_up" in doubts(driver)) == doubted


def test_a_steady_lead_on_unequal_folds_is_no_luck(drive):
    driver = drive(pruner="none", x=None, fold=0, space={"x": [0.1, 0.2]}, sweep=FOLDS)
    driver.sweep(folded)
    assert driver.state.best.params == {"x": 0.1} and "runner_up" not in doubts(driver)


@pytest.mark.parametrize(
    ("options", "loss", "trials", "told"),
    [
        ({"repeats": 2}, lambda params: params["x"], 2, "the seed has no effect"),
        ({"repeats": 2}, lambda params: 0.5, 4, "the seed has no effect"),  # maybe by chance
        (FOLDS, lambda params: params["x"], 5, "fold has no effect"),
        (FOLDS | {"seeds": 2}, lambda params: folded(params)[0], 10, "the seed has no effect"),
    ],
)
def test_identical_repeats_stop_the_sweep_until_allowed(drive, options, loss, trials, told):
    driver = drive(pruner="none", x=None, fold=0, sweep=options | {"trials": 3})
    with pytest.raises(Question, match=told):
        driver.sweep(lambda params: [loss(params)])
    assert len(driver.state.trials) == trials
    (driver := drive.answer("sweep.equal_repeats=true")).sweep(lambda params: [loss(params)])
    assert len(driver.state.study.members) == 3


def test_a_tie_is_chance_where_other_repeats_differ(drive):
    driver = drive(pruner="none", sweep={"repeats": 2, "trials": 3})
    for loss in 0.5, 0.5, 0.3, 0.4, 0.123456, 0.123456:
        driver.run(loss)
    driver.engine.conclude()
    assert driver.state.best.number == 4


@pytest.mark.parametrize("cut", [1, 4, 9, 15])
def test_a_resumed_sweep_runs_what_an_unbroken_one_does(drive, cut):
    config = {"x": None, "fold": 0, "sweep": FOLDS | {"trials": 8}}
    (whole := drive(name="whole", **config)).sweep(folded)
    first = drive(**config)
    first.sweep(folded, until=lambda: len(first.state.trials) == cut)
    first.begin()
    first.kill()
    (second := drive(**config)).sweep(folded)
    ran = [[(t.params, t.extra, t.score) for t in d.state.trials] for d in (whole, second)]
    assert ran[0] == ran[1]


@pytest.mark.parametrize("pruner", ["none", "asha"])
def test_a_resume_confirms_only_the_leaders(drive, pruner):
    driver = drive(pruner=pruner, sweep={"trials": 10})
    for loss in 0.9, 0.1, 0.8, 0.2, 0.7, 0.3, 0.6, 0.5, 0.4, 0.95:
        driver.run(loss)
    steady = driver.state.trials[3].params
    driver.kill()
    driver = drive(pruner=pruner, sweep={"trials": 10, "repeats": 3})
    driver.sweep(lambda params: [0.2 if params == steady else 0.5])
    assert {n: runs for n, runs in runs_by_point(driver.state).items() if runs > 1} == {
        1: 3,
        3: 3,
        5: 3,
    }
    assert (driver.state.best.number, driver.state.best.score) == (3, 0.2)
    assert driver.checkpoint_step(driver.state.best) == 1


@pytest.mark.parametrize(("own", "further"), [(1, [0, 2]), (None, [0, 1, 2])])
def test_confirming_on_folds_counts_the_one_that_the_config_had(drive, own, further):
    driver = drive(x=None, fold=own, sweep={"trials": 1})
    driver.run(9.0)
    driver.kill()
    driver = drive(
        x=None, fold=own, sweep=FOLDS | {"trials": 1, "repeats": 3, "equal_repeats": True}
    )
    driver.sweep(lambda params: [0.0])
    assert [trial.extra["fold"] for trial in driver.state.trials[1:]] == further
    assert driver.state.best.score == (3.0 if own else 0.0)


def test_the_repeats_of_one_point_fill_the_slots(drive):
    driver = drive(slots=4, sweep={"trials": 1, "repeats": 4})
    assert driver.engine.plan.concurrency == driver.engine.slots_wanted == 4


def test_seeds_run_every_fold_and_are_the_same_for_all_points(drive):
    options = {"repeats": 2, "repeat_key": "fold", "seeds": 2, "trials": 2}
    driver = drive(pruner="none", x=None, fold=0, seed=7, sweep=options)
    driver.sweep(folded)
    runs = [(t.extra["fold"], t.seed, t.extra["seed"]) for t in driver.state.trials]
    assert runs == [(0, 0, 0), (1, 0, 0), (0, 1, 1), (1, 1, 1)] * 2


@pytest.mark.parametrize("repeats", [1, 3])
def test_a_warm_start_knows_each_point_by_all_its_folds(drive, tmp_path, repeats):
    scores = {"lucky": [0.1, 0.9, 0.8], "steady": [0.3, 0.3, 0.3]}
    config = {"space": {"x": [*scores, "new"]}, "searcher": "grid", "x": None, "fold": 0}
    options = {"repeats": 3, "repeat_key": "fold", "trials": 2}
    earlier = drive(name="earlier", pruner="none", sweep=options, **config)
    earlier.sweep(lambda params: [scores[params["x"]][params["fold"]]])
    options |= {"warm_start": str(tmp_path / "earlier"), "repeats": repeats}
    lucky, steady = (min(seen.losses) for seen in drive(sweep=options, **config).searcher.history)
    assert lucky - steady == pytest.approx(0.3)


def test_repeats_that_were_stopped_for_a_failure_run_again_with_its_retry(drive):
    config = {"slots": 2, "pruner": "none", "sweep": {"trials": 1, "repeats": 2}}
    driver = drive(**config)
    driver.begin(), driver.begin()
    driver.work(0, 100)  # too long for a try on the other GPU
    driver.end(0, "failed")
    assert not driver.report(1, 1, 0.5)
    driver.end(1, "stopped")
    assert [trial.reason for trial in driver.state.trials] == ["error", "race"]
    again = drive.answer("sweep.retry_failed=true", "sweep.equal_repeats=true")
    again.sweep(lambda params: [0.5])
    assert again.state.best.score == 0.5
