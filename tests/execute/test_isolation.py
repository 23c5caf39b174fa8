"""The policies on a real Ray of several nodes, judged from what the workers record."""

from itertools import combinations

import psutil
import pytest
import ray
from ray._private import state

from support.cluster import local_cluster
from support.project import Project, finish, is_gone, read_until
from support.tasks import wait_for

pytestmark = pytest.mark.ray
TWO_GPUS = {"cpus": 2, "gpus": 2}
DDP = ("mode=torch_trainer", "resources.workers=2")


def on(cluster):
    return f"cluster.address={cluster.address}"


def groups(in_state):
    return [g for g in ray.util.placement_group_table().values() if g["state"] == in_state]


def occupy(node):
    group = ray.util.placement_group([{"GPU": 1}], bundle_label_selector=[{"ray.io/node-id": node}])
    assert group.wait(60)
    return group


@pytest.mark.parametrize("mode", ["single", "torch_trainer"])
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


def test_two_workers_wait_for_one_node_rather_than_spread(tmp_path):
    project = Project(tmp_path, acts={"0:1": "all_reduce"})
    with local_cluster(TWO_GPUS, TWO_GPUS) as cluster, cluster.connected():
        busy = [occupy(node) for node in cluster.node_ids]
        with project.started(*project.arguments(on(cluster), *DDP, "sweep.trials=1")) as driver:
            read_until(driver, "Waiting for other work")
            assert project.side("start") == []
            ray.util.remove_placement_group(busy[1])
            output = finish(driver)
    assert [line["node"] for line in project.side("start")] == [cluster.node_ids[1]] * 2
    assert [line["total"] for line in project.side("reduced")] == [2, 2]
    assert "hello from rank 0" in output
    assert "hello from rank 1" not in output
    assert "hello from rank 1" in (project.dir / "trials/0000/rank-1.log").read_text()


def test_node_isolation_holds_between_two_sweeps(tmp_path):
    second = Project(tmp_path / "b", sweep={"trials": 4})
    first = Project(
        tmp_path / "a", sweep={"trials": 4}, acts={f"{n}:1": "wait_for_gate" for n in (0, 1)}
    )
    with local_cluster(TWO_GPUS, {"cpus": 3, "gpus": 2}) as cluster:
        policy = (on(cluster), "isolation=node", "resources.gpus=1", "resources.cpus=1")
        with first.started(*first.arguments(*policy)) as one:
            first.wait_for(one, "at gate", count=2)
            with second.started(*second.arguments(*policy)) as other:
                read_until(other, "Waiting for other work")
                (first.root / "gate").touch()
                finish(one)
                finish(other)
    spans = first.spans() + second.spans()
    assert (len(spans), {node for node, _, _ in spans}) == (8, set(cluster.node_ids))
    for (node, start, end), (other_node, other_start, other_end) in combinations(spans, 2):
        assert node != other_node or end < other_start or other_end < start


def test_pruned_torch_trainers_give_everything_back(tmp_path):
    points = [{"x": x} for x in (0.1, 0.5, 0.6, 0.7, 0.8, 0.9)]
    project = Project(tmp_path, pruner="asha", sweep={"trials": 6, "first_points": points})
    with local_cluster(TWO_GPUS) as cluster, cluster.connected():
        project.run(on(cluster), *DDP)
        wait_for(lambda: all(actor["State"] == "DEAD" for actor in state.actors().values()))
        assert groups("CREATED") == groups("PENDING") == []
        pids = [line["pid"] for line in project.side("start")]
        assert all(not psutil.pid_exists(pid) or is_gone(psutil.Process(pid)) for pid in pids)
    assert project.statuses() == ["completed"] + ["pruned"] * 5
    assert [line["step"] for line in project.side("step") if line["trial"]] == [1] * 10


def test_what_cannot_fit_is_refused_with_the_table_and_the_fix(tmp_path):
    project = Project(tmp_path)
    with local_cluster({"cpus": 1}, {"cpus": 1}) as cluster:
        for request, fix in (
            ("resources.cpus=2", "resources.cpus=auto"),
            ("resources.gpus=1", "resources.gpus="),
        ):
            output = project.run(on(cluster), request, status=2)
            assert all(part in output for part in ("node-0", "node-1", fix)), output
    output = project.run("cluster.gpus=2", *DDP, "resources.gpus=0.4", status=2)
    assert all(part in output for part in ("CPUs  GPUs", "resources.gpus=1")), output
    assert not project.dir.exists()


def test_a_slot_is_given_back_while_the_last_trial_runs_and_labels_narrow(tmp_path):
    project = Project(tmp_path, together=2, acts={"0:1": "wait_for_gate"})
    fast = {"cpus": 2, "gpus": 1, "labels": {"disk": "ssd"}}
    with local_cluster(TWO_GPUS, fast) as cluster, cluster.connected():
        shared = ("isolation=shared", "resources.gpus=0.5", "+resources.labels.disk=ssd")
        memory = "resources.memory=100MB"
        with project.started(
            *project.arguments(on(cluster), *shared, memory, "sweep.trials=2")
        ) as d:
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


@pytest.mark.cluster
def test_the_wait_for_busy_gpus_has_a_limit(tmp_path):
    project = Project(tmp_path)
    with local_cluster({"cpus": 1, "gpus": 1}) as cluster, cluster.connected():
        occupy(cluster.node_ids[0])
        assert "cluster.wait=" in project.run(on(cluster), "cluster.wait=1", status=2)
