"""One process: what is reported, when, and how a trial goes on from it."""

import signal
from pathlib import Path

import pytest
import pytorch_lightning as pl
import torch
from omegaconf import OmegaConf

import sweep
from support.lightning_trials import attempt, regression

pytestmark = pytest.mark.filterwarnings("ignore")
Model = regression(pl)


def fitting(model_class=Model, package=pl, callbacks=list, **options):
    def task():
        model = model_class()
        package.Trainer(**{"logger": False, **options}, callbacks=callbacks()).fit(model)
        return model

    return task


@pytest.mark.parametrize("name", ["pytorch_lightning", "lightning.pytorch"])
def test_reports_each_validation_and_nothing_else(name, tmp_path, capsys):
    package = pytest.importorskip(name)

    def task():
        trainer, model = package.Trainer(max_epochs=3), regression(package)()
        trainer.validate(model, verbose=False)
        trainer.fit(model)
        return trainer.test(ckpt_path="best", verbose=False)[0]["test/loss"]

    run = attempt(task, tmp_path)
    assert [(r.step, r.last) for r in run.reports] == [(1, False), (2, False), (3, True)]
    assert run.result == pytest.approx(run.curve()[-1])
    assert capsys.readouterr().out == ""
    assert (tmp_path / "trial/lightning_logs/version_0").is_dir()
    assert not list((tmp_path / "trial").rglob("*.ckpt"))
    saved = torch.load(run.reports[1].checkpoint / "checkpoint.ckpt", weights_only=True)
    assert saved["global_step"] == 16


class Plateau(Model):
    """Shuffles, and halves its rate at every epoch but the first."""

    shuffle = True

    def configure_optimizers(self):
        optimizer = super().configure_optimizers()
        scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, "max", 0.5, patience=0)
        return {"optimizer": optimizer, "lr_scheduler": scheduler, "monitor": "val/loss"}


@pytest.mark.parametrize(
    ("model", "options", "steps"),
    [
        (Plateau, {"max_epochs": 3}, 3),
        (Plateau, {"max_epochs": 3, "max_steps": 100}, 3),
        (Model, {"max_steps": 20}, 2),
        (Model, {"max_epochs": 5, "check_val_every_n_epoch": 2}, 2),
        (Model, {"max_epochs": 2, "accumulate_grad_batches": 3}, 2),
    ],
)
def test_a_resumed_trial_is_the_unbroken_one(model, options, steps, tmp_path):
    task = fitting(model, **options)
    whole = attempt(task, tmp_path)
    assert [r.last for r in whole.reports] == [False] * (steps - 1) + [True]
    for report in whole.reports:
        rest = attempt(task, tmp_path, after=report)
        assert rest.steps == whole.steps[report.step :]
        assert rest.curve() == whole.curve()[report.step :]
        assert torch.equal(rest.result.layer.weight, whole.result.layer.weight)


@pytest.mark.parametrize(
    ("model", "options", "validations"),
    [
        (Plateau, {"max_epochs": 2, "val_check_interval": 0.5}, [4, 8, 12, 16]),
        (Model, {"max_epochs": 2, "val_check_interval": 3}, [3, 6, 11, 14]),
        (
            Model,
            {"max_steps": 17, "val_check_interval": 5, "check_val_every_n_epoch": None},
            [5, 10, 15],
        ),
    ],
)
def test_resumes_in_mid_epoch(model, options, validations, tmp_path):
    task = fitting(model, **options)
    whole = attempt(task, tmp_path)
    assert [r.last for r in whole.reports] == [False] * (len(validations) - 1) + [True]

    def rate(run):
        return run.result.trainer.optimizers[0].param_groups[0]["lr"]

    for report, batches in zip(whole.reports, validations, strict=True):
        assert torch.load(report.checkpoint / "checkpoint.ckpt")["global_step"] == batches
        rest = attempt(task, tmp_path, after=report)
        assert rest.steps == whole.steps[report.step :]
        assert rest.result.batches == whole.result.batches
        assert rate(rest) == rate(whole)


class EpochEnd(Model):
    def on_train_epoch_end(self):
        self.log("late", float(self.current_epoch))

    def on_validation_epoch_end(self):
        self.log("whole", 10.0 + self.current_epoch)


@pytest.mark.parametrize("options", [{}, {"limit_val_batches": 0}, {"val_check_interval": 3}])
def test_a_metric_logged_at_the_end_of_the_epoch(options, tmp_path):
    run = attempt(fitting(EpochEnd, max_epochs=2, **options), tmp_path, metric="late")
    assert run.curve("late") == [0, 1]
    assert [r.last for r in run.reports] == [False, True]


def test_a_metric_logged_at_the_end_of_validation(tmp_path):
    assert attempt(fitting(EpochEnd, max_epochs=2), tmp_path).curve("whole") == [10, 11]


def test_pruning_leaves_the_task_whatever_min_epochs_says(tmp_path):
    model = Model()

    def task():
        pl.Trainer(min_epochs=5, max_epochs=9, logger=False).fit(model)
        pytest.fail("the task went on")

    run = attempt(task, tmp_path, stop_at=2)
    assert run.stopped
    assert len(model.batches) == 16


