"""Runs tasks under a real Session whose reports are kept in a list."""

import multiprocessing
import os
import pickle
import shutil
import tempfile
import threading
import traceback
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

from sweep.integrations import lightning
from sweep.trial.failure import StartOver
from sweep.trial.messages import OWN, DirectionHint
from sweep.trial.session import CurrentTrial, Session, TrialStopped, set_session


@dataclass
class Report:
    step: int
    metrics: dict[str, float]
    checkpoint: Path | None
    last: bool
    fit: int | None = None
    progress: float | None = None
    directions: frozenset[DirectionHint] = frozenset()
    stage: bool = False
    unfaithful: str | None = None


@dataclass
class Attempt:
    reports: list[Report] = field(default_factory=list)
    result: Any = None
    stopped: bool = False
    warnings: list[tuple[str, str]] = field(default_factory=list)
    final: dict[str, float] = field(default_factory=dict)
    final_steps: dict[str, int] = field(default_factory=dict)
    unscored: str | None = None
    gave_up: str | None = None  # why it asked for an attempt without a checkpoint

    @property
    def steps(self):
        return [report.step for report in self.reports]

    def curve(self, name="val/loss"):
        return [report.metrics[name] for report in self.reports]


def attempt(task, folder, *, stop_at=None, after=None, trial=None, on_report=None, **session):
    """Run `task()`; refuse to go on at step `stop_at`; start from the report `after`."""
    folder.mkdir(exist_ok=True)
    outcome = Attempt()

    def submit(step, metrics, checkpoint, last):
        if checkpoint:
            checkpoint = shutil.copytree(checkpoint, Path(tempfile.mkdtemp(dir=folder), "kept"))
        known = running.fit, running.progress, frozenset(running.directions)
        known += running.stage, running.unfaithful
        outcome.reports.append(Report(step, dict(metrics), checkpoint, last, *known))
        if on_report:
            on_report(outcome)
        return step != stop_at

    step, checkpoint = (after.step, after.checkpoint) if after else (0, None)
    current = CurrentTrial(dir=folder / "trial", step=step, checkpoint=checkpoint, **trial or {})
    running = Session(current, submit, steps_done=step, **{"metric": "val/loss", **session})
    running.source = running.source or OWN  # other tests have patched this process's trackers
    running.warn = lambda *warning: outcome.warnings.append(warning)
    set_session(running)
    try:
        lightning.install(folder)
        torch.manual_seed(0)
        outcome.result = task()
    except TrialStopped:
        outcome.stopped = True
    except StartOver as reason:
        outcome.gave_up = str(reason)
    finally:
        set_session(None)
    outcome.final, outcome.unscored = running.final, running.unscored
    outcome.final_steps = running.final_steps
    return outcome


def whole_and_resumed(task, folder, device="cpu", **options):
    """An unbroken attempt, and one that goes on from its first report."""
    whole = attempt(task, folder, trial={"device": device}, **options)
    rest = attempt(task, folder, trial={"device": device}, after=whole.reports[0], **options)
    assert (rest.gave_up, rest.steps) == (None, whole.steps[1:])
    return whole, rest


def two_ranks(task, folder, *, nodes=1, cuda=False, **options):
    """Each rank's attempt under real DDP, off the main thread as in Ray Train."""
    if torch.cuda.is_available() and not cuda:
        pytest.skip("autograd does not survive a fork beside CUDA: set CUDA_VISIBLE_DEVICES=''")
    folder.mkdir(exist_ok=True)
    exchange = Path(tempfile.mkdtemp(dir=folder))

    def rank_main(rank):
        local = rank if nodes == 1 else 0
        os.environ.update(RANK=str(rank), LOCAL_RANK=str(local), GLOO_SOCKET_IFNAME="lo")
        if cuda:
            torch.cuda.set_device(rank)
        torch.distributed.init_process_group(
            "nccl" if cuda else "gloo", f"file://{exchange}/store", rank=rank, world_size=2
        )
        place = {
            "rank": rank,
            "world_size": 2,
            "local_rank": local,
            "local_world_size": 2 // nodes,
            "node_rank": rank - local,
            "device": f"cuda:{rank}" if cuda else "cpu",
        }
        return attempt(task, folder, trial=place, mode="torch_trainer", **options)

    return forked([lambda: rank_main(0), lambda: rank_main(1)], exchange)


def forked(functions, folder):
    """The functions' results, each from a child of its own. A child's error is raised here."""

    def work(index):
        torch.set_num_threads(1)
        try:
            outcome = functions[index]()
        except Exception as error:
            traceback.print_exc()
            outcome = error
        (folder / f"outcome-{index}").write_bytes(pickle.dumps(outcome))

    def main(index):
        thread = threading.Thread(target=work, args=(index,))
        thread.start()
        thread.join()

    context = multiprocessing.get_context("fork")
    children = [context.Process(target=main, args=(i,)) for i in range(len(functions))]
    for child in children:
        child.start()
    try:
        for child in children:
            child.join()
    finally:
        for child in children:
            child.kill()
    outcomes = [pickle.loads((folder / f"outcome-{i}").read_bytes()) for i in range(len(children))]
    for outcome in outcomes:
        if isinstance(outcome, Exception):
            raise outcome
    return outcomes


def regression(pl):
    """A model class for this Lightning package, with 8 training and 2 validation batches."""

    class Regression(pl.LightningModule):
        shuffle = False

        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(1, 1)
            self.batches = []

        def loss(self, batch):
            return ((self.layer(batch[0]) - 3 * batch[0]) ** 2).mean()

        def training_step(self, batch, index):
            self.batches.append((self.current_epoch, index))
            return self.loss(batch)

        def validation_step(self, batch, index):
            self.log("val/loss", self.loss(batch))

        def test_step(self, batch, index):
            self.log("test/loss", self.loss(batch))

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), lr=0.02)

        def train_dataloader(self):
            points = TensorDataset(torch.linspace(-1, 1, 16)[:, None])
            return DataLoader(points, batch_size=2, shuffle=self.shuffle)

        def val_dataloader(self):
            return DataLoader(TensorDataset(torch.arange(4.0)[:, None]), batch_size=2)

        def test_dataloader(self):
            return self.val_dataloader()

    return Regression
