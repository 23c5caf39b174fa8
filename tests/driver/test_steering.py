"""`stop` and `add`."""

import os

import psutil
import pytest

from support.project import Project, finish, is_gone
from support.s3 import s3_server
from support.tasks import wait_for

FOR_EVER = "sleep_for_ever"


def steer(project, ray, env=None):
    with project.started(*project.arguments(), ray=ray, env=env) as driver:
        stuck = psutil.Process(project.wait_for(driver, "step", 2)["pid"])
        # NFS would cache its absence.
        assert os.path.exists(project.dir) == os.path.isdir(f"{project.dir}/requests")
        assert "Queued: x=0.125" in project.here("add", project.dir, "x=0.125")
        assert "Trial 0 has ended" in project.here("stop", project.dir, 0)
        wait_for(lambda: is_gone(stuck))
        assert project.wait_for(driver, "start", 3)["trial"] == 2
        assert "has stopped" in project.here("stop", project.dir)
        assert "Continue it with" in finish(driver)
    status = project.status()
    assert (status["state"], status["best"]["params"]) == ("interrupted", {"x": 0.125})
    assert project.statuses() == ["pruned", "completed", "interrupted"]
    assert [line["trial"] for line in project.side("start")] == [0, 1, 2]


def stuck_project(tmp_path, **options):
    acts = {"0:2": FOR_EVER, "2:1": FOR_EVER}
    return Project(tmp_path, acts=acts, resources={"cpus": 2}, sweep={"trials": 5, **options})


@pytest.mark.ray
def test_a_running_sweep_is_steered(tmp_path):
    steer(stuck_project(tmp_path), ray=True)


@pytest.mark.slow
def test_so_is_one_in_a_bucket(tmp_path):
    with s3_server() as server:
        project = stuck_project(tmp_path, dir=server.url("steered"))
        project.dir = server.url("steered")
        steer(project, ray=False)


def test_requests_wait_for_a_driver_and_leave_the_journal_alone(tmp_path):
    project = stuck_project(tmp_path, trials=1)
    with project.started(*project.arguments(), ray=False) as driver:
        project.wait_for(driver, "step", 2)
    driver.wait()
    journal = (project.dir / "journal.jsonl").read_bytes()
    assert "A resume will end trial 0" in project.here("stop", project.dir, 0)
    assert "resume" in project.here("add", project.dir, "x=0.25")
    assert "No driver" in project.here("stop", project.dir)
    assert "Queued: x=0.25" in project.here("status", project.dir)
    assert journal == (project.dir / "journal.jsonl").read_bytes()
    for _ in range(2):
        project.command("resume", project.dir, ray=False)
        assert project.statuses() == ["pruned", "completed"]
    assert [line["x"] for line in project.side("start")][1:] == [0.25]


def test_an_added_point_is_completed_from_the_winner_and_checked(tmp_path, without_ray):
    space = {"x": "interval(0, 1)", "opt": ["adam", "sgd"]}
    options = {"trials": 2, "constraints": ["x < 0.99"]}
    project = Project(tmp_path, steps=1, opt="adam", space=space, sweep=options)
    project.run_here()
    for given, words in {
        "x=3": "To change the space first",
        "x=0.995": "It breaks x < 0.99",
        "otp=sgd": "Did you mean opt",
        "opt=adam,sgd": "not one value",
        "x": "x",
    }.items():
        assert words in project.here("add", project.dir, given, status=2)
    assert "has 0 to 1" in project.here("stop", project.dir, 2, status=2)
    assert "has ended already" in project.here("stop", project.dir, 1)
    winner = project.status()["best"]["params"]
    project.here("add", project.dir, "opt=sgd")
    project.here("resume", project.dir)
    assert [trial["params"] for trial in project.status()["trials"][2:]] == [
        winner | {"opt": "sgd"}
    ]
