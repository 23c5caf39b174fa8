import json
import os
import signal
from pathlib import Path

import lightning
import torch
from torch.utils.data import DataLoader, TensorDataset


class Regressor(lightning.LightningModule):
    def __init__(self, latent, head, optimizer):
        super().__init__()
        self.save_hyperparameters(logger=False)
        self.net = torch.nn.Sequential(
            torch.nn.Linear(2, latent), torch.nn.Linear(latent, head), torch.nn.Linear(head, 1)
        )

    def training_step(self, batch, index):
        return torch.nn.functional.mse_loss(self.net(batch[0]), batch[1])

    def validation_step(self, batch, index):
        self.log("val/mse", self.training_step(batch, index))

    def test_step(self, batch, index):
        self.log("test/mse", self.training_step(batch, index))

    def on_validation_epoch_end(self):
        # A fixed curve, on which a wider model is always worse.
        self.log("val/score", self.hparams.latent + 1 / (self.current_epoch + 1))

    def on_train_epoch_start(self):
        facts = {"epoch": self.current_epoch, "world": self.trainer.world_size}
        if self.trainer.is_global_zero:
            with Path(self.trainer.default_root_dir, "notes.jsonl").open("a") as file:
                print(json.dumps({"event": "epoch", **facts}), file=file)
        # As a power cut would, if the test asks for one.
        if (self.hparams.latent, self.current_epoch) == (1, 2) and "DRIVER_PID_FILE" in os.environ:
            os.kill(int(Path(os.environ["DRIVER_PID_FILE"]).read_text()), signal.SIGKILL)
            signal.pause()

    def configure_optimizers(self):
        return self.hparams.optimizer(self.parameters())

    def train_dataloader(self):
        inputs = torch.linspace(-1, 1, 32).reshape(16, 2)
        return DataLoader(TensorDataset(inputs, inputs.sum(1, keepdim=True)), batch_size=4)

    val_dataloader = test_dataloader = train_dataloader
