"""Devices and strategies, in one process and under real two-process DDP."""

import multiprocessing
import os
import subprocess
import sys
from datetime import timedelta

import pytest
import pytorch_lightning as pl
import torch
from lightning_fabric.strategies.deepspeed import _validate_device_index_selection
from pytorch_lightning.strategies import DDPStrategy, SingleDeviceStrategy

from support.lightning_trials import attempt, regression, two_ranks
from sweep.errors import UsageError
from sweep.integrations.lightning import devices
from sweep.trial.session import CurrentTrial, Session

pytestmark = pytest.mark.filterwarnings("ignore")
Model = regression(pl)


class RayDDPStrategy(DDPStrategy):
    @property
    def root_device(self):
        raise RuntimeError("outside Ray Train")


class RayLightningEnvironment:
    """Lightning refuses this as a plugin, so a Trainer that accepts it has dropped it."""


class RayTrainReportCallback(pl.Callback):
    def on_train_epoch_end(self, trainer, module):
        raise RuntimeError("outside Ray Train")


def ray_options(**ddp):
    return {
        "strategy": RayDDPStrategy(**ddp),
        "plugins": [RayLightningEnvironment()],
        "callbacks": [RayTrainReportCallback()],
        "devices": "auto",
    }


class Watching(Model):
    def on_train_start(self):
        wrapper = self.trainer.strategy.model
        self.seen = {
            "wrapper": type(wrapper).__name__,
            "device": str(self.device),
            "pid": os.getpid(),
            "unused": getattr(wrapper, "find_unused_parameters", None),
            "view": getattr(wrapper, "gradient_as_bucket_view", None),
        }


def watch(**options):
    model = Watching()
    pl.Trainer(max_epochs=1, logger=False, **options).fit(model)
    return model.seen


@pytest.mark.parametrize(
    ("options", "named", "fix"),
    [
        ({"strategy": "ddp"}, "strategy=ddp", "workers=2"),
        ({"strategy": "ddp_spawn"}, "strategy=ddp_spawn", "workers=2"),
        ({"strategy": DDPStrategy()}, "strategy=DDPStrategy", "workers=2"),
        ({"strategy": "deepspeed_stage_2_offload"}, "strategy=deepspeed", "workers=1"),
        ({"devices": 4}, "devices=4", "workers=4"),
        ({"devices": "0,1,2"}, "devices=0,1,2", "workers=3"),
        ({"devices": [0, 1], "num_nodes": 2}, "num_nodes=2", "workers=4 isolation=spread"),
    ],
)
def test_single_mode_refuses_several_processes(options, named, fix, tmp_path):
    with pytest.raises(UsageError) as refusal:
        attempt(lambda: pl.Trainer(**options), tmp_path)
    assert named in str(refusal.value)
    assert f"mode=torch_trainer resources.{fix}" in str(refusal.value)


@pytest.mark.parametrize(
    ("mode", "options"),
    [
        ("single", {"accelerator": "gpu", "devices": [3]}),
        ("single", {"devices": -1, "strategy": SingleDeviceStrategy("cuda:0")}),
        ("single", ray_options()),
        ("torch_trainer", {"accelerator": "gpu", "strategy": "ddp", "devices": 4}),
    ],
)
def test_one_worker_trains_on_the_trials_device_without_ddp(mode, options, tmp_path):
    seen = attempt(lambda: watch(**options), tmp_path, mode=mode).result
    assert (seen["wrapper"], seen["device"]) == ("Watching", "cpu")


