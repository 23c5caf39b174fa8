import os
import signal
import subprocess

import psutil
import pytest

from support.project import Project, finish, is_gone
from support.s3 import s3_server
from support.tasks import wait_for
from sweep.record.location import open_folder

pytestmark = pytest.mark.ray


def kill_when_paused(project, *arguments):
    with project.started(*arguments) as driver:
        project.wait_for(driver, "paused")
        family = psutil.Process(driver.pid).children(recursive=True)
        driver.kill()
        wait_for(lambda: all(map(is_gone, family)))


def test_a_killed_sweep_is_moved_resumed_elsewhere_and_extended(tmp_path):
    project = Project(tmp_path / "project", acts={"2:3": "pause_once"})
    kill_when_paused(project, *project.arguments("sweep.trials=4", "sweep.concurrency=1"))
    assert project.status()["state"] == "interrupted"
    assert project.statuses() == ["completed", "completed", "interrupted"]
    project.dir = project.dir.rename(tmp_path / "moved")
    project.command("resume", "moved", "sweep.trials=5", "sweep.concurrency=2", cwd=tmp_path)
    assert project.statuses() == ["completed"] * 5
    steps = [[line["step"] for line in project.side("step", trial=n)] for n in range(5)]
    assert steps == [[1, 2, 3], [1, 2, 3], [1, 2, 3, 3], [1, 2, 3], [1, 2, 3]]
    assert project.status()["best"]["checkpoint"].startswith(str(project.dir))


def test_each_signal_stops_it_with_its_status_and_the_way_on(tmp_path):
    project = Project(tmp_path, acts={"0:2": "wait_for_gate"}, sweep={"trials": 1})
    statuses = {signal.SIGTERM: 75, signal.SIGUSR1: 75, signal.SIGINT: 130}
    for count, (number, status) in enumerate(statuses.items(), 1):
        # Tune has handlers for the other two. A cancelled Slurm job shows SIGTERM on Ray.
        with project.started(*project.arguments(), ray=number != signal.SIGTERM) as driver:
            task = psutil.Process(project.wait_for(driver, "at gate", count)["pid"])
            os.killpg(driver.pid, number)
            output = finish(driver, status)
        assert f"resume {project.dir}" in output
        assert "Traceback" not in output
        assert is_gone(task)
    assert [line["step"] for line in project.side("step")] == [1, 2, 2, 2]


@pytest.mark.cluster
def test_a_sweep_in_a_bucket_is_killed_resumed_and_reported(tmp_path):
    project = Project(tmp_path, acts={"1:3": "pause_once"}, sweep={"trials": 3, "concurrency": 1})
    with s3_server() as server:
        project.dir = server.url("sweep")
        kill_when_paused(project, *project.arguments(f"sweep.dir={project.dir}"))
        project.command("resume", project.dir)
        project.command("report", project.dir)
        assert project.statuses() == ["completed"] * 3
        folder = open_folder(project.dir)
        assert folder.read_bytes("trials/0001/output.log").count(b"hello from rank 0") == 2
        assert folder.exists("report.html")
        assert open_folder(project.status()["best"]["checkpoint"]).read_bytes("step") == b"3"
    assert [line["step"] for line in project.side("step", trial=1)] == [1, 2, 3, 3]


@pytest.mark.cluster
def test_a_full_disk_stops_it_and_more_room_continues_it(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "none", disk]).returncode:
        pytest.skip("needs the right to mount a small disk")
    try:
        project = Project(tmp_path, acts={"1:2": "wait_for_gate"}, sweep={"trials": 2})
        project.dir = disk / "out"
        with project.started(
            *project.arguments(f"sweep.dir={project.dir}", "sweep.concurrency=1")
        ) as d:
            project.wait_for(d, "at gate")
            with pytest.raises(OSError, match="No space"):
                (disk / "ballast").write_bytes(bytes(2**24))
            (tmp_path / "gate").touch()
            output = finish(d, 1)
        assert "The disk is full" in output
        assert "Traceback" not in output
        (disk / "ballast").unlink()
        project.command("resume", project.dir)
        assert project.statuses() == ["completed"] * 2
    finally:
        subprocess.run(["umount", "-l", disk], check=True)
