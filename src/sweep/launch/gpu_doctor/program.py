"""The doctor's trials run a copy of this file, as a user's: as a script, or its task `train`.

A rank that reaches `wait_for_the_doctor` says so in a file, and stands until NVML has been read.
"""

import json
import os
import time
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
import torch.distributed as dist
from torch.utils.data import DataLoader

from sweep.trial.session import current_trial, report

EPOCHS, WAITS_AT = 4, 2
_PATIENCE = 900  # seconds, in case the doctor is killed


def note(event: str, **facts: Any) -> None:
    trial = current_trial()
    facts |= {"event": event, "trial": trial.number, "rank": trial.rank, "pid": os.getpid()}
    with (trial.dir / f"doctor-{trial.rank}.log").open("a") as file:
        file.write(json.dumps(facts) + "\n")


def wait_for_the_doctor(**facts: Any) -> None:
    note("ready", **facts)
    gate, deadline = Path(os.environ["SWEEP_DOCTOR_GATE"]), time.monotonic() + _PATIENCE
    while not gate.exists():
        if time.monotonic() > deadline:
            raise TimeoutError("The doctor has gone.")
        time.sleep(0.1)


def network() -> torch.nn.Module:
    torch.manual_seed(0)
    layers = torch.nn.Linear(8, 32), torch.nn.Dropout(0.1), torch.nn.Tanh(), torch.nn.Linear(32, 1)
    return torch.nn.Sequential(*layers)


def points() -> Any:
    return torch.linspace(-1, 1, 64 * 8).view(64, 8)


def loss_of(model: torch.nn.Module, batch: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.mse_loss(model(batch), batch.sum(1, keepdim=True))


def check_ranks(model: torch.nn.Module) -> None:
    """Fail unless the model is on the trial's device, and the same on every rank."""
    weights, device = next(model.parameters()).detach(), current_trial().device
    if weights.device != torch.device(device):
        raise RuntimeError(f"The model is on {weights.device}, but its rank was given {device}.")
    if dist.is_initialized():
        everyones = [torch.empty_like(weights) for _ in range(dist.get_world_size())]
        dist.all_gather(everyones, weights)
        if not all(torch.allclose(weights, each) for each in everyones):
            raise RuntimeError("The ranks' weights differ: they have not shared their gradients.")


def is_capped(share: float) -> bool | None:
    """Say whether torch refuses more than this share of the GPU. None: so much is not free."""
    free, total = torch.cuda.mem_get_info()
    if (asked := int(total * (share + 0.05))) > 0.9 * free:
        return None
    try:
        torch.empty(asked, dtype=torch.uint8, device="cuda")
    except torch.cuda.OutOfMemoryError:
        return True
    torch.cuda.empty_cache()
    return False


class Model(pl.LightningModule):
    """Has on its device what a resume must restore: weights, moments, a seed and an average."""

    def __init__(self, waits: bool, share: float) -> None:
        super().__init__()
        self.network, self.average = network(), torch.zeros(1)
        self.waits, self.share = waits, share

    def on_fit_start(self) -> None:
        self.average = self.average.to(self.device)

    def on_train_epoch_start(self) -> None:
        nccl = dist.is_nccl_available() and self.device.type == "cuda" and torch.cuda.nccl.version()
        note("epoch", epoch=self.current_epoch, cuda=torch.version.cuda, nccl=nccl)
        if self.current_epoch == WAITS_AT:  # so the first checkpoint has had its effects
            check_ranks(self)
            shares = 0 < self.share < 1 and self.device.type == "cuda"
            if self.waits:
                wait_for_the_doctor(capped=is_capped(self.share) if shares else None)

    def training_step(self, batch: torch.Tensor) -> torch.Tensor:
        loss = loss_of(self.network, batch)
        self.average = 0.9 * self.average + 0.1 * loss.detach()
        return loss

    def validation_step(self, batch: torch.Tensor) -> None:
        self.log("loss", loss_of(self.network, batch), sync_dist=True)
        self.log("average", self.average.sum(), sync_dist=True)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=0.003)


def train(cfg: Any) -> None:
    number = current_trial().number
    if number == cfg.overfills:  # refused before any is taken, so nobody else's memory is at risk
        torch.cuda.set_per_process_memory_fraction(0.5)
        torch.empty(2**45, dtype=torch.uint8, device="cuda")
    options: dict[str, Any] = {"enable_checkpointing": False, "enable_progress_bar": False}
    trainer = pl.Trainer(max_epochs=EPOCHS, logger=False, **options)
    training, validation = (DataLoader(points(), batch_size=8) for _ in range(2))
    trainer.fit(Model(number in cfg.waiting, cfg.share), training, validation)


def main() -> None:
    """Train as a script for torchrun does, which takes the GPU of its local rank."""
    device = "cpu" if current_trial().device == "cpu" else f"cuda:{os.environ['LOCAL_RANK']}"
    if device != "cpu":
        torch.cuda.set_device(device)
    dist.init_process_group("gloo" if device == "cpu" else "nccl")
    model = torch.nn.parallel.DistributedDataParallel(network().to(device))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.003)
    batch = points()[dist.get_rank() :: dist.get_world_size()].to(device)
    for epoch in range(EPOCHS):
        if epoch == WAITS_AT:
            check_ranks(model)
            wait_for_the_doctor()
        optimizer.zero_grad()
        (loss := loss_of(model, batch)).backward()
        optimizer.step()
        report({"loss": loss.item()})
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
