"""Whole sweeps of real trial processes without Ray, judged from the tasks' own side logs."""

import os
import re
import threading
import time
from functools import partial

import pytest

from support.project import Project
from support.tasks import wait_for
from sweep.driver import run
from sweep.engine.engine import Engine
from sweep.engine.recorder import Clocks

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("without_ray")]
LIGHTNING = "support.torch_tasks.lightning"


def test_a_killed_trial_repeats_one_step_and_the_others_complete(tmp_path):
    project = Project(tmp_path, acts={"1:2": "killed_once"})
    project.run_here("sweep.trials=3")
    assert project.statuses() == ["completed"] * 3
    assert [line["step"] for line in project.side("step", trial=1)] == [1, 2, 2, 3]


def test_hebo_keeps_a_slot_busy_past_its_warm_up_while_a_long_trial_runs(tmp_path):
    def open_gate():
        wait_for(lambda: len(project.side("end")) == 11)
        (tmp_path / "gate").touch()

    searcher = {"name": "hebo", "warmup": 4}
    project = Project(tmp_path, searcher=searcher, steps=1, acts={"0:1": "wait_for_gate"})
    threading.Thread(target=open_gate, daemon=True).start()
    project.run_here("sweep.trials=12")
    assert project.statuses() == ["completed"] * 12
    assert project.side("end")[-1]["trial"] == 0
    assert min(line["x"] for line in project.side("start")) < 0.01


def test_two_workers_reduce_the_metric_and_are_retried_for_unused_parameters(tmp_path):
    project = Project(tmp_path, task=LIGHTNING, spare=True, steps=2)
    output = project.run_here("mode=torch_trainer", "resources.workers=2", "sweep.trials=2")
    first, second = project.status()["trials"]
    assert output.count("find_unused_parameters") == 1
    assert (len(first["attempts"]), len(second["attempts"])) == (2, 1)
    assert first["score"] == pytest.approx(first["params"]["x"] + 0.5 + 0.5)
    assert {line["wrapper"] for line in project.side("epoch")} == {"DistributedDataParallel"}
    doubles = {line["double"] for line in project.side("epoch", trial=1)}
    assert doubles == {str(second["params"]["x"]) * 2}


@pytest.mark.parametrize("mode", ["single", "torch_trainer"])
def test_lightning_goes_on_at_the_next_epoch_with_its_optimizer(tmp_path, mode):
    project = Project(tmp_path, task=LIGHTNING, steps=6, acts={"0:4": "stop_driver_once"})
    project.run_here(f"mode={mode}", "sweep.trials=1", f"+driver={os.getpid()}", status=75)
    project.here("resume", project.dir)
    epochs = project.side("epoch")
    assert [line["epoch"] for line in epochs] == [1, 2, 3, 4, 4, 5, 6]
    assert [line["adam_steps"] for line in epochs] == [0, 4, 8, 12, 12, 16, 20]
    assert {(e["wrapper"], e["grouped"]) for e in epochs} == {("Model", mode != "single")}
    assert [r["step"] for r in project.status()["trials"][0]["reports"]] == [1, 2, 3, 4, 5, 6]


def test_tasks_written_for_ray_train_run_in_single_mode(tmp_path):
    project = Project(tmp_path, task="support.torch_tasks.ray_train_style", steps=2)
    project.run_here("sweep.trials=2", "sweep.concurrency=1")
    status = project.status()
    assert [len(trial["reports"]) for trial in status["trials"]] == [2, 1]
    assert status["best"]["score"] == -1
    assert status["best"]["checkpoint"]


def test_a_broken_sweep_ends_early_and_is_mended_by_resume(tmp_path):
    project = Project(tmp_path, sweep={"trials": 3, "concurrency": 1})
    output = project.run_here("sweep.metric=val/los", status=1)
    assert "Did you mean val/loss?" in output
    assert (project.statuses(), project.status()["state"]) == (["failed"], "failed")
    project.here("resume", project.dir, "sweep.metric=val/loss")
    assert project.statuses() == ["completed"] * 3
    assert "steps" in project.here("resume", project.dir, "steps=9", status=2)


def test_max_time_ends_it_and_more_time_continues_it_in_the_other_mode(tmp_path, monkeypatch):
    def clock():
        return time.time() + 3600 * len(project.side("paused"))

    project = Project(
        tmp_path, acts={"0:2": "pause_once"}, sweep={"trials": 1, "stall_timeout": None}
    )
    monkeypatch.setattr(run, "Engine", partial(Engine, clocks=Clocks(clock, clock)))
    [more] = re.findall(
        r"time is used up.* (sweep.max_time=\S+)", project.run_here("sweep.max_time=30m")
    )
    assert (project.status()["state"], project.statuses()) == ("finished", ["interrupted"])
    monkeypatch.setattr(run, "Engine", Engine)
    project.here("resume", project.dir, more, "mode=torch_trainer")
    assert [line["step"] for line in project.side("step")] == [1, 2, 2, 3]


def test_a_sweep_without_its_data_stops_and_goes_on_from_its_checkpoints(tmp_path):
    project = Project(tmp_path, acts={"1:3": "unmount_once"}, sweep={"trials": 7, "concurrency": 1})
    output = project.run_here(status=1)
    assert "its environment is broken" in output
    assert output.count("Traceback") == 1
    (tmp_path / "unmounted").unlink()
    project.here("resume", project.dir)
    assert project.statuses() == ["completed"] * 7
    assert [line["step"] for line in project.side("step", trial=1)] == [1, 2, 3, 3]
