"""Tasks that train, and keep the side log of `support.tasks`."""

import os
import tempfile
import threading
import time
from pathlib import Path

import pytorch_lightning as pl
import torch
from torch.utils.data import DataLoader

import sweep
from support import tasks
from sweep.record.folder import Folder


class Model(pl.LightningModule):
    def __init__(self, cfg):
        super().__init__()
        self.cfg, self.layer = cfg, torch.nn.Linear(1, 1)
        if cfg.get("spare"):
            self.spare = torch.nn.Linear(1, 1)

    def on_train_epoch_start(self):
        state = next(iter(self.trainer.optimizers[0].state.values()), {})
        tasks.note(
            self.cfg,
            "epoch",
            epoch=self.current_epoch + 1,
            adam_steps=int(state.get("step", 0)),
            wrapper=type(self.trainer.strategy.model).__name__,
            grouped=torch.distributed.is_initialized(),
            device=str(self.device),
            double=self.cfg.double,
        )
        if act := self.cfg.acts.get(f"{sweep.current_trial().number}:{self.current_epoch + 1}"):
            getattr(tasks, act)(self.cfg)

    def training_step(self, batch, index):
        return self.layer(batch).square().mean()

    def validation_step(self, batch, index):
        self.log("val/loss", self.cfg.x + self.global_rank + 1 / (self.current_epoch + 1))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


def loader():
    return DataLoader(torch.ones(4, 1), batch_size=1)


def lightning(cfg):
    pl.Trainer(max_epochs=cfg.steps, logger=False).fit(Model(cfg), loader(), loader())


def ray_train_style(cfg):
    """Trial 0 is written for Ray Train's Lightning classes, trial 1 for its plain loop."""
    import ray.train
    import ray.train.torch

    if sweep.current_trial().number == 1:
        model = ray.train.torch.prepare_model(torch.nn.Linear(1, 1))
        for batch in ray.train.torch.prepare_data_loader(loader()):
            model(batch).sum().backward()
        with tempfile.TemporaryDirectory() as folder:
            torch.save(model.state_dict(), Path(folder, "model.pt"))
            size = ray.train.get_context().get_world_size()
            ray.train.report({"val/loss": -size}, ray.train.Checkpoint.from_directory(folder))
        return

    import lightning.pytorch as unified
    from ray.train import lightning as for_ray

    class Unified(unified.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(1, 1)

        training_step, configure_optimizers = Model.training_step, Model.configure_optimizers

        def validation_step(self, batch, index):
            self.log("val/loss", 1.0)

    trainer = unified.Trainer(
        max_epochs=cfg.steps,
        logger=False,
        devices="auto",
        strategy=for_ray.RayDDPStrategy(),
        plugins=[for_ray.RayLightningEnvironment()],
        callbacks=[for_ray.RayTrainReportCallback()],
    )
    for_ray.prepare_trainer(trainer).fit(Unified(), loader(), loader())


def allocate(cfg):
    """Asks for more of its GPU than `cfg.x` of it."""
    device = sweep.current_trial().device
    total = torch.cuda.get_device_properties(device).total_memory
    return float(torch.empty(int(total * cfg.x), dtype=torch.uint8, device=device).is_cuda)


class Large(pl.LightningModule):
    """Too large to be stored with each report. Its weights count the steps that it has taken."""

    def __init__(self, cfg=None):
        super().__init__()
        self.cfg, self.counter = cfg, torch.nn.Parameter(torch.zeros(1_200_000))

    def on_train_epoch_start(self):
        tasks.note(self.cfg, "epoch", epoch=self.current_epoch + 1, device=str(self.device))
        if act := self.cfg.acts.get(f"{sweep.current_trial().number}:{self.current_epoch + 1}"):
            getattr(tasks, act)(self.cfg)

    def training_step(self, batch, index):
        return -self.counter.sum()

    def validation_step(self, batch, index):
        self.log("val/loss", self.cfg.x + (self.counter[0] - 3).abs(), sync_dist=True)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1.0)


def large(cfg):
    """Its best step is the third. With `cfg.held`, that checkpoint is never stored at first."""
    trial, put = sweep.current_trial(), Folder.put

    def held_back(folder, source, rel, **options):
        if rel.endswith("/step-3.1") and cfg.get("held"):
            threading.Event().wait()
        put(folder, source, rel, **options)

    Folder.put = held_back
    trainer = pl.Trainer(max_epochs=cfg.steps, logger=False, num_sanity_val_steps=0)
    data = DataLoader(torch.ones(trial.world_size, 1))
    trainer.fit(Large(cfg), data, data)


def train_calls(cfg):
    """Note what Ray Train's calls answer."""
    import ray.train
    from ray.train.collective import barrier, broadcast_from_rank_zero

    context = ray.train.get_context()
    barrier()
    tasks.note(
        cfg,
        "train",
        place=[context.get_world_rank(), context.get_world_size(), context.get_experiment_name()],
        heard=broadcast_from_rank_zero(os.getpid()),
        server=os.getppid(),
        main=threading.current_thread() is threading.main_thread(),
    )
    return 0.5


def idle_on_gpu(cfg):
    held = torch.empty(2**30, dtype=torch.uint8, device=sweep.current_trial().device)
    for _ in range(3):
        time.sleep(0.5)
        sweep.report({"val/loss": float(held[0]) + cfg.x})
