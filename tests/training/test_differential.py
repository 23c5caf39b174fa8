"""Runs each recipe alone, as a trial, and as a trial that is killed after each of its steps.

Every run is a process of its own, so a resume inherits nothing but files.
"""

import gc
import logging
import multiprocessing
import os
import pickle
import random
import signal
from collections.abc import Mapping
from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest
import pytorch_lightning as pl
import torch

from support.fake_gpu import fake_gpus
from support.lightning_trials import attempt
from support.recipes import RECIPES
from support.recipes.base import Net, fit

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]
HOLD_TENSORS = ("gan_with_a_pool_of_old_fakes", "online_probe_with_an_optimizer_of_its_own")


@pytest.fixture(scope="module", autouse=True)
def warm_imports(tmp_path_factory):
    """Import once what every child would."""
    folder = tmp_path_factory.mktemp("warm")
    if not torch.cuda.is_available():  # autograd does not survive a fork beside CUDA
        task = partial(fit, Net(), max_epochs=2, logger=True)
        attempt(task, folder, after=attempt(task, folder).reports[0])


def plain(value):
    if isinstance(value, torch.nn.Module):
        trainable = [p.requires_grad for p in value.parameters()]
        return plain(value.state_dict()), trainable
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value.tolist() if isinstance(value, torch.Tensor) else value


class Runs:
    """Runs a recipe in child processes that share a working directory."""

    def __init__(self, recipe, folder, device="cpu"):
        self.device = device
        self.recipe, self.folder, self.file = recipe, folder, folder / "outcome"
        folder.mkdir()

    def alone(self):
        return self._in_child(self._task)

    def as_trial(self, after=None, killed_at=None):
        def on_report(outcome):
            if outcome.reports[-1].step == killed_at:
                self.file.write_bytes(pickle.dumps(outcome))
                os.killpg(0, signal.SIGKILL)  # with its loaders' workers

        options = {"after": after, "on_report": on_report, "trial": {"device": self.device}}
        return self._in_child(lambda: attempt(self._task, self.folder, **options))

    def _task(self):
        """Return the recipe's result, and the number of batches that it trained on."""
        random.seed(0), np.random.seed(0), torch.manual_seed(0)
        batches = []
        pl.LightningModule.on_train_batch_end = lambda model, *_: batches.append(None)
        return plain(self.recipe.run()), len(batches)

    def _in_child(self, work):
        def main():
            os.setpgid(0, 0)
            os.chdir(self.folder)
            gc.disable()  # a collection would copy the parent's memory
            logging.disable(logging.INFO)
            torch.set_num_threads(1)
            with nullcontext() if self.device == "cpu" else fake_gpus():
                self.file.write_bytes(pickle.dumps(work()))

        self.file.unlink(missing_ok=True)
        child = multiprocessing.get_context("fork").Process(target=main)
        child.start()
        try:
            child.join()
        finally:
            child.kill()
        assert self.file.exists(), "the run failed: see its output"
        return pickle.loads(self.file.read_bytes())


@pytest.mark.parametrize(
    "recipe",
    [
        pytest.param(recipe, id=name, marks=[pytest.mark.long] if recipe.slow else [])
        for name, recipe in RECIPES.items()
    ],
)
def test_alone_in_a_trial_and_resumed_it_ends_the_same(recipe, tmp_path):
    if torch.cuda.is_available():
        pytest.skip("autograd does not survive a fork beside CUDA: set CUDA_VISIBLE_DEVICES=''")
    alone, batches = Runs(recipe, tmp_path / "alone").alone()
    whole = Runs(recipe, tmp_path / "whole").as_trial()
    assert whole.result == (alone, batches)
    assert (whole.warnings, whole.unscored) == ([], None)
    assert all("val/loss" in report.metrics for report in whole.reports[-1:])

    broken = Runs(recipe, tmp_path / "broken")
    if recipe.starts_again:
        assert recipe.starts_again in whole.reports[-1].unfaithful
        run = broken.as_trial(after=whole.reports[-1])
        assert (run.result, run.steps, run.warnings) == (whole.result, whole.steps, [])
        return

    # Each attempt keeps one step, and is killed as it reports the next.
    run = broken.as_trial(killed_at=2)
    for step in whole.steps:
        run = broken.as_trial(after=run.reports[0], killed_at=step + 2)
        assert (run.steps, run.warnings, run.gave_up) == (whole.steps[step : step + 2], [], None)
        if not recipe.draws_differ:
            assert list(map(told, run.reports)) == list(map(told, whole.reports[step : step + 2]))
    if not recipe.draws_differ:
        result, batches_again = run.result
        assert (result, run.final, run.final_steps) == (alone, whole.final, whole.final_steps)
        assert batches_again < batches


@pytest.mark.cluster
@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[] if name in HOLD_TENSORS else [pytest.mark.long])
        for name, recipe in RECIPES.items()
        if not (recipe.starts_again or recipe.cpu_only)
    ],
)
def test_resumed_on_a_played_gpu_it_ends_the_same(name, tmp_path):
    if torch.cuda.is_available():
        pytest.skip("autograd does not survive a fork beside CUDA: set CUDA_VISIBLE_DEVICES=''")
    recipe = RECIPES[name]
    whole = Runs(recipe, tmp_path / "whole", "cuda:0").as_trial()
    broken = Runs(recipe, tmp_path / "broken", "cuda:0")
    middle = (len(whole.steps) + 1) // 2
    run = broken.as_trial(after=broken.as_trial(killed_at=middle + 1).reports[middle - 1])
    assert (run.steps, run.warnings, run.gave_up) == (whole.steps[middle:], [], None)
    assert recipe.draws_differ or run.result[0] == whole.result[0]


def told(report):
    return report.metrics, report.last, report.fit, report.progress, report.stage