def test_early_stopping_marks_the_last_step_and_survives_a_resume(tmp_path):
    def stopper():
        return [pl.callbacks.EarlyStopping("val/loss", mode="max", patience=2)]

    task = fitting(max_epochs=9, callbacks=stopper)
    whole = attempt(task, tmp_path)
    assert [r.last for r in whole.reports] == [False, False, True]
    assert attempt(task, tmp_path, after=whole.reports[1]).steps == [3]
    ended = attempt(task, tmp_path, after=whole.reports[2])
    assert (ended.steps, ended.result.batches) == ([], whole.result.batches)
    assert ended.result.trainer.callback_metrics["val/loss"] == whole.curve()[-1]


def test_the_projects_checkpoint_callback_remembers_its_best(tmp_path):
    def saver():
        return [pl.callbacks.ModelCheckpoint(monitor="val/loss", mode="max")]

    task = fitting(max_epochs=3, logger=True, callbacks=saver)
    first = attempt(task, tmp_path, stop_at=2)
    rest = attempt(task, tmp_path, after=first.reports[-1])
    best = Path(rest.result.trainer.checkpoint_callback.best_model_path)
    assert best.name == "epoch=0-step=8.ckpt"
    assert list((tmp_path / "trial").rglob("*.ckpt")) == [best]


def test_resumes_from_a_checkpoint_with_configs_and_modules(tmp_path):
    class Rich(Model):
        def on_save_checkpoint(self, checkpoint):
            checkpoint["more"] = OmegaConf.create({"a": 1}), torch.nn.Linear(1, 1)

    task = fitting(Rich, max_epochs=2)
    assert attempt(task, tmp_path, after=attempt(task, tmp_path).reports[0]).steps == [2]


def test_a_model_that_cannot_be_pickled_is_still_scored(tmp_path):
    class Local(Model):
        def on_save_checkpoint(self, checkpoint):
            checkpoint["more"] = lambda: 0

    with pytest.warns(UserWarning, match="no checkpoints"):
        run = attempt(fitting(Local, max_epochs=2), tmp_path)
    assert [(r.step, r.checkpoint) for r in run.reports] == [(1, None), (2, None)]


def test_the_users_checkpoint_starts_only_a_fresh_trial(tmp_path):
    start = attempt(fitting(max_epochs=1), tmp_path).reports[0].checkpoint / "checkpoint.ckpt"

    def task():
        model = Model()
        pl.Trainer(max_epochs=3, logger=False).fit(model, None, None, None, start)
        return {epoch for epoch, _ in model.batches}

    fresh = attempt(task, tmp_path)
    assert (fresh.result, fresh.steps) == ({1, 2}, [1, 2])
    start.unlink()
    rest = attempt(task, tmp_path, after=fresh.reports[0])
    assert (rest.result, rest.steps) == ({1, 2}, [2])
    assert [r.progress for r in fresh.reports + rest.reports] == [0.5, 1, 1]


def test_a_second_trainer_goes_on_counting_and_each_resumes_its_own_model(tmp_path):
    def task():
        return fitting(max_epochs=2)(), fitting(Plateau, max_epochs=2)()

    whole = attempt(task, tmp_path)
    assert whole.steps == [1, 2, 3, 4]
    for report in whole.reports:
        rest = attempt(task, tmp_path, after=report)
        assert rest.steps == whole.steps[report.step :]
        assert [r.fit for r in rest.reports] == [0, 0, 1, 1][report.step :]
        assert torch.equal(rest.result[0].layer.weight, whole.result[0].layer.weight)


@pytest.mark.parametrize("by_callback", [False, True])
def test_a_search_for_the_learning_rate_is_not_a_step(by_callback, tmp_path):
    def task():
        model = Model()
        model.lr = 0.1
        finders = [pl.callbacks.LearningRateFinder(num_training_steps=14)] if by_callback else []
        trainer = pl.Trainer(max_epochs=2, logger=False, callbacks=finders)
        if not by_callback:
            pl.tuner.Tuner(trainer).lr_find(model, num_training=14)
        trainer.fit(model)
        return trainer.global_step

    whole = attempt(task, tmp_path)
    rest = attempt(task, tmp_path, after=whole.reports[0])
    assert (whole.steps, whole.result) == ([1, 2], 16)
    assert (rest.steps, rest.result) == ([2], 16)


def test_a_model_that_reports_by_itself_is_not_reported_twice(tmp_path):
    class Reporting(Model):
        def on_train_epoch_end(self):
            sweep.report({"val/loss": self.current_epoch})

    assert attempt(fitting(Reporting, max_epochs=2), tmp_path).curve() == [0, 1]


def test_slurm_and_signals_are_left_alone_only_inside_a_trial(tmp_path, monkeypatch):
    class Watching(Model):
        def on_train_start(self):
            self.handler = signal.getsignal(signal.SIGTERM)

    task = fitting(Watching, max_epochs=1, enable_checkpointing=False, accelerator="cpu")
    before = signal.getsignal(signal.SIGTERM)
    with monkeypatch.context() as patch:
        patch.setenv("SLURM_NTASKS", "4")
        assert attempt(task, tmp_path).result.handler == before
    outside = task()
    assert outside.handler != before
    assert outside.trainer.progress_bar_callback is not None
