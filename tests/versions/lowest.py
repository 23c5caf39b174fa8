"""A whole sweep on the oldest supported libraries. Only `make test-lowest` collects this file."""

from importlib.metadata import version

import pytest
from packaging.version import Version

import sweep
from support.configs import python
from versions.lowest_pins import lowest_pins


def test_each_library_is_at_its_lower_bound():
    pins = {name: Version(bound) for name, bound in lowest_pins().items()}
    assert {name: Version(version(name)) for name in pins} == pins


@pytest.mark.ray
def test_a_lightning_sweep_runs_in_one_mode_and_resumes_in_the_other(tmp_path):
    def command(*arguments):
        done = python("-m", "sweep", *arguments, cwd=tmp_path)
        assert done.returncode == 0, done.stdout + done.stderr

    small = ["trainer.max_epochs=2", "pruner=none", "searcher=random", "cluster.cpus=2"]
    command("+experiment=quickstart", "sweep.dir=run", "sweep.trials=1", *small)
    command("resume", "run", "sweep.trials=2", "mode=torch_trainer", "resources.workers=2")
    command("report", "run")

    trials = sweep.load(tmp_path / "run").trials
    assert [(t.status, len(t.reports)) for t in trials] == [("completed", 2)] * 2
    assert (tmp_path / "run/trials/0001/output.log").read_text().count("rank 0 of 2") == 1
    assert "val/loss" in (tmp_path / "run/report.html").read_text()
