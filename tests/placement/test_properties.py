"""Random clusters and requests, judged by an oracle that shares no code with the planner."""

import random
import shlex
from collections import Counter
from dataclasses import replace
from fractions import Fraction
from itertools import combinations

import pytest

from sweep.config.settings import Resources, Settings, SweepSettings
from sweep.placement.backfill import LOOKAHEAD, Waiting, first_seat
from sweep.placement.describe import describe_plan
from sweep.placement.model import Node, Plan, Shape
from sweep.placement.planner import plan
from sweep.placement.room import Room, Seat


def random_case(rng):
    pick = rng.choice
    nodes = [
        Node(
            f"id{i}",
            f"n{i}",
            cpus=pick([0, 1, 2, 3, 8, 12]),
            gpus=pick([0, 0, 1, 2, 3, 4]),
            memory=pick([4, 9, 64]) * 2**30,
            labels={"zone": pick("ab"), "ray.io/accelerator-type": pick(["T4", "T4", "L4"])},
            live=rng.random() < 0.85,
        )
        for i in range(rng.randint(1, 5))
    ]
    isolation = pick(["node", "gpu", "shared", "spread"])
    sharing = (isolation == "shared") != (rng.random() < 0.1)
    resources = Resources(
        workers=pick(["auto", 1] if sharing and rng.random() < 0.9 else ["auto", 1, 2, 3, 4, 6]),
        cpus=pick(["auto", "auto", 0.1, 1, 2, 4]),
        gpus=pick(["auto", 0.1, 0.3, 0.4, 0.5] if sharing else ["auto", "auto", 0, 1, 2]),
        memory=pick([None, None, 2**31, 2**33]),
        accelerator=pick([None] * 6 + ["T4"]),
        labels=pick([{}] * 6 + [{"zone": "a"}]),
    )
    return nodes, Settings(
        mode=pick(["single", *["torch_trainer"] * 4]),
        isolation=isolation,
        resources=resources,
        sweep=SweepSettings(concurrency=pick(["auto", "auto", 1, 5]), trials=pick([3, 1000])),
    )


def matches(node, asked):
    return asked.accelerator in (None, node.labels["ray.io/accelerator-type"]) and all(
        node.labels[key] == value for key, value in asked.labels.items()
    )


def holds(node, shape, workers):
    """Seats the workers one by one, in exact arithmetic."""
    devices, share = [Fraction(1)] * node.gpus, Fraction(str(shape.gpus))
    for _ in range(workers):
        for part in [share] if 0 < share < 1 else [1] * int(share):
            free = [index for index, left in enumerate(devices) if left >= part]
            if not free:
                return False
            devices[free[0]] -= part
    cpus = Fraction(str(shape.cpus))
    return workers * cpus <= node.cpus and workers * shape.memory <= node.memory


def sensible(shape, settings):
    if settings.mode == "single" and shape.workers > 1:
        return False
    if settings.isolation == "shared":
        return shape.workers == 1 and shape.gpus <= 1 and settings.resources.gpus != 0
    return shape.gpus % 1 == 0 and (shape.workers > 1 or settings.isolation != "spread")


