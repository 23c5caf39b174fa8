"""W&B sweep files. The expected draws follow the formulas in W&B's `sweeps` package."""

import math
import sys
from collections import Counter

import pytest
from scipy import stats

from support.project import Project
from sweep.config import command
from sweep.config.compose.shell import compose_job
from sweep.errors import UsageError

START = "program: train.py\nmethod: random\nmetric: {name: loss, goal: minimize}\n"
UNITS = [(index + 0.4) / 400 for index in range(400)]


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def job(text="", *overrides, start=START, parameter="{values: [1, 2]}"):
        (tmp_path / "s.yaml").write_text(f"{start}{text}\nparameters:\n  p: {parameter}\n")
        return compose_job(["--wandb", "s.yaml", *overrides])

    return job


def between(low, high, unit):
    return low + unit * (high - low)


@pytest.mark.parametrize(
    ("parameter", "draw"),
    [
        ("{min: 1e-3, max: 1}", lambda u: between(1e-3, 1, u)),
        ("{min: 1, max: 4}", lambda u: 1 + int(4 * u)),
        ("{distribution: uniform, min: 1, max: 4}", lambda u: between(1.0, 4, u)),
        ("{distribution: log_uniform, min: -9, max: -2}", lambda u: math.exp(between(-9, -2, u))),
        (
            "{distribution: log_uniform_values, min: 1e-4, max: 1}",
            lambda u: 10 ** between(-4, 0, u),
        ),
        ("{distribution: inv_log_uniform, min: 1, max: 3}", lambda u: math.exp(between(-3, -1, u))),
        (
            "{distribution: inv_log_uniform_values, min: 0.01, max: 1}",
            lambda u: 10 ** between(-2, 0, u),
        ),
        ("{distribution: normal, mu: 3, sigma: 2}", lambda u: float(stats.norm.ppf(u, 3, 2))),
        ("{distribution: log_normal}", lambda u: float(stats.lognorm.ppf(u, 1))),
        ("{distribution: beta, a: 2, b: 5}", lambda u: float(stats.beta.ppf(u, 2, 5))),
        (
            "{distribution: q_uniform, min: 3, max: 21, q: 4}",
            lambda u: round(between(3, 21, u) / 4) * 4,
        ),
        ("{distribution: q_uniform, min: 0, max: 3}", lambda u: round(3 * u)),
        (
            "{distribution: q_log_uniform, min: 0, max: 3, q: 2}",
            lambda u: round(math.exp(3 * u) / 2) * 2,
        ),
        (
            "{distribution: q_log_uniform_values, min: 32, max: 256, q: 8}",
            lambda u: round(4 * 8**u) * 8,
        ),
        ("{distribution: q_normal, q: 0.5}", lambda u: round(2 * stats.norm.ppf(u)) / 2),
        ("{distribution: q_log_normal, q: 1}", lambda u: round(stats.lognorm.ppf(u, 1))),
        (
            "{distribution: q_beta, a: 2, b: 2, q: 0.1}",
            lambda u: round(10 * stats.beta.ppf(u, 2, 2)) / 10,
        ),
        ("{values: [1, 2, 3], probabilities: [0.75, 0, 0.25]}", lambda u: 1 if u < 0.75 else 3),
        ("{value: 1e-3}", lambda u: 0.001),
    ],
)
def test_each_distribution_draws_as_in_wandb(read, parameter, draw):
    dimension = read(parameter=parameter).space.dimensions["p"]
    ours, theirs = [dimension.from_unit(u) for u in UNITS], [draw(u) for u in UNITS]
    assert Counter(map(type, ours)) == Counter(map(type, theirs))
    assert ours == pytest.approx(theirs, rel=5e-3, abs=5e-3 * ("normal" in parameter))
    if dimension.size is None:
        assert [dimension.to_unit(value) for value in ours] == pytest.approx(UNITS)


