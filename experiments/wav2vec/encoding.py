"""Runs a frozen encoder: for each clip, every hidden layer's mean over time."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from sweep.errors import UsageError
from sweep.experiments.wav2vec import audio
from sweep.experiments.wav2vec.backbone import Backbone

WINDOW = 30 * audio.RATE  # attention's memory grows with the square of the length
BATCH_SECONDS = 10  # short clips one at a time spend most of their time reading the weights


def encode(
    backbone: Backbone, clips: Sequence[Path], device: str
) -> Iterator[tuple[Path, np.ndarray]]:
    """Encode clips in batches. Each gets the features that it would get alone."""
    device = _checked(device)
    # The encoder draws random numbers, and a trial must not depend on who filled the cache.
    with torch.random.fork_rng(devices=[]):
        model = backbone.load().eval().to(device)
        model.feature_extractor = _EachAlone(model.feature_extractor)
        # Some of wav2vec2's relatives let padding through their later convolutions.
        limit = BATCH_SECONDS if model.config.model_type == "wav2vec2" else 0
        for batch in _batches(clips, limit):
            sounds = [audio.normalise(audio.read(clip)) for clip in batch]
            if len(sounds[0]) > WINDOW:
                windows = np.array_split(sounds[0], -(-len(sounds[0]) // WINDOW))
                yield batch[0], np.mean([_pooled(model, [part])[0] for part in windows], axis=0)
            else:
                yield from zip(batch, _pooled(model, sounds), strict=True)
    del model
    torch.cuda.empty_cache()


class _EachAlone(nn.Module):
    """Runs a feature extractor on each clip separately.

    wav2vec2's first convolution normalises over time, so padding would change its output.
    """

    def __init__(self, convolutions: nn.Module) -> None:
        super().__init__()
        self.convolutions = convolutions
        self.lengths: list[int] = []
        self.frames: list[int] = []

    def forward(self, padded: Tensor) -> Tensor:
        rows = zip(padded, self.lengths, strict=True)
        outputs = [self.convolutions(row[None, :length])[0].T for row, length in rows]
        self.frames = [len(output) for output in outputs]
        return pad_sequence(outputs, batch_first=True).transpose(1, 2)


@torch.inference_mode()
def _pooled(model: Any, sounds: list[np.ndarray]) -> list[np.ndarray]:
    lengths = model.feature_extractor.lengths = [len(sound) for sound in sounds]
    padded = pad_sequence([torch.from_numpy(sound) for sound in sounds], batch_first=True)
    mask = (torch.arange(padded.shape[1]) < torch.tensor(lengths)[:, None]).long()
    output = model(padded.to(model.device), mask.to(model.device), output_hidden_states=True)
    states = torch.stack(output.hidden_states, dim=1)
    clips = zip(states, model.feature_extractor.frames, strict=True)
    return [layers[:, :frames].mean(1).cpu().numpy() for layers, frames in clips]


def _batches(clips: Sequence[Path], seconds: float) -> Iterator[list[Path]]:
    """Group clips of like length, at most this long once padded. A longer one goes alone."""
    batch: list[Path] = []
    for duration, clip in sorted((soundfile.info(clip).duration, clip) for clip in clips):
        if batch and duration * (len(batch) + 1) > seconds:
            yield batch
            batch = []
        batch.append(clip)
    if batch:
        yield batch


def _checked(device: str) -> str:
    if device == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    if not re.fullmatch(r"cpu|cuda(:\d+)?", str(device)):
        raise UsageError(f"features.device is auto, cpu or cuda:N, not {device}.")
    if device != "cpu" and int(device.partition(":")[2] or 0) >= torch.cuda.device_count():
        raise UsageError(f"This machine has no {device}. Use features.device=auto.")
    return device