def one_more_fits(nodes, shape, isolation, seated):
    if isolation in ("gpu", "shared"):
        return any(holds(node, shape, seated[node.id] + shape.workers) for node in nodes)
    spans = [1] if isolation == "node" else range(2, len(nodes) + 1)
    return any(
        all(not seated[node.id] and holds(node, shape, shape.workers // span) for node in group)
        for span in spans
        if shape.workers % span == 0
        for group in combinations(nodes, span)
    )


def least_shape(nodes, settings):
    """The smallest request that the documented meanings of `auto` allow."""
    asked = settings.resources
    gpus = (
        int(any(node.gpus and node.cpus for node in nodes)) if asked.gpus == "auto" else asked.gpus
    )
    return Shape(
        (2 if settings.isolation == "spread" else 1) if asked.workers == "auto" else asked.workers,
        (0.01 if gpus else 0.5) if asked.cpus == "auto" else asked.cpus,
        gpus,
        asked.memory or 0,
    )


def check_plan(made, nodes, settings):
    shape, isolation, asked = made.shape, settings.isolation, settings.resources
    by_id, seated = {node.id: node for node in nodes}, Counter()
    assert sensible(shape, settings) and shape.cpus > 0
    for key in ("workers", "cpus", "gpus"):
        assert getattr(asked, key) in ("auto", getattr(shape, key))
    assert shape.memory == (asked.memory or 0)
    for slots, live in [(made.slots, True), (made.future_slots, False)]:
        for slot in slots:
            assert all(by_id[node].live for node in slot.nodes) == live
            assert (len(slot.nodes) > 1) == (isolation == "spread")
            assert shape.workers % len(slot.nodes) == 0
            for node in slot.nodes:
                assert not seated[node] or isolation in ("gpu", "shared")
                seated[node] += shape.workers // len(slot.nodes)
        pool = [node for node in nodes if node.live or not live]
        assert not one_more_fits(pool, shape, isolation, seated)
    assert all(holds(by_id[node], shape, workers) for node, workers in seated.items())
    limits = [
        len(made.slots + made.future_slots),
        settings.sweep.trials,
        settings.sweep.concurrency,
    ]
    assert 1 <= made.concurrency == min(limit for limit in limits if limit != "auto")
    if shape.gpus and asked.cpus == "auto" and isolation != "spread":
        assert not one_more_fits(nodes, replace(shape, cpus=0.01), isolation, seated)
    assert describe_plan(made, False).startswith(f"{made.concurrency} trial")


def with_fix(nodes, settings, line):
    asked = settings.resources
    for override in shlex.split(line.partition(":  ")[2]):
        key, _, text = override.partition("=")
        value = int(text) if text.isdigit() else {"null": None, "0.5": 0.5}.get(text, text)
        if key == "cluster.gpus":
            nodes = [replace(nodes[0], gpus=value)]
        elif key == "~resources.labels":
            asked = replace(asked, labels={})
        elif key.startswith("resources."):
            asked = replace(asked, **{key.removeprefix("resources."): value})
        else:
            settings = replace(settings, **{key: value})
    return nodes, replace(settings, resources=asked)


@pytest.mark.parametrize("seed", range(3))
def test_slots_keep_their_policy_nothing_that_fits_is_refused_and_fixes_fit(seed):
    rng, outcomes = random.Random(seed), Counter()
    for _ in range(1000):
        nodes, settings = random_case(rng)
        usable = [node for node in nodes if matches(node, settings.resources)]
        least = least_shape(usable, settings)
        fits = sensible(least, settings) and one_more_fits(
            usable, least, settings.isolation, Counter()
        )
        made = plan(nodes, settings)
        assert isinstance(made, Plan) == fits, (nodes, settings, made)
        outcomes[settings.isolation, fits] += 1
        if fits:
            check_plan(made, usable, settings)
        elif any(node.cpus for node in nodes):
            fixes = [line for line in made.message.splitlines()[1:] if not line.startswith(" ")]
            assert fixes, (settings, made.message)
            for line in fixes:
                assert isinstance(plan(*with_fix(nodes, settings, line)), Plan), made.message
    assert len(outcomes) == 8 and min(outcomes.values()) > 20


def random_sizes(rng, isolation):
    pick = rng.choice
    if isolation == "shared":
        return Shape(1, pick([0.5, 1]), pick([0.25, 0.4, 0.5, 1]), pick([0, 2**32]))
    workers = pick([2, 4] if isolation == "spread" else [1, 1, 2])
    return Shape(workers, pick([1, 2]), pick([0, 1, 1, 2]), pick([0, 2**32]))


def check_seats(nodes, seats, isolation):
    for node in nodes:
        here = [seat for seat in seats if node.id in seat.slot.nodes]
        assert len(here) <= 1 or isolation in ("gpu", "shared")
        each = [(seat.shape, seat.shape.workers // len(seat.slot.nodes)) for seat in here]
        for name in ("cpus", "gpus", "memory"):
            assert sum(getattr(shape, name) * n for shape, n in each) <= getattr(node, name) + 1e-9


def with_gpus(node, seat, seats):
    """Give a share its GPU as Ray does: the fullest that has the room."""
    left = {(node.id, str(gpu)): Fraction(1) for gpu in range(node.gpus)}
    for other in seats:
        if other.gpus[0] in left:
            left[other.gpus[0]] -= Fraction(str(other.shape.gpus))
    able = [gpu for gpu in left if left[gpu] >= Fraction(str(seat.shape.gpus))]
    return seat._replace(gpus=(min(able, key=left.get),))


@pytest.mark.parametrize("isolation", ["gpu", "node", "shared", "spread"])
def test_mixed_sizes_keep_their_policy_fill_gaps_and_none_starves(isolation):
    rng, overtakes = random.Random(0), Counter()
    for _ in range(25):
        nodes = [
            Node(f"id{i}", f"n{i}", rng.choice([4, 8]), rng.choice([2, 4]), 2**34)
            for i in range(rng.randint(1 + (isolation == "spread"), 4))
        ]
        made = Plan(Shape(1, 1, 1), "torch_trainer", isolation, nodes, [], [], concurrency=4)
        shapes = (random_sizes(rng, isolation) for _ in range(60))
        coming = [Waiting(s) for s in shapes if one_more_fits(nodes, s, isolation, Counter())]
        queue, seats = [], []
        while coming or queue:
            while coming and len(queue) < LOOKAHEAD:
                queue.append(coming.pop())
            room = Room(made, seats)

            def find(waiting, room=room):
                return (slot := room.find(waiting.shape)) and Seat(waiting.shape, slot)

            seat, passed = first_seat(room, queue, made.concurrency, find)
            if not seat:
                seats.pop(0)  # the oldest ends; with none, a trial that fits was kept waiting
                continue
            if isolation == "shared":
                seat = with_gpus(next(n for n in nodes if n.id in seat.slot.nodes), seat, seats)
            seats.append(seat)
            check_seats(nodes, seats, isolation)
            overtakes[queue.pop(len(passed)).overtaken] += 1
            for waiting in passed:
                waiting.overtaken += 1
    assert overtakes.total() > overtakes[0] and max(overtakes) <= 16
