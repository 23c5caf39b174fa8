"""What scripts do around a fit: stages, folds, checkpoints, tests and other Trainers."""

import csv
import sys
from pathlib import Path

import pytorch_lightning as pl
import torch
from pytorch_lightning import callbacks, loggers
from pytorch_lightning.cli import LightningCLI
from torch.utils.data import DataLoader

from support.recipes.base import Net, fit, points, recipe, trainer


@recipe
def test_of_the_best_checkpoint():
    keeper = callbacks.ModelCheckpoint(monitor="val/loss", mode="max", save_top_k=2, save_last=True)
    fitter = trainer(keeper, logger=loggers.TensorBoardLogger("logs"))
    fitter.fit(Net())
    kept = sorted(float(score) for score in keeper.best_k_models.values())
    return fitter.test(ckpt_path="best", verbose=False), keeper.best_model_score, kept


@recipe
def checkpoints_in_a_new_folder_each_run():
    folder = f"run-{len(list(Path().glob('run-*')))}"
    keeper = callbacks.ModelCheckpoint(folder, monitor="val/loss", mode="max")
    fit(Net(), keeper)
    return Net.load_from_checkpoint(keeper.best_model_path), keeper.best_model_score


@recipe
def default_checkpoint_after_weights_are_averaged():
    fitter = trainer(callbacks.WeightAveraging())
    fitter.fit(Net())
    return fitter.test(ckpt_path="best", verbose=False)


@recipe
def score_read_from_the_csv_log():
    logger = loggers.CSVLogger("logs")
    fitter = trainer(callbacks.LearningRateMonitor(), logger=logger, log_every_n_steps=2)
    logger.log_hyperparams({"note": "before the fit"})
    fitter.fit(Net())
    with Path(logger.log_dir, "metrics.csv").open() as file:
        return list(csv.DictReader(file))


@recipe
def folds():
    losses = []
    for fold in range(2):
        data = DataLoader(points(seed=fold), 4, shuffle=True), DataLoader(points(8, 5 + fold), 8)
        losses.append(fit(Net(), data=data, max_epochs=2)[1]["val/loss"])
    return losses


@recipe
def two_stages_with_two_trainers():
    model = Net()
    model.backbone.requires_grad_(False)
    fit(model, max_steps=6)
    model.backbone.requires_grad_(True)
    model.lr /= 5
    return fit(model, max_epochs=2)


@recipe(slow=True)
def one_trainer_fitted_twice():
    model, fitter = Net(), trainer(max_epochs=2)
    fitter.fit(model)
    fitter.fit_loop.max_epochs = 4
    fitter.fit(model)
    return model, fitter.global_step


@recipe
def validate_then_fit_then_test_and_predict():
    model, fitter = Net(), trainer(max_epochs=2)
    before = fitter.validate(model, verbose=False)
    fitter.fit(model)
    return before, trainer().test(model, verbose=False), fitter.predict(model), torch.rand(1)


@recipe
def linear_probe_by_a_trainer_in_a_callback():
    class Probe(pl.Callback):
        def on_train_epoch_end(self, _, model):
            probe, inner = Net(), trainer(max_epochs=1, default_root_dir="probe")
            probe.backbone.load_state_dict(model.backbone.state_dict())
            inner.fit(probe)
            model.log("probe/loss", inner.test(ckpt_path="best", verbose=False)[0]["test/loss"])

    return fit(Net(), Probe(), max_epochs=2)


@recipe(slow=True)
def callbacks_from_the_model():
    class Configured(Net):
        def configure_callbacks(self):
            stopper = callbacks.EarlyStopping("val/loss", patience=2, min_delta=10)
            return [stopper, callbacks.ModelCheckpoint(monitor="val/loss", mode="max")]

    model, metrics = fit(Configured(), max_epochs=9)
    return model, metrics, model.trainer.checkpoint_callback.best_model_score


@recipe(slow=True)
def batch_size_finder():
    class Sized(Net):
        batch_size = 2

        def train_dataloader(self):
            return DataLoader(points(32), self.batch_size, shuffle=True)

    return fit(Sized(), callbacks.BatchSizeFinder(max_trials=2, steps_per_trial=1), max_epochs=2)


@recipe
def steps_that_end_before_any_validation():
    class Counting(Net):
        validations = 0

        def on_validation_end(self):
            self.validations += 1

    keeper = callbacks.ModelCheckpoint(monitor="val/loss", save_on_train_epoch_end=False)
    model, metrics = fit(Counting(), keeper, max_steps=3)
    return model, metrics, model.validations, keeper.best_model_path, torch.rand(1)


@recipe
def command_line_interface():
    del sys.argv[1:]
    arguments = ["fit", "--model.lr=0.02", "--trainer.max_epochs=2", "--seed_everything=3"]
    arguments += ["--trainer.accelerator=cpu", "--optimizer=SGD", "--optimizer.lr=0.1"]
    return LightningCLI(Net, args=arguments).model
