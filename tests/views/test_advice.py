import random

import pytest

from support.sweeps import recording
from sweep.views.advice import advise

NO_PRUNER = {"pruner": "none"}


def advice_for(folder, score, trials=40, steps=1, gap=0.1, **options):
    with recording(folder, **options) as sweep:
        sweep.simulate(trials, steps, score, gap)
        sweep.stop()
    return advise(sweep.state, sweep.job.space, sweep.job.settings.sweep.concurrency)


def test_a_healthy_sweep_gets_none(tmp_path):
    space = {"x": "interval(0, 1)", "idle": "choice(1, 2, 3)"}
    found = advice_for(tmp_path, lambda p, s: (p["x"] - 0.5) ** 2 + 1 / s, steps=9, space=space)
    assert found == []


@pytest.mark.parametrize(("direction", "side"), [("min", "lower"), ("max", "upper")])
@pytest.mark.parametrize("domain", ["tag(log, interval(1e-6, 1))", "range(1, 6)"])
def test_a_best_value_at_a_bound(tmp_path, direction, side, domain):
    options = {"space": {"x": domain}, "sweep": {"direction": direction}}
    (found,) = advice_for(tmp_path, lambda p, _: p["x"], **options)
    assert found.title == f"The best x lies at its {side} bound."


def test_too_few_trials_support_no_advice(tmp_path):
    assert advice_for(tmp_path, lambda p, _: p["x"], trials=5) == []


def test_early_ranks_that_mislead_and_the_step_from_which_they_do_not(tmp_path):
    def crossing(params, step):
        distance = abs(params["x"] - 0.5)
        return 2 - distance if step < 4 else distance + 1 / step

    (found,) = advice_for(tmp_path, crossing, steps=8, **NO_PRUNER)
    assert found.title == "Early ranks do not predict late ones."
    assert found.override == "pruner.grace=4"


def test_survivors_that_differ_only_by_noise_are_no_evidence(tmp_path):
    rng = random.Random(0)

    def plateau(params, step):
        return (abs(params["x"] - 0.5) > 0.2) + 1 / step + rng.random() / 100

    assert advice_for(tmp_path, plateau, trials=120, steps=3) == []


@pytest.mark.parametrize(
    ("options", "reason", "override"),
    [
        ({"concurrency": 1, "isolation": "node"}, "isolation=node keeps", "isolation=gpu"),
        ({"concurrency": 2, "sweep": {"concurrency": 2}}, "allows no", "sweep.concurrency=auto"),
        ({"gap": 20}, "between trials", ""),
        ({"trials": 5}, "at the end", ""),
    ],
)
def test_idle_gpus_and_why(tmp_path, options, reason, override):
    places = [("a", str(gpu)) for gpu in range(4)]
    (found,) = advice_for(tmp_path, lambda *_: 1, places=places, **options)
    assert found.title.startswith("GPUs sat idle")
    assert reason in found.body.split(";")[0]
    assert found.override == override


def test_many_failures_name_their_common_cause(tmp_path):
    (found,) = advice_for(tmp_path, lambda p, _: 1 / (p["x"] > 0.5))
    assert found.body.endswith("ZeroDivisionError: division by zero")
