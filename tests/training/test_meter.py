"""The parameters, seconds and memory that a trial offers as metrics."""

import subprocess
import sys

import pytest
import pytorch_lightning as pl
import torch

from support.lightning_trials import attempt, forked, regression, two_ranks
from support.project import Project
from sweep import current_trial, report
from sweep.trial import meter
from sweep.trial.snapshot import Snapshot

MB = 2**20
Regression = regression(pl)


def fit(model, **options):
    plain = {"max_epochs": 3, "limit_train_batches": 1, "logger": False}
    pl.Trainer(enable_progress_bar=False, **plain | options).fit(model)


class Hungry(Regression):
    """Its last rank holds 200 MB for a moment of the second epoch."""

    def on_train_epoch_start(self):
        if self.current_epoch == 1 and self.global_rank == self.trainer.world_size - 1:
            torch.ones(200 * MB, dtype=torch.uint8, device=self.device)


def test_only_the_names_that_the_sweep_needs_are_added(tmp_path):
    def names(*others):
        run = attempt(lambda: fit(Regression(), max_epochs=1), tmp_path, other_metrics=others)
        return set(run.reports[0].metrics)

    assert names() == {"val/loss"}
    assert names("step_seconds", "size") == {"val/loss", "step_seconds"}


def test_parameters_count_lazy_and_frozen_ones_and_tied_ones_once(tmp_path):
    class Mixed(Regression):
        def __init__(self):
            super().__init__()
            self.lazy, self.tied = torch.nn.LazyLinear(3), torch.nn.Linear(1, 1, bias=False)
            self.tied.weight = self.layer.weight
            self.layer.bias.requires_grad_(False)

        def loss(self, batch):
            return super().loss(batch) + self.lazy(batch[0]).sum()

    def task():
        fit(Mixed(), max_epochs=1, num_sanity_val_steps=0)
        report({"val/loss": 0})

    assert attempt(task, tmp_path, other_metrics=("parameters",)).curve("parameters") == [8, 8]


def test_a_model_that_is_to_be_sharded_is_counted_whole():
    model, counter = torch.nn.Linear(3, 1), meter.Meter(["parameters"])
    counter.watch(lambda: model, sharded=True)
    model.weight.data = torch.empty(0)
    assert counter.end_step({}) == {"parameters": 4}


def test_a_value_that_the_task_has_logged_wins_from_then_on(tmp_path):
    def task():
        report({"val/loss": 1, "parameters": 7})
        fit(Regression(), max_epochs=1)

    assert attempt(task, tmp_path, other_metrics=("parameters",)).curve("parameters") == [7, 7]


def test_as_the_first_objective_it_changes_no_step(tmp_path):
    def task():
        fit(Regression(), max_epochs=1, limit_train_batches=5, val_check_interval=2)

    run = attempt(task, tmp_path, metric="parameters", other_metrics=("val/loss",))
    assert (run.curve(), run.curve("parameters")) == (attempt(task, tmp_path).curve(), [2, 2])


def test_seconds_are_the_median_of_training_alone_and_outlast_a_resume(tmp_path, monkeypatch):
    spent = []
    monkeypatch.setattr(meter, "monotonic", lambda: sum(spent))

    class Timed(Regression):
        def on_train_start(self, *_):
            spent.append(1000)

        on_save_checkpoint = on_train_start

        def on_train_epoch_start(self):
            spent.append([9, 2, 4, 7, 8][self.current_epoch])

    def seconds(**options):
        options |= {"other_metrics": ("step_seconds",), "on_report": lambda _: spent.append(500)}
        return attempt(lambda: fit(Timed(), max_epochs=5), tmp_path, **options)

    whole = seconds()
    assert whole.curve("step_seconds") == [9, 2, 4, 4, 7]
    assert seconds(after=whole.reports[2]).curve("step_seconds") == [4, 7]


@pytest.mark.slow
def test_the_peak_is_the_largest_ranks_and_outlasts_a_resume(tmp_path):
    def first_rank(**options):
        needed = ("peak_memory", "parameters")
        return two_ranks(lambda: fit(Hungry()), tmp_path, other_metrics=needed, **options)[0]

    whole = first_rank()
    before, peak, after = whole.curve("peak_memory")
    assert (peak - before, after) == pytest.approx((200 * MB, peak), abs=30 * MB)
    assert first_rank(after=whole.reports[1]).curve("peak_memory") == [peak]
    assert whole.curve("parameters") == [2, 2, 2]


def test_the_peak_leaves_out_our_snapshots(tmp_path):
    def growth():
        weights, gauge = torch.ones(100 * MB, dtype=torch.uint8), meter.Meter(["peak_memory"])
        gauge.watch(torch.nn.Identity, sharded=False)
        before = gauge.end_step({})["peak_memory"]
        Snapshot(weights)
        return gauge.end_step({})["peak_memory"] - before

    assert forked([growth], tmp_path)[0] < 30 * MB


def test_a_childs_peak_is_not_its_parents():
    held = torch.ones(200 * MB, dtype=torch.uint8)
    script = "from sweep.trial.meter import _peak_resident; print(_peak_resident())"
    assert 0 < int(subprocess.check_output([sys.executable, "-c", script])) < held.nbytes


@pytest.mark.slow
def test_a_task_offers_them_in_a_sweep_and_in_a_replay(tmp_path, without_ray):
    options = {"metric": ["parameters", "val/loss"], "direction": ["min", "min"], "trials": 1}
    project = Project(tmp_path, task="support.torch_tasks.lightning", steps=1, sweep=options)
    project.run_here()
    assert project.status()["trials"][0]["reports"][0]["metrics"].keys() == set(options["metric"])
    assert "step 1: parameters = 2.0" in project.command("replay", project.dir)


@pytest.mark.slow
@pytest.mark.cluster
@pytest.mark.long
def test_so_does_a_transformers_script_that_a_command_starts(tmp_path, without_ray):
    project = Project(tmp_path)
    (tmp_path / "train.py").write_text(
        "from omegaconf import OmegaConf\nfrom support import loops\n"
        "loops.transformers(OmegaConf.create({'x': 0, 'acts': {}, 'side_log': 'side.jsonl'}))"
    )
    asked = ["sweep.metric=[parameters,eval/score]", "sweep.direction=[min,min]", "+x=choice(1)"]
    asked += ["sweep.constraints=['step_seconds < 600','peak_memory < 1e11']", "sweep.dir=out"]
    project.here(*asked, "--", "env", sys.executable, "train.py")
    reports = [each["metrics"] for each in project.status()["trials"][0]["reports"]]
    assert [each["parameters"] for each in reports] == [25] * 4
    assert all(each.keys() >= {"step_seconds", "peak_memory", "eval/score"} for each in reports)


@pytest.mark.gpu
def test_on_a_gpu_the_peak_is_the_allocators(tmp_path):
    def task():
        torch.cuda.reset_peak_memory_stats(current_trial().device)
        fit(Hungry())

    options = {"trial": {"device": "cuda:0"}, "other_metrics": ("peak_memory",)}
    whole = attempt(task, tmp_path, **options)
    before, peak, _ = whole.curve("peak_memory")
    assert peak == torch.cuda.max_memory_allocated(0) == pytest.approx(before + 200 * MB, abs=MB)
    assert attempt(task, tmp_path, after=whole.reports[1], **options).curve("peak_memory") == [peak]
