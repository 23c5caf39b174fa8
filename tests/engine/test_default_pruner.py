"""`pruner=auto`: what it comes to, and what the plan and the summary say of it."""

import pytest

from sweep.config.compose.build import job_from_dict, with_overrides
from sweep.driver.describe_search import describe_search
from sweep.record.journal import load_state
from sweep.views.summary import summary


def job(*overrides):
    return with_overrides(job_from_dict({"task": "t.fit", "space": {"x": [1, 2, 3]}}), [*overrides])


@pytest.mark.parametrize(
    ("overrides", "name"),
    [
        ([], "none"),
        (["searcher=grid", "x=range(0,500)"], "none"),
        (["sweep.trials=2"], "asha"),
        (["x=interval(0,1)"], "asha"),
        (["pruner=asha"], "asha"),
        (["pruner.factor=3"], "asha"),
        (["pruner.grace=auto"], "asha"),
        (["pruner=none", "pruner.grace=2"], "none"),
    ],
)
def test_nothing_is_pruned_if_the_whole_space_is_tried_and_no_option_is_given(overrides, name):
    assert job(*overrides).settings.pruner.name == name


def test_a_resume_keeps_what_it_came_to_until_an_option_asks_for_pruning():
    begun = job().with_defaults({"pruner.name": "none"})
    assert with_overrides(begun, ["x=interval(0,1)"]).settings.pruner.name == "none"
    assert with_overrides(begun, ["pruner.grace=2"]).settings.pruner.name == "asha"


def test_the_plan_says_what_will_be_pruned_and_why():
    assert "Nothing is pruned, as the whole space is to be tried" in describe_search(job())
    assert "rungs: 11%, 33% of a trial's training" in describe_search(job("x=interval(0,1)"))


@pytest.mark.parametrize(
    ("trials", "crossing", "said"),
    [
        (2, False, "Pruning held back: it waits for 3 finished trials."),
        (12, True, "Pruning held back: early values did not order"),
        (12, False, "Pruning cut"),
    ],
)
def test_the_summary_says_what_it_saved_or_why_it_held_back(drive, trials, crossing, said):
    def curve(params):
        x = params["x"]
        return [3 - x if crossing and step < 15 else x + 1 / step for step in range(1, 19)]

    driver = drive(textbook=False, sweep={"trials": trials})
    driver.sweep(curve)
    text = summary(driver.journal.folder, load_state(driver.journal.folder))
    steps = sum(len(trial.reports) for trial in driver.state.trials)
    assert said in text
    assert (f"saving {1 - steps / (18 * trials):.0%} of the steps" in text) == (
        said == "Pruning cut"
    )
