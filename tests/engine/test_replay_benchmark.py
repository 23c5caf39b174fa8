import importlib
import json
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
DATA = ROOT.parent / "shared" / "data"


@pytest.fixture
def replay(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    return lambda name: importlib.import_module(f"benchmarks.replay.{name}")


def need(suite):
    if not (DATA / suite).is_dir():
        pytest.skip(f"no {suite} curves in ../shared/data")
    if suite == "lcbench":
        pytest.importorskip("onnxruntime")


def test_simulated_time_adds_up(replay):
    class Steady:
        spec = {"x": "interval(0, 1)"}  # noqa: RUF012
        reference, steps, planned = (0.0, 2.0, 50.0), 50, True

        def curve(self, params):
            return np.linspace(50, 1, 50), np.arange(1.0, 51)

    simulate, figures = replay("simulate"), replay("figures")
    run = simulate.simulate(Steady(), workers=2, budget=2.5, seed=0)
    assert (run.trials, run.busy, run.regrets[-1]) == (6, pytest.approx(1, abs=0.01), 0.5)
    assert figures.time_to([run], 13.0) == pytest.approx(0.505, abs=0.002)  # with its start
    assert figures.time_to([run], 0.4) == np.inf


def test_a_speed_ups_range_comes_from_drawing_the_runs_anew(replay):
    run, figures = replay("simulate").Run, replay("figures")
    theirs = [run([6.0], [0.5], task=name) for name in "ab"]
    ours = [run([1.0], [0.5], task="a"), run([3.0], [0.5], task="b")]
    assert figures.speed_up(ours, theirs, 6) == 2
    assert figures.speed_up_range(ours, theirs, 6) == [2, 6]
    assert figures.speed_up(theirs, [run([1.0], [0.1])], 6) == 0


@pytest.mark.slow
def test_repeats_are_replayed_on_real_seeds(replay):
    need("arlbench")
    [task] = replay("tasks").load(DATA, "arlbench", ["dqn-cc_mountain_car"])
    seeds = replay("questions").Seeds(task, 0)
    run = replay("simulate").simulate(task, 4, 12.0, 0, "adaptive", question=seeds)
    assert run.regrets[-1] < 0.5 and run.trials > 2 * 4 * 12 / 5


@pytest.mark.slow
@pytest.mark.parametrize("suite", ["lcbench", "taskset", "quicktune", "nmt", "opda", "arlbench"])
def test_the_benchmark_runs_and_keeps_its_results(replay, suite, tmp_path, capsys):
    need(suite)
    argv = [str(DATA), "--suite", suite, "--cache", str(tmp_path), "--budget", "1.5"]
    argv += ["--tasks", "1", "--seeds", "1", "--searchers", "optuna-tpe", "adaptive"]
    argv += ["--json", str(tmp_path / "runs.json")]
    replay("__main__").main(argv)
    first = capsys.readouterr()
    assert "adaptive on " in first.err and "| adaptive | 1 |" in first.out
    for run in json.loads((tmp_path / "runs.json").read_text()):
        assert run["seconds"] == sorted(run["seconds"])
        assert len(run["seconds"]) == len(run["losses"]) > 20
    replay("__main__").main(argv)
    assert capsys.readouterr() == (first.out, "")


@pytest.mark.slow
@pytest.mark.parametrize("question", ["front", "limit", "folds"])
@pytest.mark.long
def test_a_question_is_put_to_both_sides(replay, question, tmp_path):
    need("lcbench")
    argv = [str(DATA), "--question", question, "--cache", str(tmp_path), "--tasks", "1"]
    argv += ["--budget", "10" if question == "folds" else "5", "--seeds", "1"]
    replay("__main__").main([*argv, "--searchers", "optuna-tpe", "gp"])
    ours, theirs = (json.loads(path.read_text()) for path in sorted(tmp_path.rglob("*.json")))
    assert ours["regrets"][-1] < 1 and theirs["trials"] > 4 and theirs["busy"] > 0.9


@pytest.mark.parametrize(
    ("suite", "count", "size"),
    [("lcbench", 17, 300), ("taskset", 6, 1000), ("nmt", 2, 162), ("arlbench", 13, 256)],
)
def test_a_suite_gives_pools_of_curves(replay, suite, count, size):
    need(suite)
    pools = dict(replay("pools").pools(DATA, suite))
    assert len(pools) >= count and max(map(len, pools.values())) == size


def test_opda_keeps_its_diverged_runs_and_published_tops(replay):
    need("opda")
    pools = [curves for _, curves in replay("pools").pools(DATA, "opda")]
    tops = [-np.nanmin(np.concatenate(curves)) for curves in pools]
    assert tops == pytest.approx([89.12, 90.76, 58.56, 74.89], abs=0.01)
    diverged = [np.mean([np.isnan(curve[-1]) for curve in curves]) for curves in pools]
    assert diverged == pytest.approx([0, 0, 0.29, 0.44], abs=0.01)


@pytest.mark.parametrize("kind", ["slow starters win", "first reports are noise"])
def test_a_hard_kinds_winners_start_outside_the_best_third(replay, kind):
    [(_, curves)] = replay("pools").pools(DATA, kind)
    first, last = np.array(curves)[:, [0, -1]].T
    assert np.median(first[last.argsort()[:30]]) > np.quantile(first, 1 / 3)


def test_a_lost_best_point_and_the_steps_saved_are_counted(replay):
    lost_best, steps = replay("lost_best"), np.arange(9)
    curves = [2.0 - 0 * steps, 3.0 - steps / 4, np.where(steps < 2, 4, np.nan)]
    assert lost_best.replay(curves, 1, {"grace": 1}) == (2, (9 + 1 + 1) / (9 + 9 + 3))
    assert lost_best.replay(curves, 4, {}) == (1, 1)
    assert lost_best.measure([curves], 6, 3, 1, {"grace": 1})[0] > 0


def test_the_hard_kinds_need_no_data(replay, tmp_path, capsys):
    argv = [str(tmp_path), "--lost-best", "--suite", "slow starters win", "--workers", "1"]
    replay("__main__").main([*argv, "--seeds", "4"])
    row = capsys.readouterr().out.splitlines()[-1]
    default, textbook = map(float, re.findall(r"([\d.]+)%", row))
    assert default < textbook


def test_the_winners_benchmark_tells_a_wrong_winner(replay, capsys):
    winners = importlib.import_module("benchmarks.winners")
    winners.main(["--seeds", "1", "--curves", "fast starters win", "--ways", "folds with a key"])
    assert "| all | 1 | 100.0% | 0 | 0 | 0 | 0 |" in capsys.readouterr().out
    case = winners.Case("slow starters win", "each epoch", 1)
    assert winners.outcome(case, pruner={"grace": 1}) == "best was cut"
    options = case.config()["sweep"] | {"direction": "min" if case.accuracy else "max"}
    assert winners.outcome(case, sweep=options, pruner="none") == "misranked"
    case.metric = "figure"
    assert winners.outcome(case) == "asked"


@pytest.mark.parametrize(
    ("curve", "way", "seed"),
    [("overfitting", "stages", 0), ("plateau", "folds with no key or counter", 0)],
)
def test_what_may_be_folds_or_stages_is_asked_about(replay, curve, way, seed):
    winners = importlib.import_module("benchmarks.winners")
    assert winners.outcome(winners.Case(curve, way, seed)) == "asked"


def test_a_fronts_regret_is_the_share_of_volume_missed(replay):
    task = SimpleNamespace(steps=1, sample=np.array([[0, 1, 4, 5, 6], [3, 2, 4, 5, 6]]))
    points = [SimpleNamespace(losses=[1, 2]), SimpleNamespace(losses=[9, 0])]
    state = SimpleNamespace(study=SimpleNamespace(front_points=lambda: points))
    assert replay("questions").Front(task, 0).regret(state) == pytest.approx(1 / 7)


def test_a_replayed_warm_start_runs_the_earlier_sweeps_best_point_first(replay, monkeypatch):
    transfer, rows = replay("transfer"), np.linspace(0, 1, 12)[:, None]
    monkeypatch.setattr(transfer, "TRIALS", 12)

    def pool(name, offset):
        curves = [(np.array([9, offset + abs(x - 0.3)]), np.array([1.0, 2.0])) for x in rows[:, 0]]
        return replay("tasks").Pool(name, rows, np.array([False]), curves)

    chosen = {name: transfer.ROWS[name] for name in ("cold", "gp-1")}
    results = transfer.replay([pool("new", 5)], [pool("old", 0)], chosen, 2, None)
    assert [run.regrets for run in results["gp-1"]] == [[0.0], [0.0]]
    assert "| gp-1 | 2 | 0.000 ± 0.000 |" in transfer.table(results)
