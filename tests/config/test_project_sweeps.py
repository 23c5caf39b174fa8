"""Real sweeps of code that has no line of sweep in it, and of functions given to `sweep.run`."""

import json
import os
import signal
import subprocess
import sys

import pytest
import yaml

import sweep
from support.configs import INSTEAD_OF_OPTUNA, copy_project, notes, python
from support.project import WITHOUT_RAY


@pytest.mark.ray
@pytest.mark.cluster
@pytest.mark.long
def test_project_is_pruned_killed_and_resumed_with_two_workers(tmp_path):
    project, folder = copy_project(tmp_path), tmp_path / "sweep"
    points = [(2, "adam"), (3, "sgd"), (1, "sgd")]
    listed = ",".join(f"{{model.latent:{size},optimizer:{name}}}" for size, name in points)
    settings = ["metric=val/score", "n_trials=3", "pruner.grace=1", "pruner.factor=2"]
    settings.append(f"first_points=[{listed}]")
    driver = subprocess.Popen(
        [sys.executable, "app/train.py", *INSTEAD_OF_OPTUNA, f"hydra.sweep.dir={folder}"]
        + [f"hydra.sweeper.{line}" for line in settings],
        cwd=project,
        env=os.environ | {"DRIVER_PID_FILE": str(tmp_path / "pid")},
    )
    try:
        (tmp_path / "pid").write_text(str(driver.pid))
        assert driver.wait(280) == -signal.SIGKILL
    finally:
        driver.kill()
    assert [t.status for t in sweep.load(folder).trials] == ["completed", "pruned", "interrupted"]

    (project / "configs").rename(project / "not-needed")
    ddp = ["mode=torch_trainer", "hydra.sweeper.resources.workers=2", "cluster.cpus=2"]
    done = python("-m", "sweep", "resume", folder, *ddp, cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr

    result = sweep.load(folder)
    assert [[r.step for r in t.reports] for t in result.trials] == [[1, 2, 3, 4], [1], [1, 2, 3, 4]]
    seen = [notes(folder / str(number)) for number in range(3)]
    for (size, name), events in zip(points, seen, strict=True):
        for config in (event["config"] for event in events if event["event"] == "started"):
            assert config["model"]["head"] == 2 * size
            assert ("momentum" in config["optimizer"]) == (name == "sgd")
            assert ("betas" in config["optimizer"]) == (name == "adam")
    assert [sum(e["event"] == "started" for e in events) for events in seen] == [1, 1, 3]
    assert [any(e["event"] == "tested" for e in events) for events in seen] == [True, False, True]
    epochs = [(e["epoch"], e["world"]) for e in seen[2] if e["event"] == "epoch"]
    assert epochs == [(0, 1), (1, 1), (2, 1), (2, 2), (3, 2)]
    assert yaml.safe_load((folder / "optimization_results.yaml").read_text()) == {
        "name": "sweep",
        "best_params": {"model.latent": 1, "optimizer": "sgd"},
        "best_value": 1.25,
    }
    best = python("-m", "sweep", "best", folder, cwd=tmp_path)
    assert best.stdout.split() == ["model.latent=1", "optimizer=sgd"]
    replay = python("-m", "sweep", "replay", folder, cwd=tmp_path)
    assert "Score: 1.25" in replay.stdout, replay.stderr


SCRIPT = """
import json, omegaconf, sweep

def make_task(offset):
    return lambda cfg: (cfg.doubled - offset) ** 2

omegaconf.OmegaConf.register_new_resolver("double", lambda value: 2 * value)
result = sweep.run(
    make_task(4),
    space={"x": range(4)},
    config={"x": 0, "doubled": "${double:${x}}"},
    dir="results",
    searcher="grid",
    trials=3,
)
frame = result.to_dataframe()
print(json.dumps([result.best.params, frame["param.x"].tolist(), frame["score"].tolist()]))
"""


@pytest.mark.slow
def test_closure_from_a_script(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    done = python(WITHOUT_RAY, "script.py", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout.splitlines()[-1]) == [{"x": 2}, [0, 1, 2], [16, 4, 0]]