@pytest.mark.slow
def test_installing_imports_no_lightning_and_takes_effect_on_import():
    script = """
import sys
from sweep.integrations import lightning
from sweep.trial import session
session.set_session(session.Session(session.CurrentTrial(rank=1), submit=None))
lightning.install()
assert not {"torch", "lightning", "pytorch_lightning"} & set(sys.modules)
import lightning as L
assert L.pytorch.utilities.rank_zero_only.rank == 1
print(L.Trainer(accelerator="gpu", logger=False).strategy.root_device)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "cpu\n", done.stderr


@pytest.mark.slow
def test_two_workers_use_ddp_with_the_users_options(tmp_path):
    def task():
        return os.getpid(), [
            watch(accelerator="gpu", devices=8),
            watch(strategy="ddp_spawn_find_unused_parameters_false"),
            watch(strategy=DDPStrategy(gradient_as_bucket_view=True)),
            watch(**ray_options(gradient_as_bucket_view=True)),
        ]

    for rank in two_ranks(task, tmp_path, find_unused_parameters=True):
        pid, seen = rank.result
        assert {(s["wrapper"], s["pid"]) for s in seen} == {("DistributedDataParallel", pid)}
        assert [s["unused"] for s in seen] == [True, False, True, True]
        assert [s["view"] for s in seen] == [False, False, True, True]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("strategy", "explicit"), [("ddp", False), ("ddp_find_unused_parameters_false", True)]
)
def test_an_unused_parameter_error_says_who_chose(strategy, explicit, tmp_path):
    def task():
        model = Model()
        model.idle = torch.nn.Linear(1, 1)
        pl.Trainer(max_epochs=1, logger=False, strategy=strategy).fit(model)

    with pytest.raises(RuntimeError, match="not used in producing the loss") as failure:
        two_ranks(task, tmp_path)
    assert getattr(failure.value, "sweep_explicit", False) is explicit


@pytest.mark.slow
def test_metrics_are_reduced_over_ranks(tmp_path):
    class Logging(Model):
        def validation_step(self, batch, index):
            rank = self.global_rank
            self.log("val/loss", batch[0].mean())  # 0 and 2 on rank 0, 1 and 3 on rank 1
            self.log("synced", batch[0].mean(), sync_dist=True)
            self.log("uneven", 4.0 * rank, batch_size=1 + 2 * rank)
            self.log("sum", batch[0].sum(), reduce_fx="sum")
            self.log("synced sum", batch[0].sum(), reduce_fx="sum", sync_dist=True)
            self.log("max", batch[0].max(), reduce_fx="max")
            if rank == 1:
                self.log("lone", 7.0)

        def on_train_epoch_end(self):
            self.log("late", float(self.global_rank))

    def task():
        trainer = pl.Trainer(max_epochs=2, logger=False)
        trainer.fit(Logging())
        return float(trainer.callback_metrics["val/loss"])

    expected = {"val/loss": 1.5, "synced": 1.5, "uneven": 3, "sum": 6, "synced sum": 6}
    expected |= {"max": 3, "lone": 7, "late": 0.5}
    for rank in two_ranks(task, tmp_path):
        assert [report.metrics for report in rank.reports] == [expected] * 2
        assert rank.result == 1.5


@pytest.mark.slow
@pytest.mark.parametrize("nodes", [1, 2])
def test_two_workers_are_pruned_and_resumed_together(nodes, tmp_path):
    def task():
        trainer = pl.Trainer(max_epochs=3, logger=False)
        trainer.fit(Model())
        return trainer.test(ckpt_path="best", verbose=False)

    whole = two_ranks(task, tmp_path, nodes=nodes)[0]
    first = two_ranks(task, tmp_path, nodes=nodes, stop_at=1)
    assert [(rank.stopped, rank.steps) for rank in first] == [(True, [1])] * 2
    rest = two_ranks(task, tmp_path, nodes=nodes, after=first[0].reports[0])[0]
    assert (rest.curve(), rest.result) == (whole.curve()[1:], whole.result)


@pytest.mark.slow
@pytest.mark.parametrize("interval", [1.0, 0.5])
def test_resumes_with_another_world_size(interval, tmp_path):
    def task():
        pl.Trainer(max_epochs=2, val_check_interval=interval, logger=False).fit(Model())

    one, two = attempt(task, tmp_path), two_ranks(task, tmp_path)[0]
    assert two_ranks(task, tmp_path, after=one.reports[0])[0].steps == one.steps[1:]
    assert attempt(task, tmp_path, after=two.reports[0]).steps == one.steps[1:]


@pytest.mark.slow
@pytest.mark.parametrize("kind", [DDPStrategy, RayDDPStrategy])
def test_a_strategys_timeout_limits_the_collectives(kind, tmp_path):
    gave_up = multiprocessing.get_context("fork").Event()

    def task():
        trainer = pl.Trainer(strategy=kind(timeout=timedelta(milliseconds=50)), logger=False)
        if trainer.global_rank == 1:
            return gave_up.wait(30)
        try:
            torch.distributed.all_reduce(torch.ones(1))
        except RuntimeError as error:
            return str(error)
        finally:
            gave_up.set()

    assert "Timed out waiting 50ms" in two_ranks(task, tmp_path)[0].result


class DeepSpeedStrategy(DDPStrategy):
    """Stands in for Lightning's, which needs the deepspeed package."""


def placed(strategy, device, ranks=2):
    trial = CurrentTrial(
        world_size=ranks, local_world_size=ranks, local_rank=ranks - 1, device=device
    )
    session = Session(trial, None, mode="torch_trainer")
    return devices.placement(pl, session, {"strategy": strategy}, apart=False)["strategy"]


def test_deepspeed_gets_the_device_indices_that_it_demands():
    gpus = placed(DeepSpeedStrategy(), "cuda:1").parallel_devices
    _validate_device_index_selection(gpus)
    assert len(gpus) == 2


@pytest.mark.parametrize("strategy", [DeepSpeedStrategy(), "fsdp_cpu_offload"])
def test_one_worker_keeps_a_strategy_that_can_offload(strategy):
    assert placed(strategy, "cuda:0", ranks=1).parallel_devices == [torch.device("cuda:0")]


def test_a_worker_with_two_gpus_keeps_its_first_but_cannot_use_deepspeed():
    assert placed(DDPStrategy(), "cuda:2").parallel_devices[1] == torch.device("cuda:2")
    with pytest.raises(UsageError, match=r"resources\.gpus=1"):
        placed(DeepSpeedStrategy(), "cuda:2")


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_trains_and_resumes_on_cuda(tmp_path):
    device = f"cuda:{torch.cuda.device_count() - 1}"

    class Noisy(Watching):
        def loss(self, batch):
            return super().loss([batch[0] + torch.rand_like(batch[0])])

    def task():
        model = Noisy()
        pl.Trainer(max_epochs=3, logger=False, accelerator="cpu", precision="16-mixed").fit(model)
        return model.seen["device"]

    whole = attempt(task, tmp_path, trial={"device": device})
    rest = attempt(task, tmp_path, trial={"device": device}, after=whole.reports[0])
    assert whole.result == device
    assert rest.curve() == pytest.approx(whole.curve()[1:])
    assert attempt(task, tmp_path, after=whole.reports[0]).steps == [2, 3]


@pytest.mark.gpu
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA devices")
def test_two_workers_each_use_their_own_gpu(tmp_path):
    # A fresh interpreter: a process that has used CUDA cannot fork one that uses it.
    script = f"""
import pathlib, sys
sys.path[:] = {[os.path.dirname(__file__), *sys.path]!r}
from test_lightning_devices import two_ranks, watch
ranks = two_ranks(watch, pathlib.Path({str(tmp_path)!r}), cuda=True)
print([rank.result["device"] for rank in ranks])
"""
    env = {**os.environ, "PYTORCH_NVML_BASED_CUDA_CHECK": "1"}
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=env)
    assert "['cuda:0', 'cuda:1']" in done.stdout, done.stderr
