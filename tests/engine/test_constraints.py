import pytest

from sweep.errors import SweepError, UsageError
from sweep.views.summary import summary

SEARCHERS = ["random", "gp", "tpe"]
PRUNERS = ["none", "asha", "adaptive"]
PLANE = {"x": "interval(0, 1)", "y": "interval(0, 1)"}


def sized(params):
    """A larger model is better."""
    x = params["x"]
    return [{"val/loss": 1 / step - x, "size": 100 * x} for step in range(1, 6)]


def limited(limit, trials=20, **more):
    return {"constraints": [f"size <= {limit}"], "trials": trials, **more}


@pytest.mark.parametrize("pruner", PRUNERS)
@pytest.mark.parametrize("searcher", SEARCHERS)
def test_the_best_feasible_trial_wins_and_keeps_its_checkpoint(drive, searcher, pruner):
    driver = drive(searcher=searcher, pruner=pruner, sweep=limited(40, keep_best=1))
    driver.sweep(sized)
    xs = [trial.params["x"] for trial in driver.state.trials]
    assert max(xs) > 0.4
    assert driver.state.best.params["x"] == max(x for x in xs if x <= 0.4)
    assert driver.checkpoint_step(driver.state.best) == 5


def test_the_model_learns_where_the_limit_lies(drive):
    driver = drive(searcher="gp", pruner="none", space=PLANE, sweep=limited(30))
    driver.sweep(sized)
    assert 0.29 < driver.state.best.params["x"] <= 0.3
    assert all(trial.params["x"] < 0.4 for trial in driver.state.trials[10:])


@pytest.mark.parametrize("pruner", ["asha", "adaptive"])
@pytest.mark.parametrize("searcher", SEARCHERS)
def test_a_point_that_breaks_a_constraint_is_never_run(drive, searcher, pruner):
    options = {"constraints": ["x + y <= 0.5"], "trials": 14}
    driver = drive(searcher=searcher, pruner=pruner, space=PLANE, sweep=options)
    driver.sweep(sized)
    assert len(driver.state.trials) == 14
    assert all(sum(trial.params.values()) <= 0.5 for trial in driver.state.trials)


@pytest.mark.parametrize("searcher", ["grid", "random", "gp"])
def test_a_finite_space_ends_with_its_allowed_points(drive, searcher):
    space = {"x": [1, 2, 3, 4], "y": [2, 3]}
    driver = drive(searcher=searcher, space=space, sweep={"constraints": ["x % y == 0"]})
    driver.sweep(sized)
    tried = sorted((t.params["x"], t.params["y"]) for t in driver.state.trials)
    assert tried == [(2, 2), (3, 3), (4, 2)]
    assert "grid_cut_short" not in driver.warnings()


def test_a_new_constraint_ends_what_is_left_of_a_point_that_breaks_it(drive):
    config = {"pruner": "none", "searcher": "grid", "space": {"x": [1, 2]}}
    driver = drive(**config, sweep={"repeats": 3})
    driver.run(0.1)
    driver.begin()
    driver.kill()
    options = {"repeats": 3, "equal_repeats": True, "trials": 2, "constraints": ["x > 1"]}
    driver = drive(**config, sweep=options)
    driver.sweep(sized)
    ran = [(t.params["x"], t.status == "completed") for t in driver.state.trials]
    assert ran == [(1, True), (1, False), (2, True), (2, True), (2, True)]


def test_infeasible_trials_prune_no_feasible_one(drive):
    driver = drive(pruner={"grace": 1, "factor": 2}, sweep=limited(40))
    for _ in range(4):
        driver.run(*[{"val/loss": 0.1, "size": 90}] * 3)
    assert driver.run(*[{"val/loss": 5.0, "size": 10}] * 3).status == "completed"
    late = driver.run(*[{"val/loss": 0.0, "size": 90}] * 3)
    assert (late.status, len(late.reports), driver.state.best.number) == ("pruned", 1, 4)


def test_a_trial_that_is_nearing_its_limit_goes_on(drive):
    driver = drive(pruner={"grace": 1, "factor": 2}, sweep=limited(40))
    driver.run(*({"val/loss": 1 - n / 10, "size": 60 - 10 * n} for n in range(5)))
    second = driver.run(*({"val/loss": 0.9 - n / 10, "size": 80 - 10 * n} for n in range(5)))
    assert (second.status, driver.state.best.number) == ("completed", 1)


def test_a_metric_that_comes_after_training_counts(drive):
    driver = drive(pruner="none", sweep=limited(40))
    driver.run(0.1, final={"size": 41})
    driver.run(0.3, final={"size": 40})
    driver.run(0.2)  # not shown to be feasible
    assert [trial.number for trial in driver.state.study.ranking()] == [1]


def test_with_none_feasible_the_nearest_is_shown_and_an_eased_limit_has_a_winner(drive):
    driver = drive(pruner="none", sweep=limited(-5, trials=5))
    with pytest.raises(SweepError, match="No trial is feasible") as caught:
        driver.sweep(sized)
    nearest = min(driver.state.trials, key=lambda trial: trial.params["x"]).number
    assert f"nearest is trial {nearest}" in str(caught.value)
    assert f"The nearest, trial {nearest}, breaks" in summary(driver.journal.folder, driver.state)
    driver.kill()
    driver = drive(pruner="none", sweep=limited(100, trials=5))
    driver.sweep(sized)
    assert driver.state.best.params["x"] == max(t.params["x"] for t in driver.state.trials)


def test_a_misspelt_name_stops_the_sweep_after_one_trial(drive):
    driver = drive(sweep={"constraints": ["sise <= 40"]})
    with pytest.raises(UsageError, match=r"names sise.*Did you mean size"):
        driver.sweep(sized)
    assert [trial.status for trial in driver.state.trials] == ["completed"]
