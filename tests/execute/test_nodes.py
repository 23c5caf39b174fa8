"""Sweeps that each need a real Ray of their own: nodes of one GPU, and nodes that are lost."""

import pytest
import ray

from support.cluster import local_cluster
from support.project import Project, finish, read_until
from support.tasks import wait_for

pytestmark = pytest.mark.ray
DDP = ("mode=torch_trainer", "resources.workers=2")


def on(cluster):
    return f"cluster.address={cluster.address}"


@pytest.mark.parametrize("mode", [pytest.param("single", marks=pytest.mark.long), "torch_trainer"])
def test_two_one_gpu_nodes_run_two_trials_at_once(tmp_path, mode):
    project = Project(tmp_path, together=2)
    with local_cluster({"cpus": 0}, *[{"cpus": 1, "gpus": 1}] * 2) as cluster:
        project.run(on(cluster), f"mode={mode}", "sweep.trials=2")
    starts = project.side("start")
    assert sorted(line["node"] for line in starts) == sorted(cluster.node_ids[1:])
    assert {(line["world_size"], line["visible"]) for line in starts} == {(1, "0")}
    journalled = [t["attempts"][0]["workers"][0] for t in project.status()["trials"]]
    assert [w["node"] for w in journalled] == [
        project.side("start", trial=n)[0]["node"] for n in (0, 1)
    ]


@pytest.mark.cluster
@pytest.mark.long
def test_spread_owns_unequal_nodes_and_uses_the_interface(tmp_path):
    project = Project(tmp_path, acts={"0:1": "all_reduce", "0:2": "wait_for_gate"})
    with local_cluster({"cpus": 1, "gpus": 1}, {"cpus": 3, "gpus": 1}) as cluster:
        spread = (on(cluster), *DDP, "isolation=spread", "sweep.trials=1")
        assert "lo" in project.run(*spread, "cluster.interface=absent0", status=2)
        arguments = project.arguments(*spread, "cluster.interface=lo")
        with cluster.connected(), project.started(*arguments) as driver:
            project.wait_for(driver, "at gate", count=2)
            wait_for(lambda: "CPU" not in ray.available_resources())
            (tmp_path / "gate").touch()
            finish(driver)
    assert sorted(line["node"] for line in project.side("start")) == sorted(cluster.node_ids)
    assert [line["total"] for line in project.side("reduced")] == [2, 2]
    assert {line["interface"] for line in project.side("start")} == {"lo"}


@pytest.mark.cluster
@pytest.mark.parametrize("mode", ["single", "torch_trainer"])
@pytest.mark.long
def test_a_lost_node_costs_one_step_and_a_later_node_is_used(tmp_path, mode):
    project = Project(tmp_path, acts={"0:3": "pause_once"})
    with local_cluster({"cpus": 0}, {"cpus": 1, "gpus": 1}) as cluster:
        arguments = project.arguments(
            on(cluster), f"mode={mode}", "isolation=node", "sweep.trials=1"
        )
        with project.started(*arguments) as driver:
            project.wait_for(driver, "paused")
            cluster.kill_node(cluster.node_ids[1])
            read_until(driver, "Waiting for a node")
            cluster.add_node(cpus=1, gpus=1)
            finish(driver)
    assert [line["node"] for line in project.side("start")] == cluster.node_ids[1:]
    assert [line["step"] for line in project.side("step")] == [1, 2, 3, 3]
