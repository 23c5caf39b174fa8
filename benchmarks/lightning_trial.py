"""The Lightning trial that overhead.py times, for sweep and for stock Tune."""

import time
from collections.abc import Callable, Mapping
from typing import Any

import pytorch_lightning as pl
import torch
from torch.utils.data import DataLoader
from workloads import note

REPORTS = 50


class Model(pl.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)

    def training_step(self, batch: torch.Tensor) -> torch.Tensor:
        return self.layer(batch).square().mean()

    def validation_step(self, batch: torch.Tensor) -> None:
        self.log("val/loss", self.training_step(batch))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters())


def trial(log: str, report: Callable[[dict[str, float]], None], reports: int = REPORTS) -> None:
    note(log, "first line")
    data: Any = torch.ones(4, 1)
    trainer = pl.Trainer(max_epochs=1, logger=False, enable_checkpointing=False)
    trainer.fit(Model(), DataLoader(data), DataLoader(data))
    started = time.perf_counter()
    for _ in range(reports):
        report({"val/loss": 1.0})
    note(log, "end", report=(time.perf_counter() - started) / reports)


def ours(cfg: Any) -> None:
    import sweep

    trial(cfg.log, sweep.report)


def stock_single(config: Mapping[str, Any]) -> None:
    from ray import tune

    trial(config["log"], tune.report)


def stock_worker(config: Mapping[str, Any]) -> None:
    import ray.train

    trial(config["log"], ray.train.report, reports=3)  # Train takes one every 2 s
