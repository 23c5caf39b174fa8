"""The `wav2vec` experiment: a head on a frozen encoder's cached features.

torch is imported only where it is used, so that `plan` and a cached `prepare` go without it.
"""

from hydra.utils import instantiate
from omegaconf import DictConfig

import sweep
from sweep.errors import UsageError
from sweep.experiments.wav2vec import backbone, inputs
from sweep.experiments.wav2vec.features import FeatureCache
from sweep.space import Space


def check(cfg: DictConfig, space: Space) -> None:
    inputs.check_inputs(cfg, space)
    for name in inputs.values(cfg, space, "model.backbone"):
        if encoder := backbone.find_offline(str(name)):
            _check_layers(encoder, inputs.values(cfg, space, "model.encoder_layer"))


def prepare(cfg: DictConfig, space: Space) -> None:
    cache = FeatureCache(cfg.features.cache)
    for name in inputs.values(cfg, space, "model.backbone"):
        encoder = backbone.find(str(name))
        _check_layers(encoder, inputs.values(cfg, space, "model.encoder_layer"))
        for manifest in inputs.manifests(cfg, space, check_audio=False):
            clips = [clip.path for clip in manifest.train + manifest.val]
            cache.fill(encoder, clips, cfg.features.device)


def fit(cfg: DictConfig) -> None:
    import pytorch_lightning as pl
    import torch
    from torch.utils.data import DataLoader, TensorDataset

    from sweep.experiments.wav2vec.model import Head, target_tensors

    manifest = inputs.manifest_of(cfg)
    features = FeatureCache(cfg.features.cache).layer(
        backbone.find(str(cfg.model.backbone)),
        [clip.path for clip in manifest.train + manifest.val],
        cfg.model.encoder_layer,
        sweep.current_trial().device,
    )
    train, val = torch.from_numpy(features).split([len(manifest.train), len(manifest.val)])
    train_targets, val_targets = target_tensors(manifest)
    model = Head(features.shape[1], manifest.classes, **inputs.head_options(cfg))
    model.standardise(train_targets, train)
    pl.Trainer(**instantiate(cfg.trainer, _convert_="all")).fit(
        model,
        DataLoader(TensorDataset(train, train_targets), cfg.data.batch_size, shuffle=True),
        DataLoader(TensorDataset(val, val_targets), 1024),
    )


def _check_layers(encoder: backbone.Backbone, layers: list[int]) -> None:
    for layer in layers:
        if not isinstance(layer, int) or not 0 <= layer <= encoder.layers:
            raise UsageError(
                f"model.encoder_layer can be {layer}, but {encoder.name} has layers 0 to "
                f"{encoder.layers}.\nSweep those:  "
                f"'model.encoder_layer=range(0,{encoder.layers + 1})'"
            )
