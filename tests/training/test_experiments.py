"""The shipped experiment files, composed as on the shell, their tasks called without Ray."""

import json
import sys

import pytest
import torch

from support.lightning_trials import attempt, two_ranks
from support.project import Project
from sweep.config.compose.build import job_from_dict
from sweep.config.compose.shell import compose_job
from sweep.config.task import call_task, run_hook
from sweep.errors import UsageError

pytestmark = pytest.mark.filterwarnings("ignore")
FIT = "sweep.experiments.fit.fit"


def task_of(job, folder, **params):
    return lambda: call_task(job, params, number=0, output_dir=folder / "trial")


@pytest.mark.slow
def test_quickstart_learns(tmp_path):
    job = compose_job(["+experiment=quickstart"])
    run = attempt(task_of(job, tmp_path, **{"model.width": 64}), tmp_path)
    assert len(run.steps) == job.last_step_hint
    assert run.curve("val/accuracy")[-1] > 0.9


def test_the_ready_task_takes_loaders_and_a_trainer_class(tmp_path):
    def loader(count):
        points = {"_target_": "sweep.experiments.quickstart.spirals", "count": count, "seed": 0}
        return {"_target_": "torch.utils.data.DataLoader", "dataset": points, "batch_size": 2}

    config = {
        "task": FIT,
        "model": {"_target_": "sweep.experiments.quickstart.Classifier"},
        "data": {"train": loader(6), "val": loader(2)},
        "trainer": {"_target_": "pytorch_lightning.Trainer", "max_epochs": 1, "logger": False},
    }
    (report,) = attempt(task_of(job_from_dict(config), tmp_path), tmp_path).reports
    assert torch.load(report.checkpoint / "checkpoint.ckpt")["global_step"] == 3


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"width": 3}, "model._target_ is not set"),
        ({"_target_": "nowhere.Model"}, "nowhere.Model"),
        ({"_target_": "torch.nn.ReLU"}, "is not a LightningModule"),
        ({"_target_": "sweep.experiments.quickstart.Classifier", "widht": 3}, "'widht'"),
    ],
)
def test_the_ready_task_names_a_fault_of_the_config(model, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        task_of(job_from_dict({"task": FIT, "model": model}), tmp_path)()


def test_a_missing_extra_is_named_with_the_fix(monkeypatch):
    monkeypatch.setitem(sys.modules, "soundfile", None)
    with pytest.raises(UsageError, match=r"needs soundfile[\s\S]*pip install soundfile"):
        run_hook(compose_job(["+experiment=wav2vec"]), "check")


def test_the_finetune_sweep_has_its_full_size():
    job = compose_job(["+experiment=wav2vec_finetune"])
    settings, pruner = job.settings, job.settings.pruner
    assert (pruner.max_steps, pruner.grace, pruner.factor) == (1000, 500, 2)
    assert (settings.resources.cpus, settings.resources.gpus) == (16, 1)
    assert (settings.sweep.trials, settings.sweep.concurrency) == (40, 2)
    assert settings.isolation == "node"


@pytest.fixture
def frozen(tiny_backbone, tones, tmp_path):
    return [
        "+experiment=wav2vec",
        f"model.backbone={tiny_backbone}",
        f"features.cache={tmp_path}/cache",
        f"data.manifest={tones}",
        "data.target=hertz",
        "model.encoder_layer=0,1",
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.encoder_layer=2,4", r"has layers 0 to 3[\s\S]*range\(0,4\)"),
        ("model.backbone=./nowhere", "not a folder with a readable config.json"),
        ("sweep.metric=val/accuracy", "classification only"),
        ("model.layers=0", "model.layers can be 0"),
        ("data.manifest=nowhere.csv", "Cannot read the manifest nowhere.csv"),
    ],
)
def test_bad_settings_are_refused_before_any_trial(frozen, override, message):
    key = override.partition("=")[0]
    with pytest.raises(UsageError, match=message):
        run_hook(compose_job([*(o for o in frozen if not o.startswith(key)), override]), "check")


