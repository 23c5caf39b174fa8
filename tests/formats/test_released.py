"""Sweeps whose driver, of an earlier release, was killed in step 3 of trial 1. See record.py."""

import json
import platform
import re
import shutil
from pathlib import Path

import pytest

import sweep
from support.configs import python
from support.project import WITHOUT_RAY, Project
from sweep.record.folder import Folder
from sweep.record.journal import load_state

HERE = Path(__file__).parent
UNBROKEN = {n: json.loads((HERE / f"format-{n}-unbroken.json").read_text()) for n in (1, 2)}


@pytest.fixture(params=UNBROKEN)
def version(request):
    return request.param


@pytest.fixture
def unbroken(version, name):
    return UNBROKEN[version][name]


@pytest.fixture
def project(tmp_path, version, name):
    """The user's code and the sweep, both moved away from where they were."""
    project = Project(tmp_path)
    shutil.copytree(HERE / "research", tmp_path, dirs_exist_ok=True)
    shutil.copytree(HERE / f"format-{version}-{name}", project.dir)
    return project


def assert_trials(project, expected):
    trials = sweep.load(project.dir).trials
    assert [
        [t.params, t.status, pytest.approx([r.metrics["val/loss"] for r in t.reports])]
        for t in trials
    ] == expected


def assert_ended_as_if_unbroken(project, unbroken):
    assert_trials(project, unbroken)
    result = sweep.load(project.dir)
    assert result.state == "finished"
    assert Path(result.best.checkpoint).is_relative_to(project.dir)
    log = (project.dir / "trials/0001/output.log").read_text()
    assert re.findall(r"training step (\d)", log) == ["1", "2", "3", "4"]


@pytest.mark.parametrize("name", UNBROKEN[1])
def test_it_opens_whole(project, unbroken):
    first, (params, _, curve) = unbroken[:2]
    assert_trials(project, [first, [params, "interrupted", curve[:2]]])
    assert any(Path(sweep.load(project.dir).trials[0].checkpoint).iterdir())
    assert project.status()["state"] == "interrupted"
    assert f"resume {project.dir}" in project.here("status", project.dir)
    project.here("report", project.dir)
    assert "interrupted" in (project.dir / "report.html").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cli"])
def test_lightning_and_the_users_searcher_go_on(project, unbroken, without_ray):
    project.here("resume", project.dir)
    assert_ended_as_if_unbroken(project, unbroken)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["plugin"])
def test_a_hydra_program_goes_on(project, unbroken):
    project.command("resume", project.dir, ray=False)
    assert_ended_as_if_unbroken(project, unbroken)
    assert "best_value: 1.5" in (project.dir / "optimization_results.yaml").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["run"])
def test_a_closure_goes_on_from_its_pickle(project, unbroken):
    made_by = load_state(Folder(project.dir)).driver.versions["python"]
    if made_by.split(".")[:2] != list(platform.python_version_tuple()[:2]):
        pytest.skip(f"the pickle holds bytecode of Python {made_by}")
    (project.root / "script.py").unlink()
    project.command("resume", project.dir, ray=False)
    assert_ended_as_if_unbroken(project, unbroken)


@pytest.mark.slow
@pytest.mark.parametrize(("version", "name"), [(1, "run")])
def test_metric_none_still_means_the_default_there(project, unbroken):
    script = project.root / "script.py"
    text = script.read_text()
    script.write_text(text.replace("searcher=", "metric=None, searcher="))
    assert script.read_text() != text
    done = python(WITHOUT_RAY, script, project.dir, cwd=project.root)
    assert done.returncode == 0, done.stdout + done.stderr
    assert_ended_as_if_unbroken(project, unbroken)


@pytest.mark.ray
@pytest.mark.parametrize("name", ["run"])
def test_a_script_goes_on_when_it_is_run_again(project, unbroken):
    done = python("script.py", project.dir, cwd=project.root)
    assert done.returncode == 0, done.stdout + done.stderr
    assert_ended_as_if_unbroken(project, unbroken)
