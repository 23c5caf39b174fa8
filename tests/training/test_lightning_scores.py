"""What the integration tells the session besides the metrics: progress, direction and results."""

from copy import deepcopy

import pytest
import pytorch_lightning as pl
import torch
import torchmetrics
from torch.utils.data import DataLoader

import sweep
from support.lightning_trials import attempt, regression, two_ranks

pytestmark = pytest.mark.filterwarnings("ignore")
Model = regression(pl)


def fit(model, **options):
    trainer = pl.Trainer(**{"logger": False, "max_epochs": 2, **options})
    trainer.fit(model)
    return trainer


@pytest.mark.parametrize(
    ("losses", "smooths", "value"),
    [([3, 1] * 3 + [4, 0], True, 2), ([3, 1] * 3 + [4, 0], False, 0), (range(8, 0, -1), True, 1)],
    ids=["noisy", "as the user says", "smooth"],
)
def test_an_epochs_last_batch_is_not_its_score(tmp_path, losses, smooths, value):
    class Batches(Model):
        def training_step(self, batch, index):
            self.log("train/loss", float(losses[index] + self.current_epoch))
            return self.loss(batch)

    run = attempt(lambda: fit(Batches()), tmp_path, metric="train/loss", smooths=smooths)
    assert run.curve("train/loss") == [value, value + 1]


class Stream(Model):
    def train_dataloader(self):
        class Batches:
            def __iter__(self):
                return iter([[torch.ones(2, 1)]] * 4)

        return Batches()


@pytest.mark.parametrize(
    ("model", "options", "shares"),
    [
        (Model, {"max_epochs": 4, "max_steps": 1000}, [0.25, 0.5, 0.75, 1]),
        (Model, {"max_epochs": 9, "max_steps": 20}, [0.4, 0.8]),
        (Model, {"val_check_interval": 3}, [3 / 16, 6 / 16, 11 / 16, 14 / 16]),
        (Model, {"max_epochs": -1, "max_steps": 8, "accumulate_grad_batches": 2}, [0.5, 1]),
        (Model, {"max_time": {"days": 1000}}, [0.5, 1]),
        (Model, {"max_epochs": -1, "max_time": {"seconds": 0}, "min_steps": 1}, [1]),
        (Stream, {"val_check_interval": 2}, [None, 0.5, 0.75, 1]),
    ],
)
def test_progress_is_by_the_nearest_limit(model, options, shares, tmp_path):
    run = attempt(lambda: fit(model(), **options), tmp_path)
    assert [report.progress for report in run.reports] == shares


def test_an_unbounded_fit_has_no_progress(tmp_path):
    run = attempt(lambda: fit(Model(), max_epochs=-1), tmp_path, stop_at=2)
    assert [report.progress for report in run.reports] == [None, None]


@pytest.mark.parametrize("size", [1, 3, 7])
def test_progress_at_an_epochs_end_is_the_same_for_any_batch_size(size, tmp_path):
    class Sized(Model):
        def train_dataloader(self):
            return DataLoader(super().train_dataloader().dataset, batch_size=size)

    run = attempt(lambda: fit(Sized(), max_epochs=3), tmp_path)
    assert [report.progress for report in run.reports] == [1 / 3, 2 / 3, 1]


@pytest.mark.parametrize("hook", ["on_train_epoch_end", "on_validation_epoch_end"])
def test_a_hooks_own_report_has_its_fit_and_progress(hook, tmp_path):
    reporting = type("Reporting", (Model,), {hook: lambda self: sweep.report({"val/loss": 0})})

    def task():
        for _ in range(2):
            fit(reporting(), num_sanity_val_steps=0)
        sweep.report({"val/loss": 0})

    told = [(report.fit, report.progress) for report in attempt(task, tmp_path).reports]
    assert told == [(0, 0.5), (0, 1), (1, 0.5), (1, 1), (None, None)]


