"""Which of a W&B script's values become its trial's steps."""

import os
import sys
from contextlib import contextmanager
from unittest import mock

import pytest
import wandb

import sweep
from support.project import Project
from support.steps import recorded
from sweep.integrations import wandb as ours


@pytest.fixture
def trial(tmp_path):
    @contextmanager
    def running(metric="loss", from_file=True):
        with (
            mock.patch.dict(os.environ, WANDB_DIR=str(tmp_path), WANDB_ERROR_REPORTING="false"),
            recorded(tmp_path, metric, command=True) as (session, steps),
        ):
            ours.prepare(tmp_path, {"x": 1} if from_file else None)
            try:
                yield session, steps
                ours.finish_runs(session)
                ours.report_folds(session)
            finally:
                wandb.finish()
                wandb.teardown()

    return running


def seen(steps):
    return [(step.fit or 0, step.value) for step in steps]


def folds(**options):
    for fold in (1, 2):
        with wandb.init(group="folds", **options) as run:
            run.log({"loss": 10 * fold})
            run.log({"loss": fold})


FOLDS = [(0, 10), (0, 1), (1, 20), (1, 2)]


def test_folds_beside_the_sweeps_run_are_no_steps(trial):
    with trial() as (_, steps):
        wandb.init()
        folds(reinit="create_new")
        assert steps == []
        wandb.log({"loss": 1.5})
    assert seen(steps) == [(0, 1.5)]


def test_nor_are_those_before_it_is_resumed_and_they_stay_disabled(trial):
    with trial() as (_, steps):
        first = wandb.init()
        first.finish()
        for name in [name for name in os.environ if name.startswith("WANDB_")]:
            if name not in ("WANDB_DIR", "WANDB_ERROR_REPORTING"):
                del os.environ[name]
        with wandb.init(mode="offline") as run:
            assert run.disabled
        folds()
        assert steps == []
        wandb.init(id=first.id, resume="must").log({"loss": 1.5})
    assert seen(steps) == [(0, 1.5)]


def test_runs_without_a_parent_are_folds_that_report_at_once(trial):
    with trial() as (_, steps):
        folds()
        assert seen(steps) == FOLDS
    assert seen(steps) == FOLDS


def test_a_run_that_finishes_the_one_before_is_the_next_fold(trial):
    with trial() as (_, steps):
        for fold in (1, 2):
            wandb.init(reinit="finish_previous")
            wandb.summary["loss"] = fold
    assert seen(steps) == [(0, 1), (1, 2)]


def test_folds_count_if_their_parent_never_gives_the_metric(trial):
    with trial() as (_, steps):
        wandb.init().log({"folds": 2})
        folds(reinit="create_new")
    assert seen(steps) == FOLDS


def test_a_mean_in_the_resumed_first_run_replaces_the_folds(trial):
    with trial() as (_, steps):
        with wandb.init() as first:
            first.log({"loss": 3})
        folds()
        wandb.init(id=first.id, resume="allow").summary["loss"] = 2
    assert seen(steps) == [(0, 2)]


def test_a_second_init_gives_the_open_run(trial):
    with trial() as (_, steps):
        assert wandb.init() is wandb.init() is wandb.run
        wandb.log({"loss": 1})
    assert seen(steps) == [(0, 1)]


def log(*values, name="acc"):
    for value in values:
        wandb.log({name: value})


@pytest.mark.parametrize(
    ("definitions", "summary", "values", "direction"),
    [
        ([("acc", {"summary": "max"})], "max", [1, 4, 1], None),
        ([("a*", {"summary": "min"}), ("*", {"step_metric": "epoch"})], "min", [1, 4, 1], None),
        ([("acc", {"summary": "last"}), ("*", {"summary": "min"})], "last", [1, 4, 1], None),
        ([("acc", {"summary": "best", "goal": "maximize"})], "max", [1, 4, 1], "max"),
        ([("acc", {"summary": "mean"})], "last", [1, 2.5, 2], None),
        ([("loss", {"summary": "min", "goal": "minimize"})], None, [1, 4, 1], None),
    ],
)
def test_define_metric_says_which_value_counts(trial, definitions, summary, values, direction):
    with trial("acc") as (session, steps):
        wandb.init()
        for name, options in definitions:
            wandb.define_metric(name, **options)
        log(1, 4, 1)
    assert ([step.value for step in steps], steps[-1].summary) == (values, summary)
    assert [hint.direction for hint in session.directions] == [direction] * bool(direction)


