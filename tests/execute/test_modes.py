"""Whole sweeps on the embedded Ray, judged from the tasks' own side logs."""

import os
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import torch

from support.project import Project, finish, is_gone

pytestmark = pytest.mark.ray
DDP = ("mode=torch_trainer", "resources.workers=2", "cluster.cpus=2")


def steps_of(project, trial):
    return [line["step"] for line in project.side("step", trial=trial)]


def test_single_mode_prunes_at_the_step_and_ignores_edits(tmp_path):
    project = Project(
        tmp_path,
        pruner={"name": "asha", "grace": 1},
        searcher="grid",
        space={"x": [0.2, 0.9, 0.1]},
        sweep={"first_points": [{"x": 0.2}, {"x": 0.9}], "concurrency": 1, "keep_best": 1},
        acts={"0:2": "wait_for_gate"},
    )
    with project.started(*project.arguments("cluster.gpus=1"), env={"SLURM_PROCID": "0"}) as driver:
        project.wait_for(driver, "at gate")
        assert project.status()["state"] == "running"
        second = project.run(status=2)
        family = psutil.Process(driver.pid).children(recursive=True)
        project.file.write_text("steps: broken: [")
        (tmp_path / "gate").touch()
        output = finish(driver)
    assert str(driver.pid) in second
    assert [steps_of(project, n) for n in range(3)] == [[1, 2, 3], [1], [1, 2, 3]]
    starts = project.side("start")
    assert [line["double"] for line in starts] == ["0.20.2", "0.90.9", "0.10.1"]
    assert len({line["pid"] for line in starts}) == 3
    assert {(line["visible"], line["slurm_rank"]) for line in starts} == {("0", None)}
    status = project.status()
    assert [trial["status"] for trial in status["trials"]] == ["completed", "pruned", "completed"]
    assert [str(path.parent) for path in project.dir.rglob("step")] == [
        status["best"]["checkpoint"]
    ]
    assert status["best"]["checkpoint"] in output
    assert (project.dir / "report.html").exists()
    assert all(map(is_gone, family))


@pytest.mark.cluster
@pytest.mark.long
def test_tasks_written_for_ray_train_run_on_two_workers(tmp_path):
    project = Project(tmp_path, task="support.torch_tasks.ray_train_style", steps=2)
    project.run(*DDP, "sweep.trials=2", "sweep.concurrency=1")
    status = project.status()
    assert [len(trial["reports"]) for trial in status["trials"]] == [2, 1]
    assert status["best"]["score"] == -2
    assert status["best"]["checkpoint"]


@pytest.mark.long
def test_each_trainer_forks_new_ranks_from_servers_that_imported_once(tmp_path):
    project = Project(tmp_path, task="support.torch_tasks.train_calls", acts={})
    with project.started(*project.arguments(*DDP, "sweep.trials=2")) as driver:
        assert "Checking the task" in driver.stdout.readline()
        project.wait_for(driver, "train")
        assert "libtorch" not in Path(f"/proc/{driver.pid}/maps").read_text()
        finish(driver)
    ranks = sorted(project.side("train"), key=lambda line: line["place"][::-1])
    assert [line["place"] for line in ranks] == [
        [rank, 2, f"trial-{number}"] for number in (0, 1) for rank in (0, 1)
    ]
    assert [line["heard"] for line in ranks] == [ranks[0]["pid"]] * 2 + [ranks[2]["pid"]] * 2
    assert (len({line["pid"] for line in ranks}), all(line["main"] for line in ranks)) == (4, True)
    servers = {line["server"] for line in ranks}
    assert len(servers) == 2
    assert not any(psutil.pid_exists(pid) and not is_gone(psutil.Process(pid)) for pid in servers)


@pytest.mark.cluster
@pytest.mark.long
def test_bad_workers_are_told_apart_under_train(tmp_path):
    acts = ("killed_once", "hard_exit", "segfault", "raise_error", "sleep_for_ever")
    project = Project(tmp_path, acts={f"{n}:2": act for n, act in enumerate(acts)})
    project.run(*DDP, "sweep.trials=5", "sweep.stall_timeout=10")
    trials = project.status()["trials"]
    assert [t["status"] for t in trials] == ["completed", "failed", "failed", "failed", "timed_out"]
    # The hard exit is retried only if a whole trial has ended before it.
    assert [len(trials[n]["attempts"]) for n in (0, 2, 3, 4)] == [2, 2, 2, 1]
    for trial, cause in zip(trials[1:], ("status 0", "Segmentation", "a bug"), strict=False):
        assert cause in trial["cause"]
    for log in ("output.log", "rank-1.log"):
        assert "in sleep_for_ever" in (project.dir / "trials/0004" / log).read_text()


