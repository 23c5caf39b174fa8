"""What a resume restores, keeps and costs. test_differential.py compares whole recipes."""

import pickle
import shutil
import tempfile
import time
import weakref

import pytest
import pytorch_lightning as pl
import torch
from torch.utils.data import DataLoader, TensorDataset

from support.lightning_trials import attempt, regression, two_ranks

pytestmark = pytest.mark.filterwarnings("ignore")
Model = regression(pl)


def fitting(model_class, callbacks=list, **options):
    def task():
        model = model_class()
        pl.Trainer(**{"logger": False, "max_epochs": 3, **options}, callbacks=callbacks()).fit(
            model
        )
        return model

    return task


def test_what_an_attempt_sets_up_for_itself_is_kept(tmp_path):
    class Local(Model):
        def __init__(self):
            super().__init__()
            self.built_in = tempfile.mkdtemp(dir=tmp_path)
            self.dead = [weakref.proxy(set())]

        def on_train_start(self):
            self.started_in, self.began = tempfile.mkdtemp(dir=tmp_path), time.monotonic()

    first = attempt(fitting(Local), tmp_path)
    rest = attempt(fitting(Local), tmp_path, after=first.reports[0])
    for name in ("built_in", "started_in", "began"):
        assert getattr(rest.result, name) != getattr(first.result, name)
    assert rest.warnings == []


def test_data_and_weights_are_not_saved_again_and_a_large_cache_is_named(tmp_path):
    class Caching(TensorDataset):
        def __getitem__(self, index):
            if not self.cache:
                self.cache.append(torch.zeros(5_000_000))
            return (self.tensors[0][index, :1],)

    class Large(Model):
        def __init__(self):
            super().__init__()
            self.wide = torch.nn.Linear(500, 500)
            self.points = Caching(torch.ones(4, 100_000))
            self.points.cache = []

        def loss(self, batch):
            return super().loss(batch) + self.wide.weight.sum()

        def train_dataloader(self):
            return DataLoader(self.points, batch_size=2)

    first = attempt(fitting(Large), tmp_path)
    rest = attempt(fitting(Large), tmp_path, after=first.reports[1])
    for report in first.reports + rest.reports:
        assert (report.checkpoint / "state.pt").stat().st_size < 10_000
    ((kind, text),) = rest.warnings
    assert (first.warnings, kind) == ([], "resume")
    assert "could not restore model.points.cache" in text


@pytest.mark.parametrize("interval", [1.0, 0.5])
def test_a_checkpoint_of_the_first_release_resumes_with_a_warning(interval, tmp_path):
    task = fitting(Model, val_check_interval=interval)
    whole = attempt(task, tmp_path)
    folder = whole.reports[0].checkpoint
    released = "fit mid_epoch finished epoch_size validation_interval metrics random_states"
    progress = pickle.loads((folder / "progress.pkl").read_bytes())
    old = {key: progress[key] for key in released.split()}
    (folder / "progress.pkl").write_bytes(pickle.dumps(old))
    (folder / "state.pt").unlink()
    rest = attempt(task, tmp_path, after=whole.reports[0])
    assert (rest.steps, rest.reports[-1].progress) == (whole.steps[1:], 1)
    assert interval < 1 or rest.curve() == whole.curve()[1:]
    assert [kind for kind, _ in rest.warnings] == ["resume"]


@pytest.mark.parametrize("moved", [True, False])
def test_a_best_checkpoint_is_followed_or_its_loss_is_told(moved, tmp_path):
    task = fitting(Model, lambda: [pl.callbacks.ModelCheckpoint(monitor="val/loss", mode="max")])
    first = attempt(task, tmp_path / "old", stop_at=2)
    (tmp_path / "new").mkdir()
    shutil.move(tmp_path / "old/trial", tmp_path / ("new/trial" if moved else "lost"))
    rest = attempt(task, tmp_path / "new", after=first.reports[1])
    best = torch.load(rest.result.trainer.checkpoint_callback.best_model_path)
    assert (best["global_step"], len(rest.warnings)) == ((8, 0) if moved else (24, 1))


@pytest.mark.slow
def test_each_of_two_workers_gets_its_own_state_back(tmp_path):
    class Ranked(Model):
        shuffle = True

        def on_train_start(self):
            self.shared, self.own = torch.zeros(100_000), torch.zeros(5000)

        def training_step(self, batch, index):
            self.shared += 1
            self.own += batch[0].sum()
            return self.loss(batch)

    def task():
        model = fitting(Ranked, max_epochs=2, val_check_interval=0.5)()
        return [part.sum().item() for part in (model.shared, model.own, model.layer.weight)]

    whole = two_ranks(task, tmp_path)
    middle = whole[0].reports[2]
    rest = two_ranks(task, tmp_path, after=middle)
    assert [(r.result, r.warnings) for r in rest] == [(r.result, []) for r in whole]
    assert whole[0].result != whole[1].result
    assert (middle.checkpoint / "state.pt").stat().st_size < 2 * 400_000
    assert "had 2 workers and now has 1" in attempt(task, tmp_path, after=middle).warnings[0][1]
