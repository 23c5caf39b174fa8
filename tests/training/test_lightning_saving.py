"""Weights are serialised once beside a ModelCheckpoint, and no node's shards are left out."""

import os
from pathlib import Path

import pytest
import pytorch_lightning as pl
import torch

from support.lightning_trials import attempt, regression, two_ranks
from sweep.integrations import lightning
from sweep.trial import process_group
from sweep.trial.session import current_trial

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


@pytest.mark.slow
@pytest.mark.parametrize("shared", [True, False])
def test_a_sharded_checkpoint_has_every_nodes_files_and_resumes(tmp_path, monkeypatch, shared):
    class Sharded(regression(pl)):
        def configure_model(self):
            torch.distributed.fsdp.fully_shard(self.layer, mesh=self.device_mesh["data_parallel"])

    def task():
        (node := tmp_path / f"node-{0 if shared else current_trial().rank}").mkdir(exist_ok=True)
        os.chdir(node)
        lightning.install(Path("/proc/self/cwd/staging"))  # one path, as /tmp is
        (model := Sharded()).layer = torch.nn.Sequential(*map(torch.nn.Linear, (1, 4), (4, 1)))
        strategy = pl.strategies.ModelParallelStrategy(data_parallel_size=2, tensor_parallel_size=1)
        pl.Trainer(max_epochs=3, logger=False, strategy=strategy).fit(model)

    monkeypatch.setattr(process_group, "_PIECE", 5000)
    whole = two_ranks(task, tmp_path, nodes=2)[0]
    shards = (whole.reports[1].checkpoint / "checkpoint.ckpt").glob("*.distcp")
    assert sorted(shard.name for shard in shards) == ["__0_0.distcp", "__1_0.distcp"]
    rest = two_ranks(task, tmp_path, nodes=2, after=whole.reports[0])[0]
    assert (rest.gave_up, rest.curve()) == (None, whole.curve()[1:])
    again = two_ranks(task, tmp_path, nodes=2, after=rest.reports[0])[0]
    assert (again.gave_up, again.curve()) == (None, whole.curve()[2:])
