"""The Lightning trial that the benchmarks time, for sweep and for stock Tune."""

import math
import time
from collections.abc import Callable, Mapping
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.plugins.environments import TorchElasticEnvironment
from torch.utils.data import DataLoader
from workloads import note

REPORTS, EPOCHS = 50, 9


class Model(pl.LightningModule):
    """Improves with each epoch. A batch takes `seconds`, as one on a GPU does: without the CPU."""

    def __init__(self, log: str, seconds: float = 0, megabytes: int = 0, floor: float = 0) -> None:
        super().__init__()
        self.side_log, self.seconds, self.floor = log, seconds, floor
        self.layer = torch.nn.Linear(1, 1)
        self.bulk = torch.nn.ParameterList(torch.rand(250_000) for _ in range(megabytes))

    def on_train_start(self) -> None:
        for weights in self.bulk:  # Adam's two moments, without the cost of its steps on a CPU
            moments = {name: torch.rand_like(weights) for name in ("exp_avg", "exp_avg_sq")}
            self.trainer.optimizers[0].state[weights] = {"step": torch.ones(()), **moments}

    def on_train_epoch_start(self) -> None:
        self._note("epoch")

    def training_step(self, batch: torch.Tensor) -> torch.Tensor:
        time.sleep(self.seconds)
        return self.layer(batch).square().mean()

    def validation_step(self, batch: torch.Tensor) -> None:
        self.log("val/loss", self.floor + 1 / (self.current_epoch + 1), sync_dist=True)

    def on_validation_epoch_end(self) -> None:
        self._note("validated")

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters())

    def _note(self, event: str) -> None:
        if self.global_rank == 0:
            note(self.side_log, event, epoch=self.current_epoch, cpu=time.thread_time())


def fit(model: Model, epochs: int, **options: Any) -> None:
    data: Any = torch.ones(4, 1)
    options = {"enable_checkpointing": False, "enable_progress_bar": False} | options
    trainer = pl.Trainer(max_epochs=epochs, logger=False, num_sanity_val_steps=0, **options)
    trainer.fit(model, DataLoader(data), DataLoader(data))


def time_reports(log: str, report: Callable[[dict[str, float]], None], count: int) -> None:
    started = time.perf_counter()
    for _ in range(count):
        report({"val/loss": 1.0})
    note(log, "reported", seconds=(time.perf_counter() - started) / count)


def ours(cfg: Any) -> None:
    import sweep

    if sweep.current_trial().number == cfg.trials:
        return time_reports(cfg.log, sweep.report, REPORTS)
    fit(Model(cfg.log), 1)


def stock_single(config: Mapping[str, Any]) -> None:
    from ray import tune

    if config["number"] == config["trials"]:
        return time_reports(config["log"], tune.report, REPORTS)
    fit(Model(config["log"]), 1)


def stock_worker(config: Mapping[str, Any]) -> None:
    import ray.train

    if config["number"] == config["trials"]:
        return time_reports(config["log"], ray.train.report, 3)  # Train takes one every 2 s
    formed = TorchElasticEnvironment()  # Train sets its variables
    fit(Model(config["log"]), 1, strategy="ddp", devices=2, accelerator="cpu", plugins=[formed])


def large(cfg: Any) -> None:
    """Train a model of `cfg.megabytes` in epochs of 2 s, with or without a ModelCheckpoint."""
    own = {"callbacks": [pl.callbacks.ModelCheckpoint(cfg.own)], "enable_checkpointing": True}
    fit(Model(cfg.log, 0.5, cfg.megabytes), cfg.epochs, **own if cfg.own else {})
    note(cfg.log, "fitted")


def _floor(config: Mapping[str, Any]) -> float:
    return (math.log10(config["lr"]) + 3) ** 2 / 4 + (config["dropout"] - 0.3) ** 2


def searched(config: Mapping[str, Any], **options: Any) -> None:
    """Train for 20 s, to a loss that depends on the point."""
    workers = torch.distributed.get_world_size() if torch.distributed.is_initialized() else 1
    model = Model(config["log"], workers * 20 / EPOCHS / 4, floor=_floor(config))
    fit(model, EPOCHS, **options)


def stock_searched(config: Mapping[str, Any]) -> None:
    from ray import tune

    class Report(pl.Callback):
        def on_validation_end(self, trainer: pl.Trainer, _: Any) -> None:
            tune.report({"val/loss": trainer.callback_metrics["val/loss"].item()})

    searched(config, callbacks=[Report()], accelerator="cpu")
