"""The parts of `plan --probe` that run nothing: corners, samples and the forecast."""

import math
from dataclasses import replace
from itertools import combinations

import pytest

from sweep.config.compose.build import job_from_dict
from sweep.config.settings import PrunerSettings
from sweep.driver import forecast
from sweep.driver.corners import corners
from sweep.driver.forecast import Cost, Range, Workload
from sweep.driver.samples import Sample, length, sample, turnaround
from sweep.record import events as ev
from sweep.record.state import Attempt, Trial
from sweep.space import parse_space

WORK = Workload(points=20, concurrency=1, pruner=PrunerSettings(name="none"))
ASHA = replace(WORK, pruner=PrunerSettings(name="asha", grace=1, factor=4))


def anything(point):
    return True


def test_any_two_keys_meet_at_all_their_ends():
    points = corners(parse_space(dict.fromkeys("abcd", "interval(0, 2)")), anything)
    assert points[0] == dict.fromkeys("abcd", 1)
    for one, other in combinations("abcd", 2):
        assert {(p[one], p[other]) for p in points[1:]} == {(0, 0), (0, 2), (2, 0), (2, 2)}


def test_each_named_choice_is_tried_under_its_conditions():
    momentum = {"low": 0, "high": 1, "when": {"rule": "sgd"}}
    space = parse_space({"rule": ["adam", "sgd", "lion", "muon", "lamb"], "momentum": momentum})
    points = corners(space, anything)
    assert {point["rule"] for point in points} == {"adam", "sgd", "lion", "muon", "lamb"}
    assert all(map(space.contains, points))


def test_no_point_is_probed_twice():
    assert corners(parse_space({"on": [True, False]}), anything) == [{"on": False}, {"on": True}]
    assert corners(parse_space({}), anything) == [{}]


def test_a_forbidden_corner_yields_to_the_edge_of_what_is_allowed():
    space = parse_space(dict.fromkeys("ab", "interval(0, 1)"))
    sums = [p["a"] + p["b"] for p in corners(space, lambda p: p["a"] + p["b"] <= 0.8)]
    assert 0.75 < max(sums) <= 0.8
    assert corners(space, lambda point: False) == []


def trial(status, times, end, progress=None, **fields):
    reports = [
        ev.Reported(0, step, {"loss": 1}, time=time, progress=progress and progress * step)
        for step, time in enumerate(times, 1)
    ]
    attempts = [Attempt(0, 0, [], end)]
    return Trial(0, {}, 0, status=status, reports=reports, attempts=attempts, **fields)


def test_a_sample_tells_the_start_from_the_steps():
    found = sample(trial("completed", [7, 9, 11, 13], end=14, progress=0.02), cap=4, lead=1)
    assert (found.start, found.step, found.planned, found.ended) == (7, 2, 50, False)
    assert sample(trial("completed", [7, 9], end=9), cap=4, lead=1).ended


def test_a_slots_cold_start_is_not_its_turnaround():
    spans = [(20, 25), (21, 30), (27, 40), (32, 41)]
    assert turnaround([Attempt(start, 0, [], end, lead=20) for start, end in spans], slots=2) == 2


def test_what_the_probe_cuts_short_has_not_failed():
    silent = sample(trial("timed_out", [], end=30), cap=4, lead=1)
    assert (silent.failure, silent.ended, silent.steps, silent.step) == (None, False, 0, 30)
    assert sample(trial("failed", [1, 2, 3, 4], end=4, reason="no_score"), 4, 1).failure is None
    assert sample(trial("failed", [1], end=4, cause="Out of memory"), 4, 1).failure


CUT = Sample({}, steps=4)


@pytest.mark.parametrize(
    ("config", "own", "steps", "words"),
    [
        ({"epochs": 9}, replace(CUT, planned=50), 50, "progress"),
        ({"pruner": {"max_steps": 20}}, replace(CUT, planned=50), 20, "max_steps"),
        ({"epochs": 9}, CUT, 9, "guess"),
        ({}, replace(CUT, params={"n_epochs": 12}), 12, "guess"),
        ({"pruner": {"max_steps": 20}}, CUT, 20, "guess"),
        (
            {"pruner": {"max_steps": 20}, "n": "${pruner.max_steps}"},
            replace(CUT, ended=True),
            20,
            "",
        ),
        ({"epochs": 2}, CUT, None, ""),  # it has reported more often than that
        ({"epochs": 9}, Sample({}), None, ""),  # it has never reported, so a step has no time
        ({}, CUT, None, ""),
    ],
)
def test_a_length_says_what_it_rests_on(config, own, steps, words):
    stopped_early = Sample({}, steps=2, ended=True)
    found = length(job_from_dict({"task": "a.b", **config}), own, [stopped_early])
    assert found[0] == steps and words in found[1]


def seconds(costs, work, **changes):
    """The forecast, without its margin."""
    low, high = forecast.seconds(costs, replace(work, **changes), Range(0, 0))
    return pytest.approx((low * forecast.NOISE, high / forecast.NOISE))


def test_time_lies_between_the_cheaper_and_the_dearer_points():
    costs = [Cost(start=5, step=step, steps=10) for step in (1, 2, 3, 4)]
    assert seconds(costs, WORK) == (20 * 20, 20 * 40)
    assert seconds(costs, WORK, concurrency=2) == (10 * 20, 10 * 40 + 45 / 2)


def test_pruning_saves_steps_but_no_starts():
    # Rungs at steps 1 and 4. One run of the 20 meets no rival.
    strict, lenient = (16 + 19 * (1 + 3 * share + 12 * share**2) for share in (1 / 4, 1 / 2))
    assert seconds([Cost(5, 1, 16)], ASHA) == (100 + strict, 100 + lenient)
    assert seconds([Cost(5, 1, 16)], ASHA, has_rungs=False) == (420, 420)


def test_rungs_that_must_earn_their_right_may_save_nothing():
    # Rungs at steps 3 and 9. Three runs of the 20 finish first.
    strict = 3 * 27 + 17 * (3 + 6 / 3 + 18 / 9)
    found = seconds([Cost(5, 1, 27)], WORK, pruner=PrunerSettings(name="asha"))
    assert found == (100 + strict, 100 + 20 * 27)


def test_repeats_cost_all_their_runs_unless_they_are_raced():
    costs = [Cost(5, 10, 1)]
    assert seconds(costs, WORK, repeats=5) == (100 * 15, 100 * 15)
    assert seconds(costs, ASHA, repeats=5) == ((5 + 19 * 2) * 15, 100 * 15)


def test_only_a_limit_bounds_a_trial_of_unknown_length():
    costs = [Cost(0, 30, 1, open_ended=True)]
    assert seconds(costs, WORK) == (600, math.inf)
    assert seconds(costs, WORK, trial_timeout=100) == (600, 2000)
    assert forecast.seconds(costs, replace(WORK, max_time=900), Range(5, 9)) == (505, 909)


def test_disk_counts_the_checkpoints_that_are_kept():
    costs = [Cost(1, 1, 10, checkpoint=size) for size in (10**9, 2 * 10**9)]

    def gigabytes(**changes):
        found = forecast.disk(costs, replace(WORK, **changes), 0, Range(0, 0))
        return [round(each / 1e9) for each in found]

    assert gigabytes(keep_best=3) == [3, 2 * (3 + 3)]
    assert gigabytes(keep_best=0, concurrency=2, keep_more=16) == [0, 2 * (16 + 6)]
    assert gigabytes(keep_best=500)[0] == 20
