"""The README's commands, run as they are printed."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest

import sweep
from support.own_model import MY_MODEL
from support.project import Project

pytestmark = [pytest.mark.ray, pytest.mark.cluster]
ROOT = Path(__file__).parents[2]
README = (ROOT / "README.md").read_text()


@pytest.mark.timeout(1200)
def test_make_run_beats_half_the_error_of_the_mean(tmp_path):
    assert re.search("^make run ", README, re.MULTILINE)
    subprocess.run(["make", "run", f"ARGS=sweep.dir={tmp_path}"], cwd=ROOT, check=True)
    result = sweep.load(tmp_path)
    assert (len(result.trials), result.state) == (30, "finished")
    assert {trial.status for trial in result.trials} == {"completed", "pruned"}
    assert result.best.score < result.best.reports[0].metrics["val/mse_baseline"] / 2
    assert Path(result.best.checkpoint, "checkpoint.ckpt").exists()


def test_ones_own_model_is_swept_extended_and_looked_at(tmp_path):
    (config,) = re.findall(r"```yaml\n(.*?)```", README, re.DOTALL)
    assert len(config.splitlines()) <= 15
    project = Project(tmp_path)
    (tmp_path / "conf/experiment/mine.yaml").write_text(config)
    (tmp_path / "my_model.py").write_text(MY_MODEL)
    lines = re.findall(r"^python -m sweep (.*)", README, re.MULTILINE)
    outputs = [project.command(*shlex.split(line, comments=True)) for line in lines]
    result = sweep.load(tmp_path / "sweeps/mine")
    assert (len(result.trials), result.state) == (16, "finished")
    assert f"model.lr={result.best.params['model.lr']}" in "".join(outputs).split()
    assert f"Score: {result.best.score} " in outputs[-1]
