"""What trials share: the data that they prepare, and the stores of the user's loggers."""

import multiprocessing
import os
import signal
import sys
import tempfile

import pytest
import pytorch_lightning as pl

from support.lightning_trials import attempt, regression, two_ranks
from sweep.integrations.lightning import prepare

pytestmark = pytest.mark.filterwarnings("ignore")
Model = regression(pl)
FORK = multiprocessing.get_context("fork")


@pytest.fixture(autouse=True)
def own_lock(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


def validate(model, data=None):
    pl.Trainer(logger=False).validate(model, datamodule=data, verbose=False)


def through_the_model(action):
    validate(type("Preparing", (Model,), {"prepare_data": lambda self: action()})())


def data_module(action):
    class Data(pl.LightningDataModule):
        def prepare_data(self):
            action()

        def val_dataloader(self):
            return Model().val_dataloader()

    return Data()


def through_the_data(action):
    validate(Model(), data_module(action))


def by_hand(action):
    data_module(action).prepare_data()


@pytest.mark.parametrize("call", [through_the_model, through_the_data, by_hand])
def test_prepare_data_waits_aloud_until_its_holder_is_killed(call, tmp_path, monkeypatch):
    inside, events = FORK.Event(), []

    def hold():
        inside.set()
        signal.pause()

    holder = FORK.Process(target=lambda: attempt(lambda: call(hold), tmp_path))
    holder.start()

    class Log:
        def write(self, text):
            if "Waiting for another trial" in text:
                events.append("waited")
                os.kill(holder.pid, signal.SIGKILL)

        def flush(self):
            pass

    try:
        assert inside.wait(60)
        monkeypatch.setattr(prepare, "PATIENCE", 0)
        monkeypatch.setattr(sys, "stderr", Log())
        attempt(lambda: call(lambda: events.append("prepared")), tmp_path)
    finally:
        holder.kill()
        holder.join()
    assert events == ["waited", "prepared"]


@pytest.mark.slow
@pytest.mark.parametrize("nodes", [1, 2])
def test_prepare_data_may_nest_and_run_under_two_workers(nodes, tmp_path):
    def task():
        calls = []
        through_the_model(lambda: by_hand(lambda: calls.append("inner")))
        return calls

    ranks = two_ranks(task, tmp_path, nodes=nodes)
    assert [rank.result for rank in ranks] == [["inner"], ["inner"] * (nodes - 1)]


@pytest.mark.parametrize("kind", [pl.loggers.CSVLogger, pl.loggers.TensorBoardLogger])
def test_trials_that_start_together_get_a_version_each(kind, tmp_path):
    assert [attempt(lambda: kind(tmp_path).version, tmp_path).result for _ in "ab"] == [0, 1]


@pytest.fixture
def mlflow_store(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri := f"file:{tmp_path}/ml")
    mlflow = pytest.importorskip("mlflow")
    mlflow.set_tracking_uri(uri)
    yield mlflow, uri
    mlflow.set_tracking_uri(None)


@pytest.mark.slow
def test_an_mlflow_run_is_finished_when_pruned_and_goes_on_when_resumed(mlflow_store, tmp_path):
    mlflow, uri = mlflow_store

    def task():
        logger = pl.loggers.MLFlowLogger("mine", tracking_uri=uri)
        pl.Trainer(max_epochs=3, logger=logger, enable_checkpointing=False).fit(Model())

    def runs():
        return mlflow.search_runs(experiment_names=["mine"], output_format="list")

    pruned = attempt(task, tmp_path, stop_at=1)
    assert [run.info.status for run in runs()] == ["FINISHED"]
    attempt(task, tmp_path, after=pruned.reports[0])
    (run,) = runs()
    assert len(mlflow.MlflowClient().get_metric_history(run.info.run_id, "val/loss")) == 3


@pytest.mark.slow
def test_a_run_in_a_with_block_fails_by_an_error_but_not_by_pruning(mlflow_store, tmp_path):
    mlflow, _ = mlflow_store

    def task():
        with mlflow.start_run():
            pl.Trainer(max_epochs=2, logger=False).fit(Model())
            raise KeyError

    assert attempt(task, tmp_path, stop_at=1).stopped
    assert mlflow.last_active_run().info.status == "FINISHED"
    with pytest.raises(KeyError):
        attempt(task, tmp_path)
    assert mlflow.last_active_run().info.status == "FAILED"


@pytest.mark.slow
def test_a_wandb_run_is_finished_when_pruned_and_keeps_its_id(tmp_path, monkeypatch):
    wandb = pytest.importorskip("wandb")
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    ids, statuses = [], []
    finish = wandb.sdk.wandb_run.Run._finish

    def recording(run, exit_code=None, **options):
        ids.append(run.id)
        statuses.append(exit_code or 0)
        finish(run, exit_code, **options)

    def task():
        logger = pl.loggers.WandbLogger(save_dir=tmp_path, offline=True)
        trainer = pl.Trainer(max_epochs=2, logger=logger, enable_checkpointing=False)
        with logger.experiment:
            trainer.fit(Model())

    monkeypatch.setattr(wandb.sdk.wandb_run.Run, "_finish", recording)
    try:
        attempt(task, tmp_path, after=attempt(task, tmp_path, stop_at=1).reports[0])
    finally:
        wandb.teardown()
    assert (statuses, len(set(ids))) == ([0, 0], 1)