def test_who_says_which_direction_is_better(tmp_path):
    class ErrorRate(torchmetrics.classification.BinaryAccuracy):
        def compute(self):
            return 1 - super().compute()

    class Scoring(Model):
        def __init__(self):
            super().__init__()
            self.scores = torch.nn.ModuleDict(
                {
                    "acc": torchmetrics.Accuracy("binary"),
                    "error": ErrorRate(),
                    "complement": 1 - torchmetrics.Accuracy("binary"),
                    "mislabelled": type(
                        "WordInfoPreserved", (torchmetrics.MeanSquaredError,), {}
                    )(),
                    "mse": torchmetrics.MeanSquaredError(),
                }
            )
            both = {"quality": torchmetrics.F1Score("binary"), "error": ErrorRate()}
            self.collection = torchmetrics.MetricCollection(both, prefix="val/")

        def validation_step(self, batch, index):
            self.log_dict(self.collection(torch.ones(2), torch.ones(2)))
            self.log_dict({"val/loss": 1.0, "kept": 1.0, "watched": 1.0})
            for name, metric in self.scores.items():
                metric.update(torch.ones(2), torch.ones(2))
                self.log(name, metric)

        def configure_callbacks(self):
            return [
                pl.callbacks.ModelCheckpoint(monitor="kept", mode="max"),
                pl.callbacks.ModelCheckpoint(monitor="val/loss"),
                pl.callbacks.EarlyStopping("watched", mode="max"),
                pl.callbacks.EarlyStopping("acc"),
            ]

    assert attempt(lambda: fit(Scoring()), tmp_path).reports[0].directions == {
        ("acc", "max", "BinaryAccuracy.higher_is_better"),
        ("acc", "min", 'EarlyStopping(mode="min")'),
        ("mse", "min", "MeanSquaredError.higher_is_better"),
        ("val/quality", "max", "BinaryF1Score.higher_is_better"),
        ("val/loss", "min", 'ModelCheckpoint(mode="min")'),
        ("kept", "max", 'ModelCheckpoint(mode="max")'),
        ("watched", "max", 'EarlyStopping(mode="max")'),
    }


class Headed(Model):
    def __init__(self, backbone=None):
        super().__init__()
        self.backbone = backbone or torch.nn.Linear(1, 8)
        self.layer = torch.nn.Sequential(self.backbone, torch.nn.Linear(8, 1))


def worst_checkpoint():
    """Keeps the first epoch's weights, since the loss falls."""
    return pl.callbacks.ModelCheckpoint(monitor="val/loss", mode="max")


def reset(model, initial, best):
    for layer in model.layer:
        layer.reset_parameters()
    return model


def loaded(model, state):
    model.load_state_dict(state)
    return model


NEXT_MODELS = {
    "the same module": (True, lambda model, initial, best: model),
    "a copy of the result": (True, lambda model, *_: loaded(Headed(), model.state_dict())),
    "its best checkpoint": (True, lambda model, initial, best: Headed.load_from_checkpoint(best)),
    "a new head": (True, lambda model, *_: Headed(model.backbone)),
    "a new module": (False, lambda *_: Headed()),
    "a copy of the start": (False, lambda model, initial, best: deepcopy(initial)),
    "the start reloaded": (False, lambda model, initial, best: loaded(model, initial.state_dict())),
    "reset parameters": (False, reset),
}


@pytest.mark.parametrize(("stage", "make"), NEXT_MODELS.values(), ids=NEXT_MODELS)
def test_a_fit_is_a_stage_if_it_continues_trained_weights(stage, make, tmp_path):
    def task():
        initial, keeper = Headed(), worst_checkpoint()
        fit(model := deepcopy(initial), callbacks=[keeper])
        fit(make(model, initial, keeper.best_model_path))

    whole = attempt(task, tmp_path)
    assert [report.stage for report in whole.reports] == [False, False, stage, stage]
    for report in whole.reports[:3]:
        rest = attempt(task, tmp_path, after=report)
        assert [r.stage for r in rest.reports] == [False, False, stage, stage][report.step :]


def test_folds_may_share_a_frozen_backbone_or_start_from_one_checkpoint(tmp_path):
    def frozen():
        backbone = torch.nn.Linear(1, 8).requires_grad_(False)
        return [fit(Headed(backbone), max_epochs=1) for _ in range(2)]

    def pretrained():
        path = fit(Headed(), max_epochs=1).checkpoint_callback.best_model_path
        for _ in range(2):
            pl.Trainer(logger=False, max_epochs=2).fit(Headed(), ckpt_path=path)

    assert [r.stage for r in attempt(frozen, tmp_path).reports] == [False, False]
    assert [r.stage for r in attempt(pretrained, tmp_path).reports] == [False, True, False]


@pytest.mark.parametrize(
    ("options", "given", "step"),
    [
        ({}, lambda model, best: {"model": model}, None),
        ({}, lambda model, best: {"ckpt_path": "best"}, 1),
        ({"precision": "64-true"}, lambda model, best: {"ckpt_path": "best"}, 1),
        ({}, lambda model, best: {"model": Model.load_from_checkpoint(best)}, 1),
        ({}, lambda model, best: {"model": Model()}, 0),
        ({"max_steps": 20, "val_check_interval": 8}, lambda model, best: {"model": model}, None),
    ],
)
def test_final_metrics_name_the_step_of_their_weights(options, given, step, tmp_path):
    def task():
        model, keeper = Model(), worst_checkpoint()
        trainer = fit(model, callbacks=[keeper], max_epochs=3, **options)
        trainer.test(**given(model, keeper.best_model_path), verbose=False)

    whole = attempt(task, tmp_path)
    rest = attempt(task, tmp_path, after=whole.reports[1])
    assert whole.final_steps == rest.final_steps == ({} if step is None else {"test/loss": step})


