import re

import pytest

from sweep.config.settings import Resources, Settings, SweepSettings
from sweep.errors import UsageError
from sweep.placement.describe import describe_plan
from sweep.placement.model import Node, Shape, Slot
from sweep.placement.planner import check_policy, plan

GIB = 2**30
A100 = {"ray.io/accelerator-type": "A100"}


def cluster(*sizes):
    return [Node(f"id{i}", f"n{i}", *size) for i, size in enumerate(sizes)]


def ask(isolation="gpu", mode="torch_trainer", concurrency="auto", trials=1000, **resources):
    sweep = SweepSettings(concurrency=concurrency, trials=trials)
    return Settings(mode=mode, isolation=isolation, resources=Resources(**resources), sweep=sweep)


@pytest.mark.parametrize(
    ("sizes", "settings", "shape", "concurrency"),
    [
        ([(8, 0)], ask(), Shape(1, 1, 0), 8),
        ([(8, 0)], ask(trials=3), Shape(1, 1, 0), 3),
        ([(8, 0)], ask(concurrency=3), Shape(1, 2, 0), 3),
        ([(8, 0)], ask(concurrency=99), Shape(1, 1, 0), 8),
        ([(8, 0)], ask(workers="auto"), Shape(2, 1, 0), 4),
        ([(1, 0)], ask(workers="auto"), Shape(2, 0.5, 0), 1),
        ([(4, 0), (32, 4)], ask(), Shape(1, 8, 1), 4),
        ([(32, 2), (2, 4)], ask(), Shape(1, 0.5, 1), 6),
        ([(32, 4), (16, 2)], ask(workers="auto"), Shape(4, 8, 1), 1),
        ([(32, 4)], ask(workers="auto", gpus=2), Shape(2, 16, 2), 1),
        ([(32, 4)], ask(workers="auto", mode="single"), Shape(1, 8, 1), 4),
        ([(32, 4, 10 * GIB)], ask(memory=4 * GIB), Shape(1, 8, 1, 4 * GIB), 2),
        ([(8, 2), (8, 2)], ask("node"), Shape(1, 8, 1), 2),
        ([(8, 2)], ask("shared"), Shape(1, 2, 0.5), 4),
        ([(12, 2)], ask("shared", concurrency=6), Shape(1, 2, 0.3333), 6),
        ([(8, 2)], ask("shared", gpus=0.4), Shape(1, 2, 0.4), 4),
        ([(2, 0), (8, 2), (8, 2)], ask("spread", workers="auto"), Shape(4, 4, 1), 1),
        ([(8, 4), (8, 4), (8, 1)], ask("spread", workers="auto"), Shape(8, 2, 1), 1),
        ([(4, 0)] * 4, ask("spread", workers="auto"), Shape(2, 4, 0), 2),
    ],
)
def test_auto_sizes_from_the_cluster(sizes, settings, shape, concurrency):
    made = plan(cluster(*sizes), settings)
    assert (made.shape, made.concurrency) == (shape, concurrency)


def test_an_accelerator_narrows_the_nodes_and_sizes_from_them_alone():
    made = plan(cluster((2, 2), (16, 1, 0, A100)), ask(accelerator="A100"))
    assert (made.slots, made.shape.cpus) == ([Slot(("id1",))], 16)


def test_nodes_that_an_autoscaler_could_add_are_planned_for_but_kept_apart():
    made = plan(cluster((2, 0), (8, 1, 0, {}, False)), ask())
    assert (made.slots, made.future_slots, made.shape.gpus) == ([], [Slot(("id1",))], 1)
    assert "yet to add the nodes for 1 trial" in describe_plan(made, False)


def test_a_node_that_joins_adds_slots_of_the_same_shape():
    shape = plan(cluster((8, 1)), ask()).shape
    later = plan(cluster((8, 1), (8, 4)), ask(), shape)
    assert (later.shape, later.slots) == (shape, [Slot(("id0",)), Slot(("id1",))])


