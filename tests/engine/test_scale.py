"""The driver's work grows with the job, and no faster. Calls are counted, so nothing is timed."""

import importlib
import os
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("workload", "size"),
    [
        ("Reports without checkpoints", 80),
        ("Reports with checkpoints", 50),
        ("Reports that offer checkpoints", 50),
        # With fewer trials, the rungs' bounded sets of rivals and of evidence are still filling.
        ("Trials with a constraint", 200),
        pytest.param("Trials with two objectives", 200, marks=pytest.mark.long),
    ],
)
def test_three_times_the_job_costs_three_times_the_calls(workload, size, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2])
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    loop, calls = importlib.import_module("benchmarks.engine_loop"), 0

    def count(frame, event, argument):
        nonlocal calls
        calls += "/sweep/" in frame.f_code.co_filename

    sys.settrace(count)
    try:
        small, large = (
            loop.cost(workload, each, tmp_path / str(each), lambda: calls)
            for each in (size, 3 * size)
        )
    finally:
        sys.settrace(None)
    assert 2 < large / small < 3.6
