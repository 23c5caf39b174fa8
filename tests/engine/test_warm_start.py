"""What a sweep takes from earlier ones: pooled results, or leaders and a prior."""

import os
import shutil
import time
from pathlib import Path

import pytest

from sweep.config.compose.build import job_from_dict, with_overrides
from sweep.driver.neighbours import suggest_warm_start
from sweep.driver.warm_start import read_earlier, warm_start
from sweep.errors import UsageError
from sweep.policy.earlier import by_sweep
from sweep.record import events as ev

FORMATS = Path(__file__).parents[1] / "formats"
GRID = {"x": [0.1, 0.2, 0.3, 0.4, 0.8, 0.9]}


def bowl(params):
    return [abs(params["x"] - 0.3)]


@pytest.fixture
def earlier(drive, tmp_path):
    def run(name="old", curve=bowl, space=GRID, options=(), **config):
        config = {"searcher": "grid", "pruner": "none", "week": 1} | dict.fromkeys(space) | config
        driver = drive(name=name, space=space, sweep=dict(options), **config)
        driver.sweep(curve)
        driver.kill()
        return str(tmp_path / name)

    return run


def start(folders, space=GRID, options=(), code=(), inputs=(), launch=None, **config):
    config = (
        {"task": "t.fit", "searcher": "random", "week": 1, "space": space}
        | dict.fromkeys(space)
        | config
    )
    job = job_from_dict(config | {"sweep": {"warm_start": folders, **dict(options)}}, launch)
    return warm_start(job, read_earlier(job), dict(code), dict(inputs), 0.0)


def leaders(found):
    return [event.params for event in found.events if isinstance(event, ev.TrialCreated)]


def test_the_same_experiment_is_pooled_within_the_new_ranges(drive, earlier):
    old = earlier(options={"direction": "max"})
    driver = drive(
        space={"x": "interval(0, 0.25)"}, x=None, week=1, sweep={"warm_start": [old, old]}
    )
    assert not driver.state.trials and driver.state.objective.direction == "max"
    driver.begin()
    known = [(seen.params["x"], *seen.losses) for seen in driver.searcher.history]
    assert known == [(0.1, pytest.approx(-0.2)), (0.2, pytest.approx(-0.1))]


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"week": 2}, "week"),
        ({"code": {"t.py": "1234"}}, "the code"),
        ({"inputs": {"data.csv": "1234"}}, "data.csv"),
        ({"options": {"metric": "acc", "direction": "max"}}, "sweep.metric"),
        ({"options": {"score": "last"}}, "sweep.score"),
    ],
)
def test_after_any_change_the_leaders_run_and_nothing_is_pooled(earlier, change, named):
    found = start(earlier(), **change)
    assert [each["x"] for each in leaders(found)] == [0.3, 0.2, 0.4]
    assert f"differs in {named}" in found.lines[0]
    assert not any(isinstance(event, ev.WarmStarted) for event in found.events)


def test_a_neutral_key_is_no_change(earlier):
    found = start(earlier(), week=2, options={"neutral_keys": ["week"]})
    assert "the same config, code and inputs" in found.lines[0]


def test_new_data_under_a_name_in_the_code_is_a_change(earlier, tmp_path):
    old, data = earlier(), tmp_path / "project/data/rows.csv"
    data.parent.mkdir(parents=True)
    data.touch()
    (tmp_path / "project/t.py").write_text("rows = load('data')")

    def said(written):
        os.utime(data, (written, written))
        return start(old, code={"t.py": "1"}, launch=tmp_path / "project").lines[0]

    assert "the code, data." in said(time.time()) and "the code." in said(1)


def test_a_sweep_that_went_the_wrong_way_is_read_the_right_way(earlier):
    assert leaders(start(earlier(), options={"direction": "max"}))[0] == {"x": 0.9}


def test_what_another_task_returned_does_not_set_the_direction(drive, tmp_path):
    driver = drive(name="old", space=GRID, sweep={"metric": None, "direction": "max"})
    driver.run(returned=0.5)
    found = start(str(tmp_path / "old"), options={"metric": None}, task="other.fit")
    assert leaders(found) and not any(isinstance(event, ev.Settled) for event in found.events)


