"""Whole sweeps that pause, judged from the tasks' own side logs."""

import pytest

from support.project import Project

PROMOTING = {"name": "asha", "grace": 1, "pause": True}
GRID = {"searcher": "grid", "space": {"x": [0.1, 0.3, 0.2, 0.4]}, "pruner": PROMOTING, "steps": 5}
FORGETFUL = """
import tempfile, pathlib, sweep
def fit(cfg):
    for step in range(1, 10):
        with tempfile.TemporaryDirectory() as folder:
            pathlib.Path(folder, "weights").touch()
            sweep.report({"val/loss": cfg.x + 1 / step}, folder)
"""


def check_each_step_ran_once(project, event="step"):
    trials = project.status()["trials"]
    for trial in trials:
        lines = [line for line in project.side(event, trial=trial["number"]) if not line["rank"]]
        assert [line[event] for line in lines] == [r["step"] for r in trial["reports"]]
    assert {trial["status"] for trial in trials} == {"completed", "pruned"}
    return trials


@pytest.mark.slow
@pytest.mark.usefixtures("without_ray")
@pytest.mark.parametrize("mode", ["single", "torch_trainer"])
def test_lightning_is_paused_and_goes_on_with_its_optimizer(tmp_path, mode):
    project = Project(tmp_path, task="support.torch_tasks.lightning", **GRID)
    output = project.run_here(f"mode={mode}", "sweep.concurrency=1")
    winner = check_each_step_ran_once(project, "epoch")[0]
    assert [(a["step"], a["paused"]) for a in winner["attempts"]] == [(0, 1), (1, 1), (3, 0)]
    assert [line["adam_steps"] for line in project.side("epoch", trial=0)] == [0, 4, 8, 12, 16]
    assert "Trial 0 paused at step 1" in output and project.status()["warnings"] == []


@pytest.mark.slow
@pytest.mark.usefixtures("without_ray")
def test_a_task_that_never_reads_its_checkpoint_is_not_paused(tmp_path):
    pruner = {"name": "adaptive", "pause": "when_cheap"}
    project = Project(tmp_path, task="forgetful.fit", pruner=pruner, searcher="gp")
    (tmp_path / "forgetful.py").write_text(FORGETFUL)
    output = project.run_here("sweep.trials=12")
    assert "the task does not read sweep.current_trial().checkpoint" in output
    assert [len(trial["attempts"]) for trial in project.status()["trials"]] == [1] * 12


@pytest.mark.ray
@pytest.mark.long
def test_adaptive_pauses_on_a_real_ray(tmp_path):
    pruner = {"name": "adaptive", "grace": 1, "pause": True}
    project = Project(tmp_path, pruner=pruner, searcher="gp", steps=9, sweep={"baseline": False})
    output = project.run("sweep.trials=10", "cluster.cpus=2")
    trials = check_each_step_ran_once(project)
    assert trials[project.status()["best"]["number"]]["status"] == "completed"
    assert any(trial["attempts"][0]["paused"] for trial in trials) and "Paused " in output


@pytest.mark.ray
@pytest.mark.cluster
@pytest.mark.long
def test_two_workers_under_train_are_paused_and_go_on_with_a_node_to_themselves(tmp_path):
    acts = {"0:2": "all_reduce"}  # as in training, no rank reports before all have loaded
    project = Project(tmp_path, **GRID | {"steps": 2, "space": {"x": [0.1, 0.3]}, "acts": acts})
    project.run("mode=torch_trainer", "resources.workers=2", "isolation=node", "cluster.cpus=2")
    winner, _ = check_each_step_ran_once(project)
    assert [attempt["step"] for attempt in winner["attempts"]] == [0, 1]
