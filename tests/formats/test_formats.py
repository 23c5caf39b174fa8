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
