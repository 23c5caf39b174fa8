import random

import pytest

from support.sweeps import recording
from sweep.config.compose.growth import resumed
from sweep.driver.run import stored_job
from sweep.space.domains import parse_domain
from sweep.views.advice import advise


def advice_for(folder, score, trials=40, steps=1, gap=0.1, **options):
    with recording(folder, **options) as sweep:
        sweep.simulate(trials, steps, score, gap)
        sweep.stop()
    return advise(sweep.state, sweep.job.space, sweep.job.settings.sweep.concurrency)


def followed(folder, advice):
    return resumed(stored_job(str(folder)), list(advice.resume))[0]


def test_a_healthy_sweep_gets_none(tmp_path):
    space = {"x": "interval(0, 1)", "idle": "choice(1, 2, 3)"}
    found = advice_for(tmp_path, lambda p, s: (p["x"] - 0.5) ** 2 + 1 / s, steps=9, space=space)
    assert found == []


def test_too_few_trials_support_no_advice(tmp_path):
    assert advice_for(tmp_path, lambda p, _: -p["x"], trials=5) == []


def test_early_ranks_that_mislead_and_the_step_from_which_they_do_not(tmp_path):
    def crossing(params, step):
        distance = abs(params["x"] - 0.5)
        return 2 - distance if step < 4 else distance + 1 / step

    (found,) = advice_for(tmp_path, crossing, steps=8, pruner={"name": "none", "grace": 1})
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
    found, _ = advice_for(tmp_path, lambda p, _: 1 / (p["x"] > 0.5))
    assert found.body.endswith("ZeroDivisionError: division by zero")


@pytest.mark.parametrize(
    ("key", "domain", "upper", "wider"),
    [
        ("lr", "tag(log, interval(1e-4, 1))", False, "tag(log, interval(1e-5, 1))"),
        ("lr", "interval(0, 1)", True, "interval(0, 2)"),
        ("lr", "interval(0.1, 1)", False, "interval(0.01, 1)"),
        ("shift", "interval(-1, 1)", False, "interval(-3, 1)"),
        ("model.dropout", "interval(0.1, 0.5)", False, "interval(0, 0.5)"),
        ("momentum", "interval(0.5, 0.99)", True, "interval(0.5, 0.995)"),
        ("mlp_ratio", "interval(1, 4)", True, "interval(1, 7)"),
        ("width", "choice(64, 128, 256)", True, "choice(64, 128, 256, 512)"),
        ("layers", "int(interval(2, 8))", False, "int(interval(1, 8))"),
        ("units", "tag(log, int(interval(8, 64)))", True, "tag(log, int(interval(8, 256)))"),
        ("layers", "range(2, 40, 2)", True, "range(2, 42, 2)"),
        ("model.dropout", "interval(0, 0.5)", False, None),
        ("model.dropout", "choice(0.0, 0.1, 0.2)", False, None),
        ("subsample", "interval(0.5, 1)", True, None),
        ("layers", "range(1, 6)", False, None),
    ],
)
def test_a_range_is_widened_but_not_past_a_natural_bound(tmp_path, key, domain, upper, wider):
    options = {"space": {key: domain}, "sweep": {"direction": "max" if upper else "min"}}
    found = advice_for(tmp_path, lambda p, _: p[key], trials=60, **options)
    assert len(found) == bool(wider)
    if wider:
        assert (
            found[0].title == f"The best {key} lies at its {'upper' if upper else 'lower'} bound."
        )
        job = followed(tmp_path, found[0])
        assert job.space.dimensions[key] == parse_domain(wider)
        assert job.settings.sweep.trials == 90


def test_a_widened_key_keeps_its_condition_and_gets_only_the_budget_that_it_lacks(tmp_path):
    space = {"kind": ["a", "b"], "x": {"domain": "interval(0, 1)", "when": {"kind": "a"}}}
    budget = {"trials": 500, "max_time": "10m"}
    (found,) = advice_for(tmp_path, lambda p, _: -p.get("x", 0), 60, space=space, sweep=budget)
    job = followed(tmp_path, found)
    assert dict(job.space.describe())["x"] == "0 to 2; when kind is a"
    assert (job.settings.sweep.trials, job.settings.sweep.max_time) == (500, 16 * 60)


def test_the_tail_of_a_prior_is_not_a_bound(tmp_path):
    space = {"x": {"low": 0.0, "high": 1.0, "prior": {"normal": [0.5, 0.05]}}}
    assert advice_for(tmp_path, lambda p, _: p["x"], space=space) == []


@pytest.mark.parametrize("narrowed", ["interval(0.3, 1)", "choice(0.5, 0.6, 0.7)"])
def test_a_range_that_was_narrowed_is_not_widened_again(tmp_path, narrowed):
    advice_for(tmp_path, lambda p, _: p["x"] if p["x"] > 0.3 else 2)
    assert advice_for(tmp_path, lambda p, _: p["x"] - 1, space={"x": narrowed}) == []


def failing(where):
    def score(params, _):
        if where(params):
            raise MemoryError("no room")
        return 1

    return score


WIDTHS = {"width": "choice(64, 128, 256, 512)", "x": "interval(0, 1)", "kind": ["a", "b", "c"]}


@pytest.mark.parametrize(
    ("where", "region", "narrower"),
    [
        (lambda p: p["width"] == 512, "width >= 512.", "width=choice(64,128,256)"),
        (lambda p: p["kind"] == "b", "kind = b.", "kind=choice(a,c)"),
        (lambda p: p["x"] < 0.2, "x <= 0.1", "x=interval(0.2"),
        (lambda p: p["width"] == 512 and p["kind"] == "b", "width >= 512 and kind = b.", ""),
    ],
)
def test_the_region_where_trials_fail_is_named(tmp_path, where, region, narrower):
    found = advice_for(tmp_path, failing(where), trials=150, space=WIDTHS)[-1]
    assert found.title.startswith(f"Trials failed with MemoryError where {region}")
    assert " ".join(found.resume).startswith(narrower) and bool(found.resume) == bool(narrower)
    space = followed(tmp_path, found).space
    corners = [space.from_unit([unit] * 3) for unit in (0, 0.5, 1)]
    assert not (narrower and any(map(where, corners)))


def test_failures_at_random_have_no_region(tmp_path):
    rng = random.Random(0)
    assert advice_for(tmp_path, failing(lambda _: rng.random() < 0.1), 150, space=WIDTHS) == []
