"""What Ray is asked for. Building the request needs no cluster."""

from dataclasses import replace

import pytest

from sweep.engine.dispatch import SlotRequest
from sweep.execute.placement_group import placement_group, worker_bundle
from sweep.placement.model import Node, Shape

WORKER = {"CPU": 1, "GPU": 1}
SSD = {"disk": "ssd"}


def asked(workers=1, **changes):
    """The strategy, and each bundle with the labels that its node must have."""
    request = SlotRequest("torch_trainer", Shape(workers, 1, 1), {}, (), (), ())
    group = placement_group(replace(request, **changes))
    selectors = group._kwargs["bundle_label_selector"] or [{}] * len(group.bundles)
    return group.strategy, list(zip(group.bundles, selectors, strict=True))


def on(node):
    return {"ray.io/node-id": node}


@pytest.mark.parametrize(("mode", "empty"), [("single", False), ("torch_trainer", True)])
def test_the_supervisor_holds_the_resources_only_in_single_mode(mode, empty):
    group = placement_group(SlotRequest(mode, Shape(1, 1, 1), {}, (), (), ()))
    assert (group.head_bundle_is_empty, group.bundles) == (empty, [WORKER])


@pytest.mark.parametrize("labels", [{}, SSD])
def test_workers_stay_together_on_any_node_that_has_the_labels(labels):
    assert asked(2, labels=labels) == ("STRICT_PACK", [(WORKER, labels)] * 2)


@pytest.mark.parametrize(("cpus", "rest"), [(2, []), (5, [({"CPU": 3}, on("a"))])])
def test_a_whole_node_has_its_other_cpus_reserved(cpus, rest):
    bundles = [(WORKER, on("a"))] * 2 + rest
    assert asked(2, nodes=(Node("a", "a", cpus, 2),)) == ("STRICT_PACK", bundles)


def test_spread_workers_come_before_the_rest_of_their_unequal_nodes():
    workers = [(WORKER, on(node)) for node in "aabb"]
    rest = [({"CPU": 1}, on("a")), ({"CPU": 6}, on("b"))]
    assert asked(4, nodes=(Node("a", "a", 3, 2), Node("b", "b", 8, 2))) == ("PACK", workers + rest)


def test_a_node_to_come_is_asked_for_as_none_of_the_live_ones():
    coming = Node("next", "next", 4, 1, live=False)
    elsewhere = SSD | on("!in(a,b)")
    _, bundles = asked(nodes=(coming,), excluded=("a", "b"), labels=SSD)
    assert bundles == [(WORKER, elsewhere), ({"CPU": 3}, elsewhere)]
    assert asked(nodes=(coming,))[1] == [(WORKER, {}), ({"CPU": 3}, {})]


def test_fractions_are_rounded_down_so_that_they_add_up_and_zeros_are_left_out():
    assert worker_bundle(Shape(1, 2 / 3, 0, 10**8)) == {"CPU": 0.6666, "memory": 10**8}
    assert worker_bundle(Shape(1, 0.57, 0.29)) == {"CPU": 0.57, "GPU": 0.29}
