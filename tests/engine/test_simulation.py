"""The quick part of `python -m benchmarks.simulation`, which also replays a seed."""

import importlib
import os
import tempfile
from pathlib import Path

import pytest

from sweep.engine import dispatch, engine
from sweep.policy import keeping


@pytest.fixture
def schedule(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2])
    return importlib.import_module("benchmarks.simulation.schedule")


@pytest.fixture(scope="module")
def folder():
    with tempfile.TemporaryDirectory(dir="/dev/shm" if os.path.isdir("/dev/shm") else None) as path:
        yield Path(path, "sweep")


def test_the_invariants_hold_under_random_faults(schedule, folder):
    counts, violations = schedule.play_all(range(80), folder)
    assert violations == {}
    traits = ("background", "repeats", "constraint", "front", "sizes", "sharing", "a bad GPU")
    assert [trait for trait in traits if not counts[f"winners with {trait}"]] == []
    common = [fault for fault, weight in schedule.FAULTS.items() if weight > 1]
    assert [fault for fault in common if not any(n.startswith(fault) for n in +counts)] == []


def test_they_hold_under_earned_rungs(schedule, folder):
    first = importlib.import_module("benchmarks.simulation.setup").JOBS
    counts, violations = schedule.play_all(range(first, first + 30), folder)
    assert violations == {} and counts["trials pruned"]


def test_a_repeat_keeps_its_checkpoint_while_a_broken_environment_fails_another(schedule, folder):
    schedule.Schedule(892, folder).play()


@pytest.mark.parametrize(
    ("module", "name", "value", "violation"),
    [
        (dispatch, "FENCE", 0, "runs twice at once|is given out too soon"),
        (engine, "FENCE", 0, "runs twice at once|is given out too soon"),
        (keeping, "in_use", lambda *_: set(), "a needed checkpoint is deleted"),
    ],
)
@pytest.mark.long
def test_a_faulty_engine_is_caught(schedule, folder, monkeypatch, module, name, value, violation):
    monkeypatch.setattr(module, name, value)
    with pytest.raises(schedule.Violation, match=violation):
        for seed in range(1000):
            schedule.Schedule(seed, folder).play()


def test_the_packing_benchmark_fills_gaps_and_starves_nobody(schedule, folder):
    packing = importlib.import_module("benchmarks.simulation.packing")
    state = packing.mixed(folder, 0, [1, 1, 4], trials=20, hosts=1, gpus=4, seconds=3)
    assert 0 < packing.most_overtaken(state) <= 3
