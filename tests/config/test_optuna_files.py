"""Search files as people write them for Hydra's Optuna sweeper."""

import pytest

from sweep.record.objective import planned_objective
from sweep.space import Choice, Interval

TARGET = "_target_: hydra_plugins.hydra_optuna_sweeper.optuna_sweeper.OptunaSweeper"


def write(program, lines, sampler=None):
    program.write("conf/main.yaml", "defaults: [_self_, search: it]\nseed: null\nlr: 1\nnet: [1]\n")
    chosen = f"  - override /hydra/sweeper/sampler: {sampler}\n" * bool(sampler)
    program.write(
        "conf/search/it.yaml",
        f"# @package _global_\ndefaults:\n  - override /hydra/sweeper: optuna\n{chosen}"
        "hydra:\n  sweeper:\n" + "".join(f"    {line}\n" for line in lines),
    )


@pytest.mark.parametrize(
    ("sampler", "lines", "searcher"),
    [
        ("tpe", [TARGET, "sampler: {seed: '${seed}', multivariate: true}"], "tpe"),
        ("random", ["direction: null", "storage: ${seed}", "n_jobs: ${seed}"], "random"),
        (
            "null",
            ["sampler: {_target_: optuna.samplers.RandomSampler, n_startup_trials: 2}"],
            "random",
        ),
        ("grid", ["direction: [minimize]", "sampler: {_partial_: true}"], "grid"),
    ],
)
def test_it_loads_as_it_is(program, sampler, lines, searcher):
    write(program, [*lines, "params: {lr: '1,2'}"], sampler)
    job = program.job()
    found = job.settings
    assert (found.searcher.name, found.searcher.options) == (searcher, {})
    assert (found.sweep.seed, planned_objective(job).direction, job.space.size) == (0, "min", 2)


def test_an_interpolated_seed_follows_the_shell(program):
    write(program, ["sampler: {seed: '${seed}'}", "n_trials: 3", "direction: maximize"])
    job = program.job("seed=5")
    found = job.settings.sweep
    assert (found.seed, found.trials, found.direction) == (5, 3, "max")
    assert "sweep.trials" not in job.defaulted


def test_search_space_keeps_its_meaning(program):
    lines = [
        "search_space:",
        "  lr: {type: float, low: 1e-4, high: 1, log: true, step: null, choices: null}",
        "  +size: {type: int, low: 2, high: 6, step: 2}",
        "  net: {type: categorical, choices: ['[8,8]', '[4]', wide]}",
    ]
    write(program, lines)
    assert program.job().space.dimensions == {
        "lr": Interval(1e-4, 1.0, log=True),
        "size": Choice((2, 4, 6), ordered=True),
        "net": Choice(([8, 8], [4], "wide")),
    }


def test_what_cannot_load_is_named_with_its_line(program):
    lines = ["storage: sqlite:///a.db", "n_trials: 0", "direction: [minimize, up]"]
    write(program, [*lines, "n_jobs: 1", "params:", "  lr: interval(2, 1)"], "cmaes")
    shown = [line.partition("it.yaml, ")[2] for line in program.refusal().splitlines()]
    assert list(filter(None, shown)) == [
        "line 4: - override /hydra/sweeper/sampler: cmaes",
        "line 7: storage: sqlite:///a.db",
        "line 8: n_trials: 0",
        "line 9: direction: [minimize, up]",
        "line 12: lr: interval(2, 1)",
    ]
