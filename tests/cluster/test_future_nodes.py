import json
from types import SimpleNamespace

import psutil
import pytest

from sweep.cluster.autoscaler import future_nodes, guessed_nodes, running_config
from sweep.config.settings import Resources, Settings, SweepSettings
from sweep.placement.model import ACCELERATOR_LABEL, Node, Plan
from sweep.placement.planner import plan

CONFIG = {
    "max_workers": 3,
    "head_node_type": "head",
    "available_node_types": {
        "head": {"resources": {"CPU": 4}},
        "cpu": {"resources": {"CPU": 8}},
        "gpu": {"resources": {"CPU": 4, "GPU": 1, "accelerator_type:T4": 1}, "max_workers": 1},
    },
}


def test_every_type_shows_within_the_limits():
    nodes = future_nodes(CONFIG, [])
    assert [(n.cpus, n.gpus, n.live) for n in nodes] == [
        (8, 0, False),
        (4, 1, False),
        (8, 0, False),
    ]
    assert len({node.id for node in nodes}) == 3


def test_running_workers_are_taken_off():
    gpu, cpu = Node("a", "a", 4, 1), Node("b", "b", 7, 0, labels={"ray.io/node-group": "cpu"})
    assert [node.gpus for node in future_nodes(CONFIG, [gpu])] == [0, 0]
    assert future_nodes(CONFIG, [gpu, cpu, cpu]) == []


@pytest.mark.parametrize(
    ("version", "labels", "promised"),
    [("v2", {}, False), ("v2", {ACCELERATOR_LABEL: "T4"}, True), ("_private", {}, True)],
)
def test_an_accelerator_is_promised_only_if_the_autoscaler_would_start_it(
    tmp_path, monkeypatch, version, labels, promised
):
    gpu = CONFIG["available_node_types"]["gpu"] | {"labels": labels}
    (tmp_path / "file").write_text(json.dumps(CONFIG | {"available_node_types": {"gpu": gpu}}))
    words = [
        f"ray/autoscaler/{version}/monitor.py",
        "--gcs-address=h:1",
        "--autoscaling-config=file",
    ]
    monitor = SimpleNamespace(info={"cmdline": words}, cwd=lambda: tmp_path)
    monkeypatch.setattr(psutil, "process_iter", lambda _: [monitor])
    nodes = future_nodes(running_config("1"), [])
    settings = Settings(resources=Resources(gpus=1, accelerator="T4"))
    assert isinstance(plan(nodes, settings), Plan) == promised


def guess(live, isolation="gpu", **resources):
    settings = Settings(
        mode="torch_trainer",
        isolation=isolation,
        resources=Resources(**resources),
        sweep=SweepSettings(concurrency=3),
    )
    nodes = guessed_nodes(live, settings)
    assert len({node.id for node in nodes if not node.live}) == len(nodes)
    return [(node.cpus, node.gpus) for node in nodes]


def test_without_the_file_nodes_are_guessed_from_those_that_fit():
    cpu, gpu = Node("a", "a", 8, 0), Node("b", "b", 16, 2)
    assert guess([cpu, gpu], gpus=1) == [(16, 2)] * 2
    assert guess([gpu] * 4, gpus=1) == []
    assert guess([cpu], workers=2, cpus=3, gpus=1) == [(6, 2)] * 3
    assert guess([], "spread", workers=2, gpus=1) == [(1, 1)] * 6


def test_whether_unseen_nodes_have_gpus_is_never_guessed():
    assert guess([]) == []
