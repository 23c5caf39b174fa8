"""What a resume restores, keeps and costs. test_differential.py compares whole recipes."""

import os
import pickle
import shutil
import sqlite3
import tempfile
import threading
import time
import weakref

import pytest
import pytorch_lightning as pl
import torch
from torch.utils.data import DataLoader, Dataset, TensorDataset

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


def test_data_and_weights_are_not_saved_again_and_a_large_cache_fills_again(tmp_path):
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
    assert (rest.steps, rest.curve()) == ([3], first.curve()[2:])


class Archive:
    """Stands for a library's handle that cannot be pickled, as those of HDF5 and LMDB."""

    def __reduce__(self):
        raise TypeError("cannot be pickled")


class Reader:
    def __init__(self, file=None):
        self.name, self.file = "rows", file


def source_file():
    return open(__file__, "rb")


class Rows(Dataset):
    """Opens something at first use. It fails if its flag is set and nothing is open."""

    def __init__(self, how):
        self.how, self.opened, self.pid, self.offsets = how, False, None, []
        self.file, self.files, self.reader = None, {}, Reader()

    def __len__(self):
        return 4

    def __getitem__(self, index):
        if not self.opened:
            self.how(self)
            self.opened, self.pid = True, os.getpid()
            self.offsets.extend(range(4))
        assert self.file or self.files or self.reader.file
        return (torch.tensor([index / len(self.offsets)]),)


OPENINGS = {
    "file": lambda rows: setattr(rows, "file", source_file()),
    "archive": lambda rows: setattr(rows, "file", Archive()),
    "sqlite": lambda rows: setattr(rows, "file", sqlite3.connect(":memory:")),
    "lock": lambda rows: setattr(rows, "file", threading.Lock()),
    "in a dict": lambda rows: rows.files.update(a=source_file()),
    "in a new holder": lambda rows: setattr(rows, "file", Reader(source_file())),
    "in an old holder": lambda rows: setattr(rows.reader, "file", source_file()),
}


@pytest.mark.parametrize("interval", [1.0, 0.5])
@pytest.mark.parametrize("how", OPENINGS.values(), ids=OPENINGS)
def test_a_data_set_that_opens_at_first_use_is_left_alone(how, interval, tmp_path):
    class Reading(Model):
        def train_dataloader(self):
            return DataLoader(Rows(how), batch_size=2)

        val_dataloader = train_dataloader

    task = fitting(Reading, val_check_interval=interval)
    run = whole = attempt(task, tmp_path)
    for step in (1, 2):  # the second resume is from a resumed attempt's checkpoint
        run = attempt(task, tmp_path, after=run.reports[0])
        assert (run.steps, run.curve()) == (whole.steps[step:], whole.curve()[step:])
    assert run.result.batches == whole.result.batches


class OpensInTheSanityCheck(Model):
    def __init__(self):
        super().__init__()
        self.reader = Reader()
        self.reader.opened = False

    def on_validation_start(self):
        if not self.reader.opened:
            self.reader.opened, self.reader.file = True, source_file()
        self.reader.file.seek(0)


class CountsBesideAFileOpenedAtTheStart(Model):
    def on_train_start(self):
        self.readers = [Reader(source_file())]
        self.readers[0].count = 0

    def training_step(self, batch, index):
        self.readers[0].count += 1
        return self.loss(batch) / self.readers[0].count


class HoldsAnUnusedGenerator(Model):
    def __init__(self):
        super().__init__()
        self.unused = (n for n in range(3))


@pytest.mark.parametrize(
    "model", [OpensInTheSanityCheck, CountsBesideAFileOpenedAtTheStart, HoldsAnUnusedGenerator]
)
def test_what_each_attempt_makes_anew_is_no_loss(model, tmp_path):
    whole = attempt(fitting(model), tmp_path)
    rest = attempt(fitting(model), tmp_path, after=whole.reports[0])
    assert (rest.steps, rest.curve()) == ([2, 3], whole.curve()[1:])


