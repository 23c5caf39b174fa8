"""`sweep.baseline`: the config's own values as the first trial."""

import pytest

from support.project import Project
from sweep.errors import UsageError
from sweep.views.summary import summary


def falling(params):
    return [params["x"] + 1 / step for step in range(1, 5)]


def test_it_comes_first_counts_in_the_budget_and_shows_the_gain(drive):
    driver = drive(x=0.75, sweep={"trials": 10})
    driver.sweep(falling)
    first, gain = driver.state.trials[0], 1 - driver.state.best.score
    assert (first.params, first.baseline, len(driver.state.trials)) == ({"x": 0.75}, True, 10)
    text = summary(driver.journal.folder, driver.state)
    assert f"own values (trial 0) scored 1: the sweep gained {gain:.5g}" in text


@pytest.mark.parametrize("pruner", ["asha", "adaptive", {"name": "asha", "pause": True}])
def test_it_is_never_pruned_or_paused(drive, pruner):
    driver = drive(slots=2, x=0.75, pruner=pruner)
    own, rival = driver.begin().number, driver.begin().number
    driver.report(rival, 1, 0.0)
    assert all(driver.report(own, step, 9.0) for step in range(1, 12))


@pytest.mark.parametrize(
    "config",
    [
        {"x": 2},
        {"x": "???"},
        {"x": "${nowhere}"},
        {"x": None},
        {"x": True},
        {},
        {"x": 0.5, "sweep": {"trials": 9}},
        {"x": 0.5, "sweep": {"baseline": False}},
        {"x": 0.5, "sweep": {"first_points": [{"x": 0.1}]}},
        {"x": 1, "searcher": "grid", "space": {"x": "range(0, 20)"}},
        {"x": 0.5, "searcher": {"_target_": "sweep.search.simple.RandomSearch"}},
    ],
)
def test_auto_leaves_it_out(drive, config):
    assert drive(**config).state.trials == []


def test_a_resume_adds_it_only_on_request_and_only_once(drive):
    drive(x=0.5, sweep={"baseline": False}).kill()
    for setting, expected in [("auto", 0), (True, 1), (True, 1)]:
        driver = drive(x=0.5, sweep={"baseline": setting})
        assert len(driver.state.trials) == expected
        driver.kill()


def test_true_names_the_value_that_lies_outside(drive):
    with pytest.raises(UsageError, match=r"(?s)x=2 is outside its domain.*sweep.baseline=false"):
        drive(x=2, sweep={"baseline": True})


def test_references_are_resolved_and_unused_parameters_dropped(drive):
    space = {
        "net.lr": "interval(0, 1)",
        "net.sizes": [[1, 2], [3]],
        "kind": "choice(a, b)",
        "beta": {"low": 0, "high": 1, "when": {"kind": "b"}},
    }
    own = {"base": 0.25, "net": {"lr": "${base}", "sizes": [3]}, "kind": "a", "beta": 7}
    [trial] = drive(space=space, **own).state.trials
    assert trial.params == {"net.lr": 0.25, "net.sizes": [3], "kind": "a"}


@pytest.mark.slow
@pytest.mark.usefixtures("without_ray")
def test_a_swept_group_has_the_option_that_the_defaults_list_names(tmp_path):
    space = {"x": "interval(0, 1)", "optim": "choice(adam, sgd)"}
    project = Project(tmp_path, defaults=[{"/optim": "sgd"}], space=space, steps=1)
    for name in ("adam", "sgd"):
        (tmp_path / "conf/optim").mkdir(exist_ok=True)
        (tmp_path / f"conf/optim/{name}.yaml").write_text(f"name: {name}")
    project.run_here("sweep.trials=2", "sweep.baseline=true")
    status = project.status()
    assert (status["baseline"], status["trials"][0]["params"]) == (0, {"x": 0.5, "optim": "sgd"})