@pytest.mark.parametrize(
    ("suffix", "summary", "values"),
    [
        ("max", "max", [1, 4, 1]),
        ("min", "min", [1, 4, 1]),
        ("best", "max", [1, 4, 1]),
        ("last", "last", [1, 4, 1]),
        ("mean", "last", [1, 2.5, 2]),
        ("first", "last", [1, 1, 1]),
    ],
)
def test_a_names_suffix_says_which_value_counts(trial, suffix, summary, values):
    with trial(f"acc.{suffix}") as (session, steps):
        wandb.init().define_metric("acc", summary="min,max", goal="maximize")
        log(1, 4, 1)
    assert ([step.value for step in steps], steps[-1].summary) == (values, summary)
    assert {hint.metric: hint.direction for hint in session.directions}[f"acc.{suffix}"] == "max"


def test_a_name_that_is_logged_in_full_has_no_suffix(trial):
    with trial("acc.max") as (_, steps):
        wandb.init()
        for value in (1, 2):
            log(9)
            log(value, name="acc.max")
    assert [(step.value, step.summary) for step in steps] == [(1, None), (2, None)]


@pytest.mark.parametrize("mode", ["disabled", pytest.param("offline", marks=pytest.mark.slow)])
def test_a_value_written_to_the_summary_is_the_last_report(trial, mode):
    with trial("acc", from_file=False) as (_, steps):
        wandb.init(mode=mode).define_metric("acc", summary="max")
        wandb.run.summary["acc"] = 7
        log(1, 4)
        wandb.run.summary.acc = 3
        wandb.summary.update({"acc": 2})
        assert wandb.summary["acc"] is not None
    assert [(step.value, step.summary) for step in steps] == [(1, "max"), (4, "max"), (2, "last")]


def test_unless_the_metric_is_logged_after_it(trial):
    with trial("acc") as (_, steps):
        wandb.init().summary["acc"] = 7
        log(1)
    assert seen(steps) == [(0, 1)]


@pytest.mark.parametrize(("from_file", "returned"), [(True, {"acc": 2}), (False, None)])
def test_only_under_a_wb_file_does_it_overrule_other_reports(trial, from_file, returned):
    with trial("acc", from_file) as (session, steps), wandb.init(mode="disabled") as run:
        sweep.report({"acc": 1})
        run.summary["acc"] = 2
    assert ([step.value for step in steps], session.returned) == ([1], returned)


CHILDREN = """
import multiprocessing, wandb
def fold(loss):
    with wandb.init(group="folds") as run:
        run.log({{"loss": loss}})
def folds():
    for loss in (1, 5):
        child = multiprocessing.get_context("{method}").Process(target=fold, args=(loss,))
        child.start(), child.join()
if __name__ == "__main__":
    {main}
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "main", "values"),
    [
        ("fork", "wandb.init(); folds(); wandb.log({'loss': 3})", [3]),
        ("spawn", "wandb.init(); folds(); wandb.summary['loss'] = 3", [3]),
        ("fork", "folds()", [1, 5]),
        ("spawn", "folds()", [1, 5]),
        ("fork", "folds(); import sweep; sweep.report({'loss': 3})", [3]),
    ],
)
def test_folds_in_child_processes(tmp_path, without_ray, method, main, values):
    project = Project(tmp_path)
    (tmp_path / "train.py").write_text(CHILDREN.format(method=method, main=main))
    (tmp_path / "sweep.yaml").write_text(
        f"command: [env, A=b, {sys.executable}, train.py]\n"
        "method: grid\nmetric: {name: loss}\nparameters: {x: {values: [1]}}"
    )
    project.here("--wandb", "sweep.yaml", "sweep.dir=out")
    reports = project.status()["trials"][0]["reports"]
    assert [report["metrics"]["loss"] for report in reports] == values