def test_leaders_are_brought_into_another_space(earlier):
    space = GRID | {"gone": [1], "net": ["a"], "act": ["relu"]}
    new = {"x": "interval(0.35, 1)", "net": ["a", "b"], "act": ["gelu"], "wd": "interval(0, 1)"}
    found = start(earlier(space=space, wd=0.25), new, wd=0.25, x=0, net="a", act="gelu")
    assert leaders(found) == [
        {"x": x, "net": "a", "act": "gelu", "wd": 0.25} for x in (0.35, 0.4, 0.8)
    ]
    assert {*by_sweep(found.events)[0][0][0]} == {"x", "net"}


def test_a_sweep_with_no_key_in_common_is_unused(earlier):
    found = start(earlier(), {"y": [1, 2]}, y=1)
    assert not found.events and "It is unused" in found.lines[0]


def test_first_points_come_first_and_several_sweeps_take_turns_within_the_budget(earlier):
    folders = [earlier(), earlier("high", lambda params: [-params["x"]])]
    options = {"first_points": [{"x": 0.1}], "constraints": ["x != 0.9"], "trials": 3}
    found = start(folders, options=options, week=2)
    assert [each["x"] for each in leaders(found)] == [0.1, 0.3, 0.8]


def test_a_leader_is_the_best_feasible_mean_and_failures_count_as_worst(earlier):
    scores = {0.1: [0.0, 0.9], 0.2: [0.3, 0.4], 0.3: [0.1, 0.2], 0.4: [ValueError()] * 2}

    def curve(params):
        loss = scores[params["x"]][params["fold"]]
        return [loss if params["x"] == 0.4 else {"val/loss": loss, "size": params["x"]}]

    options = {"repeats": 2, "repeat_key": "fold", "constraints": ["size < 0.25"]}
    found = start(earlier(curve=curve, space={"x": [*scores]}, options=options, fold=0, x=0))
    assert leaders(found)[0] == {"x": 0.2}
    assert [loss for _, loss in by_sweep(found.events)[0]] == pytest.approx(
        [0.45, 0.35, 0.15, None]
    )


def test_what_an_earlier_sweep_had_pooled_can_lead(earlier):
    second = earlier("second", options={"warm_start": earlier(options={"trials": 3})})
    assert leaders(start(second, week=2))[0] == {"x": 0.3}


@pytest.mark.parametrize("name", ["format-1", "format-2", "format-3"])
def test_every_stored_format_serves_with_its_pruned_and_unfinished_trials(name, tmp_path):
    found = start(str(shutil.copytree(FORMATS / name, tmp_path / "old")), {"x": "range(1, 10)"})
    losses = {params["x"]: loss for params, loss in by_sweep(found.events)[0]}
    assert losses.keys() == {1, 2, 5, 9} and losses[9] is None and losses[2] < losses[5]
    assert {"x": 2} in leaders(found)[:2]


@pytest.mark.parametrize("searcher", ["grid", "random", "tpe", "gp"])
def test_last_weeks_best_wins_unpruned_and_a_resume_needs_no_earlier_folder(
    drive, earlier, searcher
):
    options = {"warm_start": earlier(), "trials": 4}
    drive(space=GRID, searcher=searcher, x=0, week=2, sweep=options)
    shutil.rmtree(options["warm_start"])
    driver = drive.answer()
    driver.sweep(lambda params: [abs(params["x"] - 0.3) + 2] * 3)
    tried = [trial.params["x"] for trial in driver.state.trials]
    assert driver.state.best.params == {"x": 0.3} and len(set(tried)) == 4
    assert driver.state.trials[1].status == "completed"


@pytest.mark.parametrize("text", ["a,b/007", "[a,b/007]"])
def test_several_folders_are_typed_with_commas(text):
    job = with_overrides(job_from_dict({}, "/project"), [f"sweep.warm_start={text}"])
    assert job.settings.sweep.warm_start == ["/project/a", "/project/b/007"]


def test_a_folder_without_a_sweep_is_refused(tmp_path):
    with pytest.raises(UsageError, match="sweep.warm_start: There is no sweep in"):
        start([str(tmp_path)])


def test_a_sweep_beside_the_folder_is_mentioned_if_it_shares_the_keys(earlier, tmp_path):
    old = earlier()
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken/journal.jsonl").write_text("?")

    def said(space):
        return suggest_warm_start(job_from_dict({"space": space}).with_dir(tmp_path / "new"))

    assert said(GRID)[0].endswith(f"sweep.warm_start={old}")
    assert said({"y": [1, 2]}) == []