@pytest.mark.slow
def test_a_trial_without_the_cache_fills_it_and_scores_the_same(frozen, tmp_path):
    from sweep.experiments.wav2vec.model import Head

    task = task_of(compose_job(frozen), tmp_path, **{"model.encoder_layer": 1})
    cold, warm = attempt(task, tmp_path), attempt(task, tmp_path)
    assert cold.curve("val/mse_loss") == warm.curve("val/mse_loss")
    # The validation tones are at 350, 800, 1250 and 1700 Hz; the training mean is 1025.
    assert cold.curve("val/mse_baseline")[0] == pytest.approx((675**2 + 225**2) / 2)
    assert cold.curve("val/mse_loss")[-1] < cold.curve("val/mse_loss")[0]
    head = Head.load_from_checkpoint(cold.reports[-1].checkpoint / "checkpoint.ckpt")
    assert head.target_mean == 1025


@pytest.mark.slow
def test_after_prepare_a_trial_needs_no_transformers(frozen, tmp_path, monkeypatch):
    overrides = [o for o in frozen if "target" not in o]
    job = compose_job([*overrides, "data.target=register", "data.kind=classification"])
    run_hook(job, "prepare")
    monkeypatch.setitem(sys.modules, "transformers", None)
    run = attempt(task_of(job, tmp_path, **{"model.encoder_layer": 1}), tmp_path)
    assert set(run.curve("val/accuracy")) <= {0, 0.25, 0.5, 0.75, 1}
    assert set(run.curve("val/mse_baseline")) == {0.25}


@pytest.fixture
def finetune(tiny_backbone, tones):
    return [
        "+experiment=wav2vec_finetune",
        f"model.backbone={tiny_backbone}",
        f"data.manifest={tones}",
        "data.target=hertz",
        "data.batch_size=2",
        "data.workers=0",
        "model.latent_size=8",
        "model.optimizer.lr=1e-3",
        "steps=2",
        "updates_per_step=5",
        "pruner.grace=1",
    ]


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, 2])
def test_finetuning_trains_the_encoder_under_layerdrop(finetune, workers, tiny_backbone, tmp_path):
    from sweep.experiments.wav2vec.waveforms import FineTuned

    job = compose_job(finetune)
    run_hook(job, "check")
    session = {
        "metric": "val/mse_loss",
        "find_unused_parameters": job.settings.sweep.find_unused_parameters is True,
    }
    if workers == 1:
        run = attempt(task_of(job, tmp_path), tmp_path, **session)
    else:
        run = two_ranks(task_of(job, tmp_path), tmp_path, **session)[0]
    assert [(report.step, report.last) for report in run.reports] == [(1, False), (2, True)]
    file = run.reports[-1].checkpoint / "checkpoint.ckpt"
    updates = {int(s["step"]) for s in torch.load(file)["optimizer_states"][0]["state"].values()}
    assert min(updates) < max(updates) == 10  # dropped layers missed some
    trained = FineTuned.load_from_checkpoint(file).encoder
    start = type(trained).from_pretrained(tiny_backbone)
    weights = [model.feature_projection.projection.weight for model in (trained, start)]
    assert not torch.equal(*weights)


@pytest.mark.slow
def test_without_the_experiments_setting_layerdrop_breaks_ddp(finetune, tmp_path):
    with pytest.raises(RuntimeError, match="not used in producing the loss"):
        two_ranks(task_of(compose_job(finetune), tmp_path), tmp_path, metric="val/mse_loss")


def sweep_once(command, finetune, mode, workers):
    size = [f"resources.workers={workers}", "resources.cpus=1", "resources.gpus=0"]
    budget = ["sweep.trials=1", "searcher=random", "cluster.cpus=2", "sweep.dir=run"]
    command(*finetune, f"mode={mode}", *size, *budget)
    (trial,) = json.loads(command("status", "run", "--json"))["trials"]
    assert trial["status"] == "completed"
    assert [report["step"] for report in trial["reports"]] == [1, 2]
    assert [len(a["workers"]) for a in trial["attempts"]] == [workers]  # so it was not retried


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mode", "workers"), [("single", 1), ("torch_trainer", 1), ("torch_trainer", 2)]
)
def test_finetuning_as_a_sweep(finetune, mode, workers, tmp_path, without_ray):
    sweep_once(Project(tmp_path).here, finetune, mode, workers)


@pytest.mark.ray
@pytest.mark.cluster
@pytest.mark.long
def test_finetuning_under_ray_train(finetune, tmp_path):
    sweep_once(Project(tmp_path).command, finetune, "torch_trainer", 2)