@pytest.mark.gpu
@pytest.mark.parametrize("mode", ["single", "torch_trainer"])
def test_a_trial_trains_on_its_gpu(tmp_path, mode):
    project = Project(tmp_path, task="support.torch_tasks.lightning")
    project.run(f"mode={mode}", "resources.workers=auto", "sweep.trials=2")
    assert all(line["device"].startswith("cuda") for line in project.side("epoch"))
    assert project.statuses() == ["completed"] * 2


@pytest.mark.gpu
@pytest.mark.parametrize("mode", ["single", "torch_trainer"])
def test_a_checkpoint_from_the_background_resumes_on_the_gpu(tmp_path, mode):
    acts = {"0:5": "killed_once"}
    project = Project(tmp_path, task="support.torch_tasks.large", steps=6, acts=acts)
    project.run(f"mode={mode}", "sweep.trials=1")
    best = project.status()["best"]
    saved = torch.load(f"{best['checkpoint']}/checkpoint.ckpt")["state_dict"]["counter"]
    assert (best["step"], saved.unique().tolist()) == (3, [3])
    (trial,) = project.status()["trials"]
    losses = [report["metrics"]["val/loss"] - trial["params"]["x"] for report in trial["reports"]]
    assert losses == pytest.approx([2, 1, 0, 1, 2, 3], abs=1e-5)
    assert trial["attempts"][1]["step"] > 0
    assert {line["device"] for line in project.side("epoch")} == {"cuda:0"}


@pytest.mark.gpu
def test_nvml_shows_that_trials_could_share_a_gpu(tmp_path):
    project = Project(tmp_path, task="support.torch_tasks.idle_on_gpu")
    assert "would fit on each GPU:  isolation=shared" in project.run("sweep.trials=3")
    for trial in project.status()["trials"]:
        assert 2**30 < trial["gpu"]["peak"] < 2**32


@pytest.mark.gpu
@pytest.mark.parametrize("mode", ["single", "torch_trainer"])
def test_a_busy_gpu_is_measured(tmp_path, mode):
    limits = ["peak_memory < 1e12", "step_seconds < 600"]
    project = Project(tmp_path, task="support.gpu_tasks.busy", sweep={"constraints": limits})
    project.run(f"mode={mode}", "sweep.trials=1")
    (trial,) = project.status()["trials"]
    metrics, own = trial["reports"][-1]["metrics"], project.side("measured")[0]
    assert 2**30 < metrics["peak_memory"] == own["peak"] < trial["gpu"]["peak"] < 2**32
    assert metrics["step_seconds"] == pytest.approx(own["seconds"], rel=0.2)
    assert 0.3 < trial["gpu"]["utilisation"] <= 1


@pytest.mark.gpu
@pytest.mark.parametrize("mode", ["single", "torch_trainer"])
def test_only_the_trial_starts_cuda_even_if_its_import_and_hook_do(tmp_path, mode):
    (tmp_path / "eager.py").write_text(
        "import torch\nfrom support.torch_tasks import lightning\n"
        "def prepare(*_): torch.ones(1).cuda()\nprepare()"
    )
    options = {"trials": 1, "prepare": "eager.prepare"}
    project = Project(
        tmp_path, task="eager.lightning", sweep=options, acts={"0:2": "wait_for_gate"}
    )
    with project.started(*project.arguments(f"mode={mode}")) as driver:
        trial = psutil.Process(project.wait_for(driver, "at gate")["pid"])
        top = psutil.Process(driver.pid)
        started = set(filter(has_started_cuda, [top, *top.children(True), trial, trial.parent()]))
        (tmp_path / "gate").touch()
        finish(driver)
    assert started == {trial}


def has_started_cuda(process):
    with suppress(OSError):
        return "/dev/nvidia-uvm" in map(os.path.realpath, Path(f"/proc/{process.pid}/fd").iterdir())


@pytest.mark.gpu
def test_a_full_gpu_is_named_whoever_finds_it_full(tmp_path):
    space = {"x": ["tensor", "cublas", "stream", "nobody"]}
    project = Project(tmp_path, task="support.gpu_tasks.overfill", space=space, searcher="grid")
    project.run("sweep.concurrency=1", "sweep.first_points=[{x:nobody}]")
    causes = [trial["cause"] or "" for trial in project.status()["trials"]]
    assert [cause[:13] for cause in causes] == ["", *["Out of memory"] * 3], causes


@pytest.mark.gpu
def test_a_shared_gpu_caps_each_trials_memory(tmp_path):
    project = Project(tmp_path, task="support.torch_tasks.allocate", space={"x": [0.1, 0.4]})
    project.run("isolation=shared", "resources.gpus=0.25")
    ends = {t["params"]["x"]: t["cause"] or "" for t in project.status()["trials"]}
    assert (ends[0.1], ends[0.4][:13]) == ("", "Out of memory")
