"""A model and a data loader that work on the sound itself, with no cached features."""

from collections.abc import Sequence
from typing import Any

import torch
from omegaconf import DictConfig
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, Dataset

from sweep.experiments.wav2vec import audio, backbone
from sweep.experiments.wav2vec.manifest import Clip
from sweep.experiments.wav2vec.model import Head


class FineTuned(Head):
    def __init__(self, backbone_name: str, classes: list[str], head: dict[str, Any]) -> None:
        encoder = backbone.find(backbone_name).load()
        super().__init__(encoder.config.hidden_size, classes, **head)
        # Some published configs turn it on, and it clashes with DDP's search for unused parameters.
        encoder.gradient_checkpointing_disable()
        encoder.freeze_feature_encoder()
        self.encoder = encoder.train()  # loaded in eval mode, which has no LayerDrop

    def embed(self, *inputs: Tensor) -> Tensor:
        """Give the last layer's mean over each clip's own frames."""
        samples, lengths = inputs
        config = self.encoder.config
        # Group-normalised encoders were pretrained on padding without a mask.
        mask = _mask(lengths, samples).long() if config.feat_extract_norm == "layer" else None
        states = self.encoder(samples, attention_mask=mask).last_hidden_state
        for kernel, stride in zip(config.conv_kernel, config.conv_stride, strict=True):
            lengths = (lengths - kernel) // stride + 1
        return (states * _mask(lengths, states)[..., None]).sum(1) / lengths[:, None]


class Waveforms(Dataset):
    """Clips cut to a length: at a random place for training, else from the start."""

    def __init__(self, clips: Sequence[Clip], targets: Tensor, seconds: float, training: bool):
        self.clips, self.targets, self.training = clips, targets, training
        self.length = int(seconds * audio.RATE)

    def __len__(self) -> int:
        return len(self.clips)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        samples = audio.read(self.clips[index].path)
        spare = max(0, len(samples) - self.length)
        start = int(torch.randint(spare + 1, ())) if self.training else 0
        cut = audio.normalise(samples[start : start + self.length])
        return torch.from_numpy(cut), self.targets[index]


def loader(clips: list[Clip], targets: Tensor, data: DictConfig, *, training: bool) -> DataLoader:
    return DataLoader(
        Waveforms(clips, targets, data.max_seconds, training),
        data.batch_size,
        shuffle=training,
        collate_fn=_pad,
        num_workers=data.workers,
        persistent_workers=data.workers > 0,
    )


def _pad(batch: list[tuple[Tensor, Tensor]]) -> list[Tensor]:
    clips, targets = zip(*batch, strict=True)
    lengths = torch.tensor([len(clip) for clip in clips])
    return [pad_sequence(list(clips), batch_first=True), lengths, torch.stack(targets)]


def _mask(lengths: Tensor, padded: Tensor) -> Tensor:
    return torch.arange(padded.shape[1], device=padded.device) < lengths[:, None]
