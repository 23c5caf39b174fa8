"""What a trial saves comes back on its GPU as it was. No test here needs Ray or a second GPU."""

from unittest import mock

import pytest
import pytorch_lightning as pl
import torch
from pytorch_lightning.strategies import DDPStrategy

from support.average import Average
from support.fake_gpu import fake_gpus
from support.lightning_trials import attempt, regression, two_ranks, whole_and_resumed
from sweep.trial.session import current_trial

pytestmark = pytest.mark.filterwarnings("ignore")
Model = regression(pl)


def fit(
    model,
    *callbacks,
):
    pl.Trainer(max_epochs=2, logger=False, callbacks=list(callbacks)).fit(model)
    return model


class Ema(Average, pl.Callback):
    def on_fit_start(self, trainer, module):
        self.start(module.layer)

    def on_train_batch_end(self, trainer, module, *_):
        self.update(module.layer)


def averaged():
    fit(Model(), ema := Ema())
    return ema.result()


def test_mixing_devices_fails(gpu):
    with pytest.raises(RuntimeError, match="same device"):
        torch.ones(2, device=gpu).exp() + torch.ones(2)


def test_a_copy_made_in_on_fit_start_resumes_on_the_gpu(gpu, tmp_path):
    whole, rest = whole_and_resumed(averaged, tmp_path, gpu)
    assert rest.result == whole.result
    assert rest.result[1:] == ("cuda", "cpu")
    on_cpu = attempt(averaged, tmp_path, after=whole.reports[0])
    assert (on_cpu.steps, on_cpu.result[1]) == ([2], "cpu")
    kept = torch.load(whole.reports[0].checkpoint / "checkpoint.ckpt", weights_only=False)
    assert kept["state_dict"]["layer.weight"].is_cpu


def test_fused_adam_with_channels_last_resumes_exactly(gpu, tmp_path):
    class Convolution(Model):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Conv2d(3, 4, 3).to(memory_format=torch.channels_last)

        def loss(self, batch):  # without cuDNN, whose sums may differ from run to run
            pattern = torch.arange(108.0, device=self.device).view(4, 3, 3, 3)
            return (self.layer.weight - batch[0].mean() * pattern).square().mean()

        def configure_optimizers(self):
            return torch.optim.AdamW([self.layer.weight], lr=0.1, fused=True)

    whole, rest = whole_and_resumed(lambda: fit(Convolution()).layer.weight.tolist(), tmp_path, gpu)
    assert rest.result == whole.result


def test_it_resumes_with_the_gpu_as_default_device(gpu, tmp_path):
    class Noisy(Model):
        def loss(self, batch):
            return super().loss([batch[0] + torch.rand(1)])

    def task():
        with torch.device(gpu):  # as `set_default_device`, which torch 2.6 cannot undo
            return fit(Noisy()).layer.weight.tolist()

    whole, rest = whole_and_resumed(task, tmp_path, gpu)
    assert rest.result == whole.result


@pytest.mark.slow
def test_each_rank_resumes_its_own_state_and_opens_no_other_gpu(tmp_path):
    class Apart(Ema):
        def on_fit_start(self, trainer, module):
            super().on_fit_start(trainer, module)
            self.marked = torch.ones(2, device=module.device)
            self.marked.note = "a tensor with attributes takes another way"
            self.alike = torch.ones(5000, device=module.device)

        def on_train_batch_end(self, trainer, module, *_):
            super().on_train_batch_end(trainer, module)
            self.flat += trainer.global_rank * self.marked[:1] * self.alike[:1]

    def task():
        trial = current_trial()
        trial.device = f"cuda:{trial.rank}"
        no_streams = mock.patch.object(DDPStrategy, "determine_ddp_device_ids", lambda _: None)
        with fake_gpus(2) as gpus, no_streams:
            fit(Model(), ema := Apart())
            return ema.result(), gpus.opened

    whole = two_ranks(task, tmp_path)
    rest = two_ranks(task, tmp_path, after=whole[0].reports[0])
    assert [rank.result[1] for rank in (*whole, *rest)] == [{0}, {1}, {0}, {1}]
    assert [(rank.steps, rank.result) for rank in rest] == [([2], rank.result) for rank in whole]
