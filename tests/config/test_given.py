"""Which settings the user gave, and what null means, in each way in."""

import pytest

from sweep import api
from sweep.config.compose.build import with_overrides
from sweep.config.compose.shell import compose_job

BOTH = ["sweep.direction", "sweep.trials"]


def not_given(job):
    left = job.defaulted + ["sweep.direction"] * (job.settings.sweep.direction == "auto")
    return [key for key in BOTH if key in left]


def from_python(config=None, overrides=(), **settings):
    return api._job("mine.fit", {"+x": range(25)}, config, overrides, settings)


def test_none_is_null_where_that_has_a_meaning():
    config = {"sweep": {"max_time": 5, "trials": 7}, "searcher": "tpe"}
    unset = dict.fromkeys(["direction", "seed", "searcher", "resources", "mode"])
    job = from_python(config, metric=None, stall_timeout=None, max_time=None, **unset)
    found = job.settings.sweep
    assert (found.metric, found.stall_timeout, found.max_time) == (None, None, None)
    assert (found.trials, job.settings.searcher.name, not_given(job)) == (7, "tpe", BOTH[:1])


def test_null_under_a_dotted_key_of_a_file(user):
    user.experiment("sweep.metric: null\nsweep.stall_timeout: null\nsweep.seed: null\ncluster:\n")
    job = user.job()
    found = job.settings.sweep
    assert (found.metric, found.stall_timeout, found.trials, not_given(job)) == (
        None,
        None,
        20,
        BOTH,
    )


@pytest.mark.parametrize(
    ("text", "line", "defaulted"),
    [
        ("sweep: {seed: 1}", "", BOTH),
        ("sweep: {direction: min}", "sweep.trials=20", []),
        ("sweep.trials: 20", "", BOTH[:1]),
        ("", "sweep={direction:min}", BOTH[1:]),
        ("sweep: {direction: max, trials: 3}", "~sweep.trials", BOTH[1:]),
        ("sweep: {direction: max, trials: 3}", "~sweep", BOTH),
    ],
)
def test_given_in_a_file_or_on_the_shell(user, text, line, defaulted):
    user.experiment(text)
    job = user.job(line)
    assert not_given(job) == not_given(with_overrides(job, ["sweep.seed=2"])) == defaulted


@pytest.mark.parametrize(
    ("text", "lines", "defaulted"),
    [
        ("direction: null", [], BOTH),
        ("trials: 20", ["hydra.sweeper.direction=minimize"], []),
        ("direction: minimize", [], BOTH[1:]),
        ("seed: 1", ["hydra.sweeper.n_trials=20"], BOTH[:1]),
    ],
)
def test_given_in_a_hydra_project(program, text, lines, defaulted):
    program.write("conf/main.yaml", f"hydra: {{sweeper: {{stall_timeout: null, {text}}}}}")
    job = program.job(*lines)
    assert (not_given(job), job.settings.sweep.stall_timeout) == (defaulted, None)


def test_a_grid_runs_whole_unless_a_budget_is_given():
    def trials(**arguments):
        return from_python(**arguments).settings.sweep.trials

    assert trials(searcher="grid") == trials(overrides=["searcher=grid"]) == 25
    assert trials(searcher="grid", overrides=["+y=1,2"]) == 50
    assert trials(searcher="grid", trials=20) == 20
    assert trials(searcher="grid", overrides=["searcher=random"]) == 20
    assert compose_job(["searcher=grid", "+x=range(30)"]).settings.sweep.trials == 30
