"""Seeded studies: any mix of questions, with failures, pauses, requests and kills on the way."""

from collections import Counter
from contextlib import suppress
from random import Random

import pytest

from sweep.errors import SweepError
from sweep.views.summary import summary

STEPS = 4


def metrics(work, step):
    luck = Random(work.seed).gauss(0, 0.1)
    return {"val/loss": work.params["x"] + luck + 1 / step, "size": 1 - work.params["x"]}


def settings(rng):
    options = {"trials": 7, "keep_best": rng.choice([1, 3]), "repeats": rng.choice([1, 3, 4])}
    options |= {"constraints": rng.choice([[], ["size < 0.7"], ["x > 0.2"]])}
    if rng.random() < 0.4:
        options |= {"metric": ["val/loss", "size"], "direction": ["min", "min"]}
    pruner = rng.choice(["none", "asha", {"name": "asha", "pause": True}])
    return {"slots": rng.choice([1, 2, 4]), "pruner": pruner, "sweep": options}


def run_to_the_end(drive, config, rng):
    driver, steps = drive(**config), {}
    while not driver.engine.over:
        engine, roll = driver.engine, rng.random()
        if len(steps) < min(config["slots"], engine.slots_wanted) and (work := engine.assign()):
            steps[driver.begin(work=work).key] = work.step
            continue
        assert steps or engine.over, "it wants a slot, and has no work for it"
        if not steps:
            break
        key = rng.choice(list(steps))
        driver.now += 1
        if roll < 0.02:
            driver.kill()
            driver, steps = drive(**config), {}
        elif roll < 0.03:
            engine.decisions.add({"x": rng.uniform(0.3, 1)}, str(roll))
        elif roll < 0.04:
            engine.decisions.stop(rng.randrange(len(driver.state.trials)), str(roll))
        elif roll < 0.06 or steps[key] == STEPS:
            driver.end(key, "returned" if steps.pop(key) == STEPS else "failed")
        else:
            steps[key] = step = steps[key] + 1
            found = metrics(driver.running[key][0], step)
            if not driver.report(key, step, found, checkpoint=key >= 0, last=step == STEPS):
                driver.end(key, "stopped")
                del steps[key]
    with suppress(SweepError):  # none may be feasible, or whole
        driver.engine.conclude()
    return driver


@pytest.mark.parametrize("seed", range(20))
def test_it_ends_and_the_winner_is_whole_feasible_and_has_its_checkpoint(drive, seed):
    rng = Random(seed)
    config = settings(rng)
    for _ in range(2):
        driver = run_to_the_end(drive, config, rng)
        state, options = driver.state, config["sweep"]
        assert len(state.study.members) >= 7 and all(trial.finished for trial in state.trials)
        assert not any(map(state.study.missing_repeats, state.study.members))
        assert max(Counter((t.point, t.repeat) for t in state.trials).values()) == 1
        for leader in state.study.front() or state.study.ranking()[:1]:
            assert len(state.study.members[leader.number]) == options["repeats"]
            assert leader.params["x"] > 0.2 or not options["constraints"]
            assert driver.checkpoint_step(leader) == leader.best_report.step
        assert "Sweep" in summary(driver.journal.folder, state)
        driver.kill()
        options["repeats"] += 2
