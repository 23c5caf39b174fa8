import pytest

from sweep.config.settings import Resources, Settings
from sweep.placement.model import Node, Shape
from sweep.placement.planner import plan
from sweep.placement.verify import violation
from sweep.record.events import Worker

NODES = [Node(name, f"host-{name}", 8, 4) for name in "ab"]


def placed(text):
    """`a0 b12` is rank 0 on GPU 0 of node a, and rank 1 on GPUs 1 and 2 of node b."""
    return [Worker(rank, word[0], list(word[1:])) for rank, word in enumerate(text.split())]


@pytest.mark.parametrize(
    ("isolation", "size", "gpus", "workers", "others", "complaint"),
    [
        ("gpu", 2, 1, "a0 a1", "a2 b0", None),
        ("gpu", 1, 0, "a", "a a", None),
        ("gpu", 2, 1, "a0 b0", "", "1 on host-a and 1 on host-b"),
        ("gpu", 2, 1, "a0 a0", "", "GPU 0 of host-a has 2"),
        ("gpu", 1, 2, "a01", "a12", "GPU 1 of host-a has 2"),
        ("gpu", 2, 1, "a0", "", "should have 2 workers"),
        ("gpu", 1, 1, "a01", "", "should have 1 GPU, but has 2"),
        ("gpu", 1, 1, "c0", "", "not in the plan"),
        ("node", 1, 1, "a0", "b0", None),
        ("node", 1, 1, "a0", "a1", "another runs on host-a"),
        ("shared", 1, 0.4, "a0", "a0 b0", None),
        ("shared", 1, 0.4, "a0", "a0 a0", "3 workers, which were given 1.2 GPUs"),
        ("spread", 4, 1, "a0 a1 b0 b1", "", None),
        ("spread", 4, 1, "a0 a1 a2 b0", "", "evenly"),
        ("spread", 2, 1, "a0 a1", "", "evenly"),
        ("spread", 2, 1, "a0 b0", "b3", "another runs on host-b"),
    ],
)
def test_workers_are_held_to_the_policy(isolation, size, gpus, workers, others, complaint):
    resources = Resources(workers=size, gpus=gpus)
    made = plan(NODES, Settings(mode="torch_trainer", isolation=isolation, resources=resources))
    found = violation(made, made.shape, placed(workers), [(made.shape, w) for w in placed(others)])
    assert found is None if complaint is None else complaint in found


@pytest.mark.parametrize(("share", "fits"), [(0.25, True), (0.5, False), (1, False)])
def test_unequal_shares_of_a_gpu_add_up_to_one_at_most(share, fits):
    made, [worker] = plan(NODES, Settings(isolation="shared")), placed("a0")
    others = [(Shape(1, 1, 0.5), worker), (Shape(1, 1, 0.25), worker)]
    assert (violation(made, Shape(1, 1, share), [worker], others) is None) == fits
