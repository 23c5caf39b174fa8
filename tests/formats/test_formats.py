"""A real sweep folder of each journal format, whose driver was killed in trial 3."""

import shutil
from pathlib import Path

import pytest

import sweep
from support.project import Project
from sweep.record.events import FORMAT, Warned
from sweep.record.folder import Folder
from sweep.record.journal import Follower, Journal
from sweep.record.lines import HEADER

HERE = Path(__file__).parent


@pytest.fixture(params=range(1, FORMAT + 1))
def folder(request, tmp_path):
    return shutil.copytree(HERE / f"format-{request.param}", tmp_path / "old")


def test_it_opens_whole(folder):
    result = sweep.load(folder)
    assert result.state == "interrupted"
    assert [(t.params, t.status, len(t.reports)) for t in result.trials] == [
        ({"x": 2}, "completed", 3),
        ({"x": 5}, "pruned", 1),
        ({"x": 9}, "diverged", 1),
        ({"x": 1}, "interrupted", 1),
    ]
    assert Path(result.trials[0].checkpoint, "step").read_text() == "3"


def test_the_first_append_upgrades_it_and_nothing_before_does(folder):
    before = (folder / "journal.jsonl").read_bytes()
    follower = Follower(Folder(folder))
    events = follower.poll()
    with Journal(Folder(folder)) as journal:
        assert (folder / "journal.jsonl").read_bytes() == before
        journal.append(warned := Warned("kind", "text", time=journal.state.updated + 1))
    assert (folder / "journal.jsonl").read_bytes().startswith(HEADER)
    assert follower.poll() == [warned]
    assert Follower(Folder(folder)).poll() == [*events, warned]


@pytest.mark.slow
def test_it_resumes_in_another_launch_folder(folder, tmp_path):
    shutil.copy(HERE / "small_task.py", tmp_path)
    Project(tmp_path).command("resume", folder, ray=False)
    result = sweep.load(folder)
    assert [t.status for t in result.trials[3:]] == ["completed", "pruned"]
    assert (result.best.number, result.best.score) == (3, 1 + 1 / 3)


@pytest.mark.parametrize("folder", [1], indirect=True)
@pytest.mark.long
def test_it_is_widened_steered_and_confirmed(folder, tmp_path, without_ray):
    shutil.copy(HERE / "small_task.py", tmp_path)
    project = Project(tmp_path)
    project.here("resume", folder, "x=interval(0,9)", "searcher=random", "sweep.trials=4")
    project.here("add", folder, "x=0")
    project.here("resume", folder)
    project.here("resume", folder, "sweep.repeats=2", "sweep.constraints=['x > 0']")
    result = sweep.load(folder)
    assert [trial.params["x"] for trial in result.trials] == [2, 5, 9, 1, 0, 2, 1]
    assert (result.best.number, result.best.error) == (3, 0)


@pytest.mark.parametrize("folder", [1], indirect=True)
@pytest.mark.long
def test_a_task_that_ignores_its_checkpoint_starts_again(folder, tmp_path, without_ray):
    (tmp_path / "small_task.py").write_text(
        "import sweep\ndef fit(cfg):\n    sweep.report({'val/loss': cfg.x})"
    )
    Project(tmp_path).here("resume", folder)
    assert [report.step for report in sweep.load(folder).trials[3].reports] == [1]
    assert "did not read its checkpoint" in (folder / "trials/0003/output.log").read_text()
