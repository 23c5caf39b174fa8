"""Sweeps on several real hosts, which die or lose each other."""

import pytest

from support.hosts import can_make_hosts, hosts
from support.project import Project, finish
from support.tasks import wait_for

pytestmark = [pytest.mark.ray, pytest.mark.cluster]


@pytest.fixture
def lan(tmp_path):
    if not can_make_hosts():
        pytest.skip("needs root and iproute2")
    with hosts(tmp_path) as lan:
        lan.head = lan.add(cpus=0)
        lan.workers = {host.name: host for host in (lan.add(1, 1), lan.add(1, 1))}
        yield lan


def started(project, lan, *overrides):
    arguments = project.arguments(lan.setting, "sweep.trials=1", *overrides)
    return project.started(*arguments, env=lan.env, host=lan.head)


@pytest.mark.long
def test_a_trial_that_is_cut_off_ends_itself_before_it_starts_elsewhere(tmp_path, lan):
    project = Project(tmp_path, acts={"0:2": "beat_once"})
    with started(project, lan) as driver:
        first = project.wait_for(driver, "beat")
        lan.workers[first["host"]].cut()
        second = project.wait_for(driver, "start", count=2)
        assert first["pid"] not in lan.workers[first["host"]].processes()
        finish(driver)
    assert second["host"] != first["host"]
    assert project.side("beat")[-1]["time"] < second["time"]
    assert [line["step"] for line in project.side("step")] == [1, 2, 2, 3]


def test_a_trial_does_not_outlive_its_raylet_nor_a_sweep_its_head(tmp_path, lan):
    project = Project(tmp_path, acts={"0:2": "beat_once", "0:3": "pause_once"})
    with started(project, lan) as driver:
        first = project.wait_for(driver, "beat")
        lan.workers[first["host"]].kill("raylet")
        second = project.wait_for(driver, "paused")
        assert first["pid"] not in lan.workers[first["host"]].processes()
        lan.head.kill("gcs_server")
        output = finish(driver, 1)
        wait_for(lambda: second["pid"] not in lan.workers[second["host"]].processes())
    assert "The head of the Ray cluster" in output
    assert f"resume {project.dir}" in output
    assert "Traceback" not in output
    assert [r["step"] for r in project.status()["trials"][0]["reports"]] == [1, 2]


@pytest.mark.long
def test_ddp_forms_across_hosts_whose_own_names_are_loopback(tmp_path, lan):
    project = Project(tmp_path, acts={"0:1": "all_reduce"})
    spread = ("mode=torch_trainer", "resources.workers=2", "isolation=spread")
    with started(project, lan, *spread) as driver:
        finish(driver)
    assert {(line["host"], line["total"]) for line in project.side("reduced")} == {
        (name, 2) for name in lan.workers
    }
