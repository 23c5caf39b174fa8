from sweep.placement.model import Node
from sweep.runtime.autoscaler import future_nodes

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
    assert nodes[1].labels["ray.io/accelerator-type"] == "T4"
    assert len({node.id for node in nodes}) == 3


def test_running_workers_are_taken_off():
    gpu, cpu = Node("a", "a", 4, 1), Node("b", "b", 7, 0, labels={"ray.io/node-group": "cpu"})
    assert [node.gpus for node in future_nodes(CONFIG, [gpu])] == [0, 0]
    assert future_nodes(CONFIG, [gpu, cpu, cpu]) == []


def test_an_unreadable_file_promises_no_node():
    assert future_nodes({}, []) == []
