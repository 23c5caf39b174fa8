"""Resumes that change the space, or keys that do not matter."""

import shlex

import pytest

from support.project import Project
from sweep.policy.history import History, observe
from sweep.record.journal import load_state
from sweep.record.location import open_folder

pytestmark = pytest.mark.usefixtures("without_ray")


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path, steps=1, wd=0.25, workers=2, opt="adam", sweep={"trials": 3})
    project.run_here()
    return project


def resume(project, line, status=0):
    return project.here("resume", project.dir, *shlex.split(line), status=status)


def state_of(project):
    return load_state(open_folder(str(project.dir)))


def results(project):
    return [(t.number, t.params["x"], t.score) for t in state_of(project).trials]


def test_a_small_space_is_the_total_that_is_shown(tmp_path):
    project = Project(tmp_path, steps=1, space={"x": [1, 2]})
    assert "2/2 trials" in project.run_here()
    assert "3/3 trials" in resume(project, "x=2,3")


def test_a_range_moves_and_old_trials_stay(project):
    before = results(project)
    resume(project, "'x=interval(-2,-1)' sweep.trials=5 searcher=gp searcher.warmup=2")
    assert results(project)[:3] == before
    assert [-2 <= x <= -1 for _, x, _ in results(project)[3:]] == [True, True]
    assert project.status()["best"]["number"] >= 3
    resume(project, "sweep.trials=6")
    assert results(project)[5][1] <= -1


def test_an_old_trial_outside_the_range_can_still_win(project):
    winner = project.status()["best"]
    resume(project, "'x=interval(5,6)' sweep.trials=4")
    assert project.status()["best"] == winner


def test_old_trials_count_with_their_configs_value_of_a_new_key(project):
    resume(project, "'wd=interval(0.5,1)' opt=adam,sgd '+new=interval(0,1)' sweep.trials=5")
    state = state_of(project)
    told = History(state, observe).changes()
    assert [(told[n].params["wd"], told[n].params["opt"]) for n in range(3)] == [(0.25, "adam")] * 3
    assert all(t.params["wd"] >= 0.5 and "new" in t.params for t in state.trials[3:])
    for command in "status", "best", "report", "export":
        project.here(command, project.dir)


def test_a_swept_key_can_be_fixed(project):
    before = results(project)
    resume(project, "x=7 'wd=interval(0,1)' sweep.trials=4")
    assert results(project) == [*before, (3, 7, 8.0)]


def test_a_grid_goes_on_with_its_new_points_alone(tmp_path):
    project = Project(tmp_path, steps=1, searcher="grid", space={"x": [1, 2]})
    project.run_here()
    resume(project, "x=2,3")
    assert [x for _, x, _ in results(project)] == [1, 2, 3]


def test_with_the_budget_spent_it_says_how_to_go_on(project):
    assert "sweep.trials=4" in resume(project, "'x=interval(0,2)'")
    assert state_of(project).changes[0].changes["space.x"][1] == "0 to 2"


def test_the_summary_gives_the_command_that_widens_a_range(tmp_path):
    project = Project(tmp_path, steps=1, space={"x": "interval(10, 11)"}, sweep={"trials": 12})
    advice, line = project.run_here().splitlines()[-2:]
    assert advice.startswith("The best x lies at its lower bound")
    project.here(*shlex.split(line)[3:])
    assert project.status()["best"]["params"]["x"] < 10


def test_a_refusal_names_the_setting_with_which_the_key_may_change(project):
    refusal = resume(project, "workers=8", status=2)
    assert "'sweep.neutral_keys=[workers]'" in refusal and len(state_of(project).drivers) == 1
    resume(project, "workers=8 'sweep.neutral_keys=[workers]' sweep.trials=4")
    resume(project, "workers=4")
    changes = [each.changes["workers"] for each in state_of(project).changes]
    assert changes == [("2", "8"), ("8", "4")]
    assert "workers: 8" in (project.dir / "trials/0003/config.yaml").read_text()
    assert "[workers,wd]" in resume(project, "wd=0.5", status=2)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("'wdd=interval(0,1)'", "Did you mean wd"),
        ("'x=interval(2,1)'", "x"),
        ("'x=interval(0,2)' wd=1", "sweep.neutral_keys"),
        ("'sweep.neutral_keys=[sweep.direction]' sweep.direction=max", "only keys of yours"),
        ("sweep.repeats=2 sweep.repeat_key=fould", "not in the config"),
    ],
)
def test_a_bad_change_leaves_the_sweep_as_it_was(project, line, words):
    before = state_of(project)
    assert words in resume(project, line, status=2)
    assert state_of(project) == before
