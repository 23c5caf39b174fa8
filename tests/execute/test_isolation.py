"""The policies on one real Ray of two nodes, judged from what the workers record."""

from itertools import combinations

import psutil
import pytest
import ray
from ray._private import state
from ray.util.placement_group import PlacementGroup

from support.cluster import local_cluster
from support.project import Project, finish, is_gone, read_until
from support.tasks import wait_for

pytestmark = pytest.mark.ray
DDP = ("mode=torch_trainer", "resources.workers=2")


def on(cluster):
    return f"cluster.address={cluster.address}"


def groups(in_state):
    return [g for g in ray.util.placement_group_table().values() if g["state"] == in_state]


def occupy(node):
    group = ray.util.placement_group([{"GPU": 1}], bundle_label_selector=[{"ray.io/node-id": node}])
    assert group.wait(60)
    return group


@pytest.fixture(scope="module")
def two_nodes():
    fast = {"cpus": 3, "gpus": 2, "labels": {"disk": "ssd"}}
    with local_cluster({"cpus": 2, "gpus": 2}, fast) as cluster, cluster.connected():
        yield cluster


@pytest.fixture
def cluster(two_nodes):
    yield two_nodes
    for name in ray.util.placement_group_table():
        ray.util.remove_placement_group(PlacementGroup(ray.PlacementGroupID.from_hex(name)))
    wait_for(lambda: groups("CREATED") == [])


def test_two_workers_wait_for_one_node_and_give_everything_back_when_pruned(cluster, tmp_path):
    points = [{"x": x} for x in (0.1, 0.5, 0.6)]
    sweep = {"trials": 3, "first_points": points, "concurrency": 1}
    project = Project(
        tmp_path, pruner={"name": "asha", "grace": 1}, sweep=sweep, acts={"0:1": "all_reduce"}
    )
    busy = [occupy(node) for node in cluster.node_ids]
    with project.started(*project.arguments(on(cluster), *DDP)) as driver:
        read_until(driver, "Waiting for other work")
        assert project.side("start") == []
        ray.util.remove_placement_group(busy[1])
        output = finish(driver)
    assert [line["node"] for line in project.side("start")] == [cluster.node_ids[1]] * 6
    assert [line["total"] for line in project.side("reduced")] == [2, 2]
    assert "hello from rank 0" in output
    assert "hello from rank 1" not in output
    assert "hello from rank 1" in (project.dir / "trials/0000/rank-1.log").read_text()

    assert project.statuses() == ["completed", "pruned", "pruned"]
    assert [line["step"] for line in project.side("step") if line["trial"]] == [1] * 4
    ray.util.remove_placement_group(busy[0])
    wait_for(lambda: all(actor["State"] == "DEAD" for actor in state.actors().values()))
    assert groups("CREATED") == groups("PENDING") == []
    pids = [line["pid"] for line in project.side("start")]
    assert all(not psutil.pid_exists(pid) or is_gone(psutil.Process(pid)) for pid in pids)


@pytest.mark.long
def test_node_isolation_holds_between_two_sweeps(cluster, tmp_path):
    second = Project(tmp_path / "b", sweep={"trials": 4})
    first = Project(
        tmp_path / "a", sweep={"trials": 4}, acts={f"{n}:1": "wait_for_gate" for n in (0, 1)}
    )
    policy = (on(cluster), "isolation=node", "resources.gpus=1", "resources.cpus=1")
    with first.started(*first.arguments(*policy)) as one:
        first.wait_for(one, "at gate", count=2)
        with second.started(*second.arguments(*policy)) as other:
            wait_for(lambda: len(groups("PENDING")) == 2 or other.poll() is not None)
            assert second.side("start") == []
            (first.root / "gate").touch()
            finish(one)
            finish(other)
    spans = first.spans() + second.spans()
    assert (len(spans), {node for node, _, _ in spans}) == (8, set(cluster.node_ids))
    for (node, start, end), (other_node, other_start, other_end) in combinations(spans, 2):
        assert node != other_node or end < other_start or other_end < start


def test_what_cannot_fit_is_refused_with_the_table_and_the_fix(cluster, tmp_path):
    project = Project(tmp_path)
    for request, fix in (
        (["resources.cpus=4"], "resources.cpus=auto"),
        (["mode=torch_trainer", "resources.workers=3", "resources.gpus=1"], "resources.workers="),
        ([*DDP, "resources.gpus=0.4"], "resources.gpus=1"),
    ):
        output = project.run(on(cluster), *request, status=2)
        assert all(part in output for part in ("CPUs  GPUs", "node-0", "node-1", fix)), output
    assert not project.dir.exists()


def test_a_slot_is_given_back_while_the_last_trial_runs_and_labels_narrow(cluster, tmp_path):
    project = Project(tmp_path, together=2, acts={"0:1": "wait_for_gate"}, sweep={"trials": 2})
    shared = ("isolation=shared", "resources.gpus=0.5", "+resources.labels.disk=ssd")
    with project.started(*project.arguments(on(cluster), *shared, "resources.memory=100MB")) as d:
        project.wait_for(d, "end")
        wait_for(lambda: len(groups("CREATED")) == 1)
        (bundle,) = groups("CREATED")[0]["bundles"].values()
        (tmp_path / "gate").touch()
        finish(d)
    assert (bundle["GPU"], bundle["memory"] >= 10**8) == (0.5, True)
    assert {(s["node"], s["visible"]) for s in project.side("start")} == {
        (cluster.node_ids[1], "0")
    }


@pytest.mark.cluster
def test_the_wait_for_busy_gpus_has_a_limit(cluster, tmp_path):
    for node in cluster.node_ids:
        occupy(node)
    output = Project(tmp_path).run(on(cluster), *DDP, "cluster.wait=1", status=2)
    assert "cluster.wait=" in output
