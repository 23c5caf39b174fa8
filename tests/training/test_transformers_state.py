"""What a `transformers.Trainer` gets back on a resume, and the device that Accelerate takes."""

import os
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import accelerate
import pytest
import torch
import transformers as hf
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

from support.average import Average
from support.fake_gpu import fake_gpus
from support.lightning_trials import attempt, two_ranks, whole_and_resumed
from support.loops import DATA, Net
from sweep import integrations
from sweep.integrations.store import Progress, Store
from sweep.integrations.transformers import saver
from sweep.trial.session import Offer, active_session, current_trial

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]
SESSION = {"metric": "eval_loss", "source": "transformers"}


@pytest.fixture(autouse=True)
def own_environment():
    with mock.patch.dict(os.environ):
        yield


def train(folder, *callbacks, kind=hf.Trainer, saves="no"):
    integrations.install(folder)
    arguments = hf.TrainingArguments(
        str(folder / "output"),
        num_train_epochs=2,
        per_device_train_batch_size=2,
        eval_strategy="epoch",
        save_strategy=saves,
        report_to="none",
        dataloader_pin_memory=False,
        use_cpu=current_trial().device == "cpu",
    )
    trainer = kind(Net(), arguments, train_dataset=DATA, eval_dataset=DATA, callbacks=[*callbacks])
    trainer.train()
    return trainer


class Ema(Average, hf.TrainerCallback):
    def on_train_begin(self, *_, model, **__):
        self.start(model.body[0])

    def on_step_end(self, *_, model, **__):
        self.update(model.body[0])


def test_a_callbacks_copy_resumes_on_the_gpu(gpu, tmp_path):
    def task():
        train(tmp_path, ema := Ema())
        return ema.result()

    whole, rest = whole_and_resumed(task, tmp_path, gpu, **SESSION)
    assert rest.result == whole.result
    assert rest.result[1:] == ("cuda", "cpu")


class Counting(hf.Trainer):
    """Keeps a number on each rank, in a file of its own."""

    count = 0

    def training_step(self, *args, **kwargs):
        self.count += 1 + self.args.process_index
        return super().training_step(*args, **kwargs)

    def write(self, folder):
        Path(folder, f"count-{self.args.process_index}").write_text(str(self.count))

    def _load_optimizer_and_scheduler(self, folder):
        super()._load_optimizer_and_scheduler(folder)
        if folder:
            self.count = int(Path(folder, f"count-{self.args.process_index}").read_text())


class WithTheCheckpoint(Counting):
    def _save_checkpoint(self, model, trial):
        super()._save_checkpoint(model, trial)
        folder = Path(self._get_output_dir(trial), f"checkpoint-{self.state.global_step}")
        assert (folder / "trainer_state.json").exists()
        self.write(folder)


class WithTheOptimizer(Counting):
    def _save_optimizer_and_scheduler(self, folder):
        super()._save_optimizer_and_scheduler(folder)
        os.makedirs(folder, exist_ok=True)  # rank 0 may be slower
        self.write(folder)


@pytest.mark.parametrize(
    ("kind", "saves"),
    [(WithTheCheckpoint, "no"), (WithTheOptimizer, "no"), (WithTheOptimizer, "epoch")],
)
def test_each_rank_gets_back_what_a_subclass_saves(tmp_path, kind, saves):
    def task():
        os.environ.update(WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")
        return train(tmp_path, kind=kind, saves=saves).count

    whole = two_ranks(task, tmp_path, **SESSION)
    rest = two_ranks(task, tmp_path, **SESSION, after=whole[0].reports[0])
    assert [rank.gave_up for rank in rest] == [None, None]
    assert [(rank.steps, rank.result) for rank in rest] == [([2], 4), ([2], 8)]
    assert any(tmp_path.rglob("output/checkpoint-*")) == (saves == "epoch")


def test_a_trial_starts_again_if_its_subclass_cannot_save(tmp_path):
    class Failing(Counting):
        def _save_checkpoint(self, model, trial):
            self.write(tmp_path / "absent")

    def task():
        return train(tmp_path, kind=Failing).count

    whole = attempt(task, tmp_path, **SESSION)
    assert "_save_checkpoint" in whole.reports[0].unfaithful
    again = attempt(task, tmp_path, **SESSION, after=whole.reports[0])
    assert (again.steps, again.result) == ([1, 2], whole.result)


@pytest.mark.parametrize("gpus_each", [1, 2])
def test_accelerate_makes_a_ranks_gpu_current_and_gives_ddp_no_other(tmp_path, gpus_each):
    def task():
        integrations.install(tmp_path)
        trial = current_trial()
        trial.device = f"cuda:{gpus_each * trial.rank}"
        backend = "nccl", accelerate.DistributedType.MULTI_GPU
        with (
            fake_gpus(4) as gpus,
            mock.patch.object(accelerate.PartialState, "_prepare_backend", lambda *_: backend),
            mock.patch("accelerate.state.check_cuda_p2p_ib_support", lambda: True),
            mock.patch("torch.nn.parallel.DistributedDataParallel") as ddp,
        ):
            accelerator = accelerate.Accelerator()
            accelerator.prepare_model(Net())
            given = ddp.call_args.kwargs["device_ids"] or ()
            return {gpus.current, accelerator.device.index, *given}

    assert [rank.result for rank in two_ranks(task, tmp_path)] == [{0}, {gpus_each}]


def test_accelerates_timeout_limits_the_collectives(tmp_path):
    gave_up = torch.multiprocessing.get_context("fork").Event()

    def task():
        integrations.install(tmp_path)
        state = accelerate.PartialState(timeout=timedelta(milliseconds=50))
        if state.process_index:
            return gave_up.wait(30)
        try:
            with pytest.raises(RuntimeError) as failure:
                torch.distributed.all_reduce(torch.ones(1))
            return str(failure.value)
        finally:
            gave_up.set()

    assert "Timed out waiting 50ms" in two_ranks(task, tmp_path)[0].result


@pytest.mark.parametrize("free", [2**30, 0])
def test_a_model_that_fsdp_saves_in_shards_loads_with_from_pretrained(tmp_path, monkeypatch, free):
    def build():
        torch.manual_seed(0)
        return hf.GPT2LMHeadModel(hf.GPT2Config(vocab_size=8, n_embd=4, n_layer=1, n_head=1))

    def task():
        integrations.install(tmp_path)
        arguments = hf.TrainingArguments(str(tmp_path / "output"), report_to="none", use_cpu=True)
        trainer = hf.Trainer(build(), arguments)
        # Accelerate shards only on a GPU, so this does what it would.
        fully_shard(trainer.model, mesh=init_device_mesh("cpu", (2,)))
        trainer.accelerator.state.fsdp_plugin = SimpleNamespace(
            state_dict_type="SHARDED_STATE_DICT"
        )
        trainer.is_fsdp_enabled, trainer._save_optimizer_and_scheduler = True, lambda folder: None
        session = active_session()
        own = saver.Saver(session, trainer, Store(tmp_path).next_fit(session.trial))
        session.report(
            {}, Offer(lambda: own.take(Progress(0, False, True)), 0), source="transformers"
        )

    monkeypatch.setattr(saver, "available", lambda: free)
    first = two_ranks(task, tmp_path, **SESSION)[0]
    assert ["merge-weights" in text for _, text in first.warnings] == [True] * (not free)
    if free:
        loaded = hf.GPT2LMHeadModel.from_pretrained(first.reports[0].checkpoint)
        torch.testing.assert_close(loaded.state_dict(), build().state_dict())