def test_averaged_weights_in_the_tasks_checkpoint_belong_to_their_step(tmp_path):
    def task():
        fit(Model(), callbacks=[pl.callbacks.WeightAveraging(), keeper := worst_checkpoint()])
        pl.Trainer(logger=False).test(Model.load_from_checkpoint(keeper.best_model_path))

    run = attempt(task, tmp_path)
    assert (run.final, run.final_steps) == ({"test/loss": run.curve()[0]}, {"test/loss": 1})


def test_only_results_after_training_are_final(tmp_path):
    class Quiet(Model):
        def test_step(self, batch, index):
            self.log("test/size", batch[0].sum(), logger=False)

    def task():
        model = Quiet()
        pl.Trainer(logger=False).validate(model, verbose=False)
        fit(model).test(model, verbose=False)

    assert attempt(task, tmp_path).final == {"test/size": 3}
    untrained = attempt(lambda: pl.Trainer(logger=False).validate(Model()), tmp_path)
    assert (untrained.final, untrained.reports) == (untrained.result[0], [])


@pytest.mark.parametrize("same_model", [True, False])
def test_the_last_stages_result_is_the_tasks_but_the_last_folds_is_not(same_model, tmp_path):
    def task():
        first = Model()
        models = [first, first if same_model else Model()]
        return [fit(model).test(model, verbose=False)[0] for model in models]

    run = attempt(task, tmp_path, metric="test/loss")
    assert run.final == (run.result[1] if same_model else {})
    assert same_model or "such as their mean" in run.unscored


@pytest.mark.parametrize(
    "limits",
    [
        {"max_steps": 5},
        {"check_val_every_n_epoch": 3},
        {"max_time": {"seconds": 0}, "min_steps": 2, "check_val_every_n_epoch": 2},
    ],
)
def test_a_fit_that_ends_before_any_validation_is_scored(limits, tmp_path):
    def task():
        model = Model()
        trainer = fit(model, **limits)
        return dict(trainer.callback_metrics), trainer.validate(model, verbose=False)[0]

    run = attempt(task, tmp_path)
    (report,) = run.reports
    assert run.result == ({}, report.metrics)
    assert report.last
    assert attempt(task, tmp_path, after=report).result == run.result


def test_a_last_validation_that_fails_gives_the_reason(tmp_path):
    class Failing(Model):
        def validation_step(self, batch, index):
            raise KeyError("prototypes")

    run = attempt(lambda: fit(Failing(), max_steps=5, num_sanity_val_steps=0), tmp_path)
    assert (run.reports, run.result.global_step) == ([], 5)
    assert "step 5" in run.unscored and "prototypes" in run.unscored


class Various(Model):
    def validation_step(self, batch, index):
        self.log_dict({"int": 2, "bool": True, "nested": torch.tensor([[1.5]])})
        self.log("half", torch.tensor(0.5, dtype=torch.bfloat16))
        self.log("double", torch.tensor(0.1, dtype=torch.float64), reduce_fx="max")
        self.log("per batch", 1.0, on_step=True, on_epoch=False)

    def on_train_epoch_end(self):
        written = {"float": 0.25, "vector": torch.ones(3), "text": "1", "mapping": {"a": 1}}
        self.trainer.callback_metrics.update(written)


def test_every_single_number_is_reported(tmp_path):
    run = attempt(lambda: fit(Various()), tmp_path, metric="float")
    expected = {"int": 2, "bool": 1, "nested": 1.5, "half": 0.5, "double": 0.1, "float": 0.25}
    assert (run.reports[-1].metrics, run.unscored) == (pytest.approx(expected), None)


@pytest.mark.parametrize(
    ("metric", "fix"), [("vector", "its mean"), ("per batch", "on_epoch=True")]
)
def test_a_metric_that_cannot_be_a_score_gives_the_reason(metric, fix, tmp_path):
    assert fix in attempt(lambda: fit(Various()), tmp_path, metric=metric).unscored


@pytest.mark.slow
def test_two_workers_reduce_results_and_may_make_trainers_on_one_rank(tmp_path):
    class Probing(Model):
        def test_step(self, batch, index):
            self.log("test/mean", batch[0].mean())

        def on_train_epoch_end(self):
            if self.global_rank == 0:
                fit(Model(), devices=1)

    def task():
        model = Probing()
        trainer = fit(model, devices=2, max_steps=3)
        trainer.test(model, verbose=False)
        if trainer.is_global_zero:
            pl.Trainer(devices=1, logger=False).test(Model(), verbose=False)

    first, second = two_ranks(task, tmp_path)
    assert (first.steps, second.curve()) == ([1], first.curve())
    assert second.final == {"test/mean": 1.5}
    assert first.final.keys() == {"test/mean", "test/loss"}