def test_a_grid_counts_as_in_wandb_and_run_cap_cuts_it(read):
    grid, steps = (
        START.replace("random", "grid"),
        "{distribution: q_uniform, min: 1, max: 10, q: 3}",
    )
    job = read(start=grid, parameter=steps)
    assert (job.space.dimensions["p"].values, job.settings.sweep.trials) == ((1, 4, 7), 3)
    assert read("run_cap: 2", start=grid, parameter=steps).settings.sweep.trials == 2
    assert read("run_cap: 2", "sweep.trials=5").settings.sweep.trials == 5


@pytest.mark.parametrize(
    ("rule", "pruner"),
    [
        ("", ("none", "auto", 3)),
        ("early_terminate: {type: hyperband, min_iter: 2, eta: 2}", ("asha", 2, 2)),
        ("early_terminate: {type: hyperband, max_iter: 27, s: 2}", ("asha", 3, 3)),
        ("early_terminate: {type: hyperband, max_iter: 10, s: 5}", ("asha", 1, 3)),
    ],
)
def test_hyperband_gives_the_rungs(read, rule, pruner):
    found = read(rule).settings.pruner
    assert (found.name, found.grace, found.factor, found.max_steps) == (*pruner, None)


def test_macros_expand_as_the_agents_do(read, monkeypatch):
    monkeypatch.setenv("DATA", "a b")
    words = ["env", "interpreter", "program", "envvar:DATA", "args_no_boolean_flags", "args_json"]
    words += ["args_no_hyphens", "args_json_file", "args_no_equals", "args_append_hydra"]
    job = read("command:\n" + "".join(f"  - ${{{word}}}\n" for word in words) + "  - 7")
    line = command.command_line(job.settings.sweep, {"a": True, "b": False}, "file").argv
    assert line == [
        *(sys.executable, "train.py", "a b", "--a", '{"a": true, "b": false}', "a=True", "b=False"),
        *("file", "--a", "True", "--b", "False", "+a=True", "+b=False", "7"),
    ]


@pytest.mark.parametrize(
    ("text", "options", "told"),
    [
        ("runcap: 3", {}, "runcap is no field of a W&B sweep. Did you mean run_cap?"),
        ("job: a/b", {}, "job cannot be honoured"),
        ("command: ['${arg}']", {}, "${arg} is no macro"),
        ("early_terminate: {type: hyperband, max_iter: 9}", {}, "needs min_iter, or s"),
        ("", {"start": "program: a.py\nmethod: custom\n"}, "must be bayes, random or grid"),
        ("", {"start": "program: a.py\nmethod: bayes\n"}, "metric.name is not set"),
        ("", {"parameter": "[1, 2]"}, "Write it as  values: [1, 2]"),
        ("", {"parameter": "{distribution: loguniform, min: 1, max: 2}"}, "mean log_uniform?"),
        ("", {"parameter": "{min: 1, max: 9, q: 2}"}, "int_uniform has no q"),
        ("", {"parameter": "{min: 2, max: 1}"}, "min must be less than max"),
        ("", {"parameter": "{distribution: log_uniform, min: 1, max: 1e4}"}, "log_uniform_values"),
        ("", {"parameter": "{distribution: log_uniform, min: 2e-4, max: 2e-3}"}, "m_values"),
        ("", {"parameter": "{distribution: q_log_uniform, min: 16, max: 256}"}, "q_log_uniform_v"),
        ("", {"start": "method: grid\n"}, "end with a command"),
    ],
)
def test_a_fault_is_named(read, text, options, told):
    with pytest.raises(UsageError) as caught:
        read(text, **options)
    assert told in str(caught.value)


def test_whole_numbers_are_integers(read):
    values = read(parameter="{values: [1e4, 0.5, [2.0]]}").space.dimensions["p"].values
    job = read(parameter="{distribution: q_uniform, min: 0, max: 2, q: 0.5}")
    assert (
        repr([values, command.point_of(job, {"p": 1.0}, None)]) == "[(10000, 0.5, [2]), {'p': 1}]"
    )


