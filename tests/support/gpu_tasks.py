"""Tasks that need CUDA."""

import time
from contextlib import suppress

import pytorch_lightning as pl
import torch

from support import tasks
from support.torch_tasks import Model, loader


class Busy(Model):
    def on_train_epoch_start(self):
        self.began = time.monotonic()
        square = torch.ones(2**14, 2**14, device=self.device)
        while time.monotonic() < self.began + 1.5:
            (square @ square)[0, 0].item()

    def on_validation_epoch_end(self):
        if self.current_epoch == self.cfg.steps - 1:
            peak, seconds = torch.cuda.max_memory_allocated(), time.monotonic() - self.began
            tasks.note(self.cfg, "measured", peak=peak, seconds=seconds)


def busy(cfg):
    pl.Trainer(max_epochs=cfg.steps, logger=False).fit(Busy(cfg), loader(), loader())


def overfill(cfg):
    """Fill the GPU, and then let `cfg.x` ask for more."""
    square, held = torch.ones(8, 8, device="cuda"), []
    for power in range(36, 20, -1):
        with suppress(torch.cuda.OutOfMemoryError):
            while True:
                held.append(torch.empty(2**power, dtype=torch.uint8, device="cuda"))
    if cfg.x == "tensor":
        torch.empty(2**30, device="cuda")
    elif cfg.x == "cublas":
        square @ square
    elif cfg.x == "stream":
        torch.cuda.Stream()
    return 0.5
