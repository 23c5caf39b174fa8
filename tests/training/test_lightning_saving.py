"""Beside a task's own ModelCheckpoint, the weights are serialised once."""

import pytest
import pytorch_lightning as pl
import torch

from support.lightning_trials import attempt, regression

pytestmark = pytest.mark.filterwarnings("ignore")


class Halving(pl.callbacks.ModelCheckpoint):
    """Changes the weights after it has saved them, unseen by torch."""

    def on_train_epoch_end(self, trainer, model):
        super().on_train_epoch_end(trainer, model)
        model.layer.weight.data /= 2


@pytest.mark.parametrize(
    ("kind", "options", "saves"),
    [
        (pl.callbacks.ModelCheckpoint, {}, 3),
        (pl.callbacks.ModelCheckpoint, {"filename": "same", "enable_version_counter": False}, 3),
        (pl.callbacks.ModelCheckpoint, {"save_weights_only": True}, 6),
        (Halving, {}, 6),
    ],
)
def test_a_copy_of_its_file_serves_if_it_holds_the_same(
    tmp_path, monkeypatch, kind, options, saves
):
    def task():
        model, own = regression(pl)(), kind(tmp_path / "own", **options)
        pl.Trainer(max_epochs=3, logger=False, callbacks=[own]).fit(model)
        return model.layer.weight.item()

    written, save = [], torch.save
    monkeypatch.setattr(torch, "save", lambda x, file: (written.append(x), save(x, file)))
    whole = attempt(task, tmp_path)
    assert sum("state_dict" in each for each in written) == saves
    last = torch.load(whole.reports[-1].checkpoint / "checkpoint.ckpt")
    assert last["state_dict"]["layer.weight"].item() == whole.result
    rest = attempt(task, tmp_path, after=whole.reports[0])
    assert (rest.curve(), rest.result) == (whole.curve()[1:], whole.result)