@pytest.mark.parametrize(
    ("text", "words"),
    [("", ["--p=1"]), ("command: [a, '${program}', '${args_json}']", ['{"p": 1}'])],
)
def test_a_typed_command_stands_in_for_the_program(read, text, words):
    job = read(text, "--", "python", "b.py", start=START.partition("\n")[2])
    assert command.command_line(job.settings.sweep, {"p": 1}, "").argv == ["python", "b.py", *words]


def test_what_is_not_honoured_is_named(read, capsys):
    job = read("project: mine", start=START.replace("minimize", "minimize, target: 0.1"))
    assert job.settings.sweep.target == 0.1
    said = capsys.readouterr().err
    assert all(name in said for name in ("project is not", "no run_cap"))


FILE = """
program: train.py
method: grid
metric: {name: val.acc, goal: maximize}
parameters:
  lr: {values: [1e-3, 1e-1]}
  mode: {value: "${HOME}"}
  data.fold: {value: 1}
  opt:
    parameters:
      beta: {value: 0.9}
"""
SCRIPT = """
import json, os, sys, wandb
wandb.login()
wandb.init(mode="online", project="p", config={"lr": 5, "epochs": 2, "opt": {"name": "adam"}})
wandb.config.update({"lr": 7})
with open(os.environ["SWEEP_TRIAL_DIR"] + "/../../../side.jsonl", "a") as file:
    print(json.dumps({"event": "seen", "config": dict(wandb.config), "argv": sys.argv[1:],
                      "disabled": wandb.run.disabled}), file=file)
for epoch in range(wandb.config.epochs):
    wandb.log({"val": {"acc": wandb.config.lr + epoch}})
"""


@pytest.mark.slow
def test_a_script_finds_its_point_over_its_defaults_and_sends_nothing(tmp_path, without_ray):
    project = Project(tmp_path)
    (tmp_path / "sweep.yaml").write_text(FILE)
    (tmp_path / "train.py").write_text(SCRIPT)
    project.here("--wandb", "sweep.yaml", "sweep.dir=out")
    best = project.status()["best"]
    assert (best["params"]["lr"], best["score"], best["step"]) == (0.1, 1.1, 2)
    seen = next(line for line in project.side("seen") if line["config"]["lr"] == 0.1)
    point = {"data.fold": 1, "lr": 0.1, "mode": "${HOME}", "opt": {"name": "adam", "beta": 0.9}}
    assert (seen["config"], seen["disabled"]) == (point | {"epochs": 2}, True)
    assert seen["argv"] == ["--data.fold=1", "--lr=0.1", "--mode=${HOME}", "--opt={'beta': 0.9}"]
    assert "2/2 trials" in project.here("resume", "out")


AGENT = """
import os, wandb
def train():
    run = wandb.init()
    open(os.path.join(run.dir, "model.txt"), "w").close()
    artifact = wandb.use_artifact("data:v1")
    if run.config.p == 2:
        artifact.download()
    wandb.log({"loss": 1})
wandb.agent(wandb.sweep({}), function=train, count=9)
"""


@pytest.mark.slow
def test_a_grid_without_a_metric_runs_an_agents_function_and_has_no_winner(tmp_path, without_ray):
    project = Project(tmp_path)
    (tmp_path / "sweep.yaml").write_text("method: grid\nparameters: {p: {values: [1, 2]}}")
    (tmp_path / "train.py").write_text(AGENT)
    options = "sweep.dir=out", "sweep.concurrency=1", "sweep.first_points=[{p:1}]"
    project.here("--wandb", "sweep.yaml", *options, "--", sys.executable, "train.py")
    status = project.status()
    assert (project.statuses(), status["best"]) == (["completed", "failed"], None)
    assert "needs W&B's server" in status["trials"][1]["cause"]
    assert len(list(project.dir.glob("trials/0000/wandb/*/files/model.txt"))) == 1
