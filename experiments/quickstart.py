"""A small Lightning model that tells three spiral arms apart. It knows nothing of sweeps."""

import pytorch_lightning as pl
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

ARMS = 3


def spirals(count: int, seed: int) -> TensorDataset:
    random = torch.Generator().manual_seed(seed)
    arm = torch.arange(count) % ARMS
    radius = 0.1 + torch.rand(count, generator=random)
    angle = 2 * torch.pi * (arm / ARMS + radius) + 0.3 * torch.randn(count, generator=random)
    return TensorDataset(2 * radius[:, None] * torch.stack([angle.cos(), angle.sin()], 1), arm)


class Classifier(pl.LightningModule):
    def __init__(self, width: int = 32, layers: int = 2, lr: float = 1e-2) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.lr = lr
        self.net = nn.Sequential()
        for size in [2] + [width] * (layers - 1):
            self.net.extend([nn.Linear(size, width), nn.ReLU()])
        self.net.append(nn.Linear(width, ARMS))

    def forward(self, points: Tensor) -> Tensor:
        return self.net(points)

    def training_step(self, batch: list[Tensor], index: int) -> Tensor:
        points, arms = batch
        return nn.functional.cross_entropy(self(points), arms)

    def validation_step(self, batch: list[Tensor], index: int) -> None:
        points, arms = batch
        logits = self(points)
        self.log("val/loss", nn.functional.cross_entropy(logits, arms))
        self.log("val/accuracy", (logits.argmax(1) == arms).float().mean())

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), lr=self.lr)

    def train_dataloader(self) -> DataLoader:
        return DataLoader(spirals(1024, seed=0), batch_size=64, shuffle=True)

    def val_dataloader(self) -> DataLoader:
        return DataLoader(spirals(512, seed=1), batch_size=256)
