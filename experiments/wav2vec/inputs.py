"""What both speech experiments read from their config, and check before any trial."""

import sys
from collections.abc import Iterator
from importlib.util import find_spec
from itertools import product
from typing import Any

from omegaconf import DictConfig, OmegaConf

from sweep.errors import UsageError
from sweep.experiments.wav2vec.manifest import Manifest, read_manifest
from sweep.space import Interval, Space

DATA_KEYS = ("manifest", "target", "kind", "val_fraction", "seed")


def require_extra() -> None:
    missing = [name for name in ("transformers", "soundfile", "filelock") if not find_spec(name)]
    if missing:
        raise UsageError(
            f"This experiment needs {', '.join(missing)}, from the wav2vec extra.\n"
            f"Install what is missing:  pip install {' '.join(missing)}\n"
            "Or run an experiment that needs no extra:  +experiment=quickstart"
        )


def manifest_of(cfg: DictConfig) -> Manifest:
    return read_manifest(*(cfg.data[key] for key in DATA_KEYS))


def values(cfg: DictConfig, space: Space, key: str) -> list[Any]:
    """List what a trial may find under this key; of an interval, its ends."""
    dimension = space.dimensions.get(key)
    if dimension is None:
        return [OmegaConf.select(cfg, key)]
    if isinstance(dimension, Interval):
        ends = [dimension.low, dimension.high]
        return [int(end) for end in ends] if dimension.integer else ends
    return list(dimension.values)


def manifests(cfg: DictConfig, space: Space, *, check_audio: bool) -> Iterator[Manifest]:
    for settings in product(*(values(cfg, space, f"data.{key}") for key in DATA_KEYS)):
        yield read_manifest(*settings, check_audio=check_audio)


def check_inputs(cfg: DictConfig, space: Space) -> None:
    require_extra()
    notices = []
    for manifest in manifests(cfg, space, check_audio=True):
        notices += manifest.notices
        if cfg.sweep.metric == "val/accuracy" and not manifest.classes:
            raise UsageError(
                "sweep.metric=val/accuracy is logged for data.kind=classification only. "
                "For regression:  sweep.metric=val/mse_loss sweep.direction=min"
            )
    if cfg.sweep.metric == "val/accuracy" and cfg.sweep.direction == "min":
        raise UsageError("This sweep would seek the lowest val/accuracy. Add sweep.direction=max.")
    check_counts(cfg, space, "model.latent_size", "model.layers", "data.batch_size")
    for notice in dict.fromkeys(notices):  # a swept data.seed reads one file many times
        print(notice, file=sys.stderr)


def check_counts(cfg: DictConfig, space: Space, *keys: str) -> None:
    for key in keys:
        for value in values(cfg, space, key):
            if not isinstance(value, int) or value < 1:
                raise UsageError(f"{key} can be {value}, but must be a whole number from 1 up.")


def head_options(cfg: DictConfig) -> dict[str, Any]:
    """Give the head's options as plain values, so that `weights_only` loading works."""
    sizes = {key: cfg.model[key] for key in ("latent_size", "layers", "dropout")}
    return {**sizes, "optimizer": OmegaConf.to_container(cfg.model.optimizer, resolve=True)}