class Counted(Rows):
    reads = 0

    def __getitem__(self, index):
        self.reads += 1
        return super().__getitem__(index)


def open_and_count(model):
    model.file = getattr(model, "file", None) or source_file()


def label_the_data(model):
    model.trainer.train_dataloader.dataset.labels = torch.ones(4)


def fill_the_data(model):
    model.trainer.train_dataloader.dataset.labels = torch.ones(5_000_000)


def draw(model):
    model.draws = getattr(model, "draws", None) or (n for n in range(99))
    next(model.draws)


@pytest.mark.parametrize(
    ("rows", "change", "lost"),
    [
        (Rows, open_and_count, "model.batches"),
        (Rows, draw, "model.draws"),
        (Rows, label_the_data, "dataset.labels"),
        (Rows, fill_the_data, "dataset.labels"),
        (Counted, id, "dataset.reads"),
    ],
)
def test_a_trial_whose_state_is_lost_starts_again(rows, change, lost, tmp_path, capsys):
    class Losing(Model):
        def train_dataloader(self):
            return DataLoader(rows(OPENINGS["file"]), batch_size=2)

        def on_train_epoch_end(self):
            change(self)

    def task():
        return fitting(Model, max_epochs=1)(), fitting(Losing)()

    whole = attempt(task, tmp_path)
    assert lost in whole.reports[2].unfaithful
    again = attempt(task, tmp_path, after=whole.reports[2])
    assert (again.steps, again.curve(), again.warnings) == ([1, 2, 3, 4], whole.curve(), [])
    assert (
        f"starts again from its beginning: {whole.reports[2].unfaithful}" in capsys.readouterr().err
    )


def test_loaders_of_an_earlier_epoch_are_a_loss(tmp_path):
    task = fitting(Model, reload_dataloaders_every_n_epochs=2)
    whole = attempt(task, tmp_path)
    resumed = [attempt(task, tmp_path, after=report).steps for report in whole.reports]
    assert resumed == [[1, 2, 3], [3], []]


@pytest.mark.parametrize("file", ["checkpoint.ckpt", "state.pt"])
def test_a_resume_that_raises_asks_to_start_again_past_the_tasks_handler(file, tmp_path):
    def task():
        try:
            return fitting(Model)()
        except Exception:
            return float("inf")

    report = attempt(task, tmp_path).reports[0]
    (report.checkpoint / file).write_text("damaged")
    rest = attempt(task, tmp_path, after=report)
    assert (rest.result, rest.steps) == (None, []) and "resuming raised" in rest.gave_up


def test_an_error_after_a_resumed_trials_first_step_is_the_tasks(tmp_path):
    class Failing(Model):
        def on_train_epoch_start(self):
            if self.current_epoch == 2:
                raise KeyError("mine")

    first = attempt(fitting(Failing), tmp_path, stop_at=1)
    with pytest.raises(KeyError, match="mine"):
        attempt(fitting(Failing), tmp_path, after=first.reports[0])


@pytest.mark.parametrize("interval", [1.0, 0.5])
def test_a_checkpoint_of_the_first_release_resumes(interval, tmp_path):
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


@pytest.mark.parametrize("moved", [True, False])
def test_a_best_checkpoint_is_followed_or_the_trial_starts_again(moved, tmp_path):
    task = fitting(Model, lambda: [pl.callbacks.ModelCheckpoint(monitor="val/loss", mode="max")])
    first = attempt(task, tmp_path / "old", stop_at=2)
    (tmp_path / "new").mkdir()
    shutil.move(tmp_path / "old/trial", tmp_path / ("new/trial" if moved else "lost"))
    rest = attempt(task, tmp_path / "new", after=first.reports[1])
    if moved:
        assert torch.load(rest.result.trainer.checkpoint_callback.best_model_path)["epoch"] == 0
    else:
        assert "epoch=0-step=8.ckpt is gone" in rest.gave_up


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
    assert attempt(task, tmp_path, after=middle).steps == [4]
