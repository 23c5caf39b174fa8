import importlib
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
DATA = ROOT.parent / "shared" / "data"


@pytest.fixture
def replay(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    return lambda name: importlib.import_module(f"benchmarks.replay.{name}")


def test_simulated_time_adds_up(replay):
    class Steady:
        spec = {"x": "interval(0, 1)"}  # noqa: RUF012
        reference = (0.0, 2.0, 50.0)

        def curve(self, params):
            return np.linspace(50, 1, 50), np.arange(1.0, 51)

    simulate, figures = replay("simulate"), replay("figures")
    run = simulate.simulate(Steady(), workers=2, budget=2.5, seed=0)
    assert (run.trials, run.busy, run.regrets[-1]) == (6, pytest.approx(1), 0.5)
    assert figures.time_to([run], 13.0) == 0.5
    assert figures.time_to([run], 0.4) == np.inf


@pytest.mark.slow
@pytest.mark.parametrize("suite", ["lcbench", "taskset"])
def test_the_benchmark_runs_and_keeps_its_results(replay, suite, tmp_path, capsys):
    if not (DATA / suite).is_dir():
        pytest.skip(f"no {suite} curves beside the repository")
    if suite == "lcbench":
        pytest.importorskip("onnxruntime")
    argv = [str(DATA), "--suite", suite, "--cache", str(tmp_path), "--budget", "1.5"]
    argv += ["--tasks", "1", "--seeds", "1", "--searchers", "optuna-tpe", "gp"]
    replay("__main__").main(argv)
    first = capsys.readouterr()
    assert "gp on " in first.err and "| gp | 1 |" in first.out and "| 100% | 0 |" in first.out
    replay("__main__").main(argv)
    assert capsys.readouterr() == (first.out, "")