def test_a_refusal_says_what_was_asked_what_is_there_and_what_to_type():
    assert plan(cluster((32, 1), (32, 1)), ask(workers=2)).message.splitlines() == [
        "A trial needs 2 GPUs on one node (resources.workers=2, isolation=gpu),"
        " but the largest node has 1.",
        "  node      CPUs  GPUs",
        "  n0          32     1",
        "  n1          32     1",
        "Run 2 trials at once, each with 1 GPU and 32 CPUs:                 resources.workers=1",
        "Run one trial across 2 nodes with 2 workers of 1 GPU and 32 CPUs:  isolation=spread",
    ]


@pytest.mark.parametrize(
    ("sizes", "settings", "cause", "fix"),
    [
        ([(1, 0)] * 2, ask(cpus=2), "needs 2 CPUs .* has 1", "resources.cpus=auto"),
        ([(2, 0)], ask(gpus=1), "needs 1 GPU .* no node has any", "resources.gpus=0"),
        ([(4, 2)], ask(workers=2, gpus=0.4), "cannot share a GPU", "resources.gpus=1"),
        ([(4, 2)], ask(gpus=0.5), "GPUs of its own", "isolation=shared"),
        ([(4, 2)], ask(gpus=1.5), "whole GPUs", "resources.gpus=1"),
        ([(4, 2)], ask(workers=2, mode="single"), "one process", "mode=torch_trainer"),
        ([(4, 2)], ask("spread", workers=2), "only one node", "isolation=node"),
        ([(4, 2)] * 2, ask("spread", workers=3), "no even split", "resources.workers=4"),
        ([(4, 2)], ask(accelerator="A100"), "A100, but there is none", "accelerator=null"),
        ([(4, 2, GIB)], ask(memory=2 * GIB), "2 GiB of memory .* has 1 GiB", "memory=null"),
        ([(8, 0), (1, 1)], ask(cpus=4), "no node has all of that", "resources.cpus=auto"),
    ],
)
def test_refusals_have_the_cause_the_table_and_the_fix(sizes, settings, cause, fix):
    first, header, *rest = plan(cluster(*sizes), settings).message.splitlines()
    assert re.search(cause, first)
    assert header.split()[:3] == ["node", "CPUs", "GPUs"]
    assert any(line.endswith(fix) for line in rest)


@pytest.mark.parametrize(
    ("settings", "fix"),
    [
        (ask("spread", "single"), "mode=torch_trainer resources.workers=auto"),
        (ask("gpu", "single", workers=2), "mode=torch_trainer"),
        (ask("shared", workers=2), "resources.workers=1"),
        (ask("shared", gpus=0), "resources.gpus=0.5"),
    ],
)
def test_senseless_pairs_are_refused_without_a_cluster(settings, fix):
    with pytest.raises(UsageError, match=fix):
        check_policy(settings)


def test_a_plan_shows_what_stays_idle_and_owns_up_to_logical_gpus():
    text = describe_plan(plan(cluster((12, 3), (4, 0)), ask(workers=2)), logical_gpus=True)
    rows = [line.split() for line in text.splitlines()]
    assert ["n0", "12", "3", "1", "4", "1"] in rows
    assert ["n1", "4", "0", "0", "4", "0"] in rows
    assert "Idle: 1 GPU and 8 CPUs." in text
    assert "reserve 0 CPUs" in text
    assert "training is on the CPU" in text


def test_a_thousand_nodes_are_told_in_a_few_lines():
    alike = cluster(*[(64, 8)] * 1000)
    assert "n0 and 999 alike" in describe_plan(plan(alike, ask(trials=8000)), False)
    unlike = cluster(*[(cpus, 8) for cpus in range(8, 1008)])
    message = plan(unlike, ask(workers=16)).message
    assert "and 992 more nodes" in message
    assert len(message.splitlines()) < 15
