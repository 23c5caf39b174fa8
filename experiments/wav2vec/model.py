"""A head that classifies or regresses, on one vector for each clip."""

from typing import Any

import pytorch_lightning as pl
import torch
from torch import Tensor, nn
from torch.nn import functional

from sweep.experiments.wav2vec.manifest import Manifest


class Head(pl.LightningModule):
    """Classifies or regresses on one vector for each clip.

    `classes` is empty for regression, whose predictions are in the target's own units.
    """

    input_mean: Tensor
    input_scale: Tensor
    target_mean: Tensor
    target_scale: Tensor

    def __init__(
        self,
        input_size: int,
        classes: list[str],
        latent_size: int,
        layers: int,
        dropout: float,
        optimizer: dict[str, Any],
    ) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.classes, self.optimizer_options = classes, optimizer
        self.net = nn.Sequential()
        for size in [input_size] + [latent_size] * (layers - 1):
            self.net.extend([nn.Dropout(dropout), nn.Linear(size, latent_size), nn.GELU()])
        self.net.append(nn.Linear(latent_size, len(classes) or 1))
        self.register_buffer("input_mean", torch.zeros(input_size))
        self.register_buffer("input_scale", torch.ones(input_size))
        # For classes, the mean of the one-hot targets.
        self.register_buffer("target_mean", torch.zeros(len(classes) or 1))
        self.register_buffer("target_scale", torch.ones(()))

    def standardise(self, targets: Tensor, inputs: Tensor | None = None) -> None:
        """Take the scales from the training split."""
        self.target_mean = self._as_vectors(targets).mean(0)
        if not self.classes:
            self.target_scale = targets.std()
        if inputs is not None:
            self.input_mean, self.input_scale = inputs.mean(0), inputs.std(0).clamp(min=1e-6)

    def forward(self, *inputs: Tensor) -> Tensor:
        """Give logits, or one column of predictions."""
        output = self.net((self.embed(*inputs) - self.input_mean) / self.input_scale).float()
        return output if self.classes else output * self.target_scale + self.target_mean

    def embed(self, *inputs: Tensor) -> Tensor:
        return inputs[0]

    def training_step(self, batch: list[Tensor], index: int) -> Tensor:
        *inputs, targets = batch
        return self._loss(self(*inputs), targets)

    def validation_step(self, batch: list[Tensor], index: int) -> None:
        *inputs, targets = batch
        output, truth = self(*inputs), self._as_vectors(targets)
        predicted = output.softmax(1) if self.classes else output
        scores = {
            "val/loss": self._loss(output, targets),
            "val/mse_loss": (predicted - truth).square().mean(),
            "val/mse_baseline": (self.target_mean - truth).square().mean(),
        }
        if self.classes:
            scores["val/accuracy"] = (output.argmax(1) == targets).float().mean()
        self.log_dict(scores, batch_size=len(targets), sync_dist=True)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        trained = [parameter for parameter in self.parameters() if parameter.requires_grad]
        return torch.optim.AdamW(trained, **self.optimizer_options)

    def _loss(self, output: Tensor, targets: Tensor) -> Tensor:
        if self.classes:
            return functional.cross_entropy(output, targets)
        return ((output[:, 0] - targets) / self.target_scale).square().mean()

    def _as_vectors(self, targets: Tensor) -> Tensor:
        if self.classes:
            return functional.one_hot(targets, len(self.classes)).float()
        return targets[:, None]


def target_tensors(manifest: Manifest) -> tuple[Tensor, Tensor]:
    """Give the targets for training and for validation."""
    dtype = torch.long if manifest.classes else torch.float32
    train, val = (manifest.targets(clips) for clips in (manifest.train, manifest.val))
    return torch.tensor(train, dtype=dtype), torch.tensor(val, dtype=dtype)
