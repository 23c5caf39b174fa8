"""Whole sweeps under real launchers, each in a network namespace of its own."""

import subprocess
import sys

import psutil
import pytest

from support.network import own_network, require
from support.project import Project, is_gone
from support.slurm import NODES, ask, job_field, two_node_slurm
from support.stock_ray import ADDRESS, RAY, autoscaling_head, stock_head
from support.tasks import wait_for

pytestmark = [pytest.mark.ray, pytest.mark.cluster]
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
TORCHRUN += ["--master-addr=127.0.0.1", "--master-port=29500"]


def run(project, *command):
    done = subprocess.run(
        command, cwd=project.root, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    assert done.returncode == 0, done.stdout
    return done.stdout


@pytest.mark.parametrize("launcher", ["torchrun", "mpirun"])
def test_two_ranks_give_one_sweep(tmp_path, launcher):
    if launcher == "mpirun":
        require("mpirun")
        start = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "2"]
        start += ["--mca", "oob_tcp_if_include", "lo", sys.executable]
    else:
        start = TORCHRUN
    # With the default folder, which each rank names differently.
    project = Project(tmp_path, steps=1, sweep={"trials": 2, "dir": None})
    with own_network():
        run(project, *start, "-m", "sweep", *project.arguments())
    [project.dir] = (tmp_path / "sweeps").iterdir()
    assert project.statuses() == ["completed"] * 2
    assert sorted(line["trial"] for line in project.side("start")) == [0, 1]


def test_sweep_run_on_every_rank_is_one_sweep_with_one_result(tmp_path):
    project = Project(tmp_path)
    (tmp_path / "program.py").write_text(
        "import os, pathlib, sweep\n"
        "result = sweep.run(lambda cfg: cfg.x, {'x': [0.3, 0.2]}, searcher='grid')\n"
        "pathlib.Path('said-' + os.environ['RANK']).write_text(str(result.best.params))\n"
    )
    with own_network():
        run(project, *TORCHRUN, "program.py")
    assert len(list((tmp_path / "sweeps").iterdir())) == 1
    assert [(tmp_path / f"said-{rank}").read_text() for rank in (0, 1)] == ["{'x': 0.2}"] * 2


def test_a_slurm_job_runs_on_both_nodes_is_requeued_and_outlives_another_job(tmp_path):
    note = "a  'b' $HOME"
    acts = {"0:2": "pause_once", "1:2": "pause_once"}
    project = Project(tmp_path / "a b", together=2, acts=acts, sweep={"trials": 3})
    # The other job is cancelled while it waits for a gate, with a head and a worker of its own.
    other = Project(tmp_path / "other", acts={"0:1": "wait_for_gate"}, sweep={"trials": 1})

    def submit(project, *overrides):
        options = ["launch.slurm.nodes=2", "cluster.interface=lo", *overrides]
        return project.command("launch", "slurm", "--submit", *project.arguments(*options)).split()[
            -1
        ]

    def wait(project, job, condition):
        wait_for(lambda: condition() or job_field(job, "JobState") in ("FAILED", "COMPLETED"))
        assert condition(), (project.root / f"sweep-{job}.out").read_text()

    def raylet_above(pid):
        return next(p for p in psutil.Process(pid).parents() if p.name() == "raylet")

    with two_node_slurm():
        job, doomed = submit(project, f'+note="{note}"'), submit(other)
        wait(project, job, lambda: len(project.side("paused")) == 2)
        wait(other, doomed, lambda: other.side("at gate"))
        trials = [psutil.Process(line["pid"]) for line in project.side("paused")]
        assert {trial.environ()["SLURMD_NODENAME"] for trial in trials} == set(NODES)

        doomed_raylet = raylet_above(other.side("at gate")[0]["pid"])
        ask("scancel", doomed)
        wait_for(lambda: job_field(doomed, "JobState") == "CANCELLED" and is_gone(doomed_raylet))
        assert job_field(job, "JobState") == "RUNNING"
        assert not any(is_gone(p) for trial in trials for p in (trial, raylet_above(trial.pid)))

        ask("scancel", "--batch", "--signal=USR1", job)  # as `--signal=B:USR1@120` does
        wait(project, job, lambda: job_field(job, "JobState") == "COMPLETED")
        assert (job_field(job, "Restarts"), job_field(doomed, "Restarts")) == ("1", "0")

    assert project.statuses() == ["completed"] * 3
    assert [line["step"] for line in project.side("start", trial=0)] == [0, 1]
    assert [len(trial["attempts"]) for trial in project.status()["trials"]] == [2, 2, 1]
    assert note in (project.dir / "trials/0002/config.yaml").read_text()
    assert other.status()["state"] == "interrupted"


@pytest.mark.parametrize("hidden", [False, True])
@pytest.mark.long
def test_the_autoscaler_grows_a_bare_head_to_two_workers(tmp_path, hidden):
    project = Project(tmp_path / "app", steps=1, together=2, sweep={"trials": 2})
    with own_network(), autoscaling_head(tmp_path, cpus=1, max_workers=2, hidden=hidden):
        request = ("resources.gpus=0", "isolation=node") if hidden else ()
        output = project.run(f"cluster.address={ADDRESS}", *request)
    assert "not started" in output
    assert "Supervisor" not in output
    assert ("does not show its node types" in output) == hidden
    assert project.statuses() == ["completed"] * 2
    assert len({line["node"] for line in project.side("start")}) == 2


@pytest.mark.long
def test_a_head_started_elsewhere_runs_a_task_that_is_not_installed(tmp_path):
    pytest.importorskip("aiohttp", reason="`ray job submit` needs ray[default]")
    app = tmp_path / "app"
    app.mkdir()
    (app / "mine.py").write_text(
        "import os\n"
        "def fit(cfg):\n"
        f"    open('{tmp_path}/folders', 'a').write(os.getcwd() + '\\n')\n"
        "    return cfg.x\n"
    )
    project = Project(app, task="mine.fit", sweep={"trials": 1, "metric": None})
    (app / "support").unlink()
    sweep = [sys.executable, "-m", "sweep", *project.arguments()]
    with own_network(), stock_head("--num-cpus=1"):
        run(project, *sweep, "cluster.address=auto", f"sweep.dir={tmp_path}/direct")
        submit = [*RAY, "job", "submit", "--address=http://127.0.0.1:8265", "--working-dir=."]
        run(project, *submit, "--", *sweep, f"sweep.dir={tmp_path}/submitted")
    for project.dir in (tmp_path / "direct", tmp_path / "submitted"):
        assert project.statuses() == ["completed"]
    direct, submitted = (tmp_path / "folders").read_text().splitlines()
    assert direct == f"{tmp_path}/direct/trials/0000/work{app}"
    assert "working_dir_files" in submitted
