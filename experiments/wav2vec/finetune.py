"""The `wav2vec_finetune` experiment: the encoder is trained with the head.

torch is imported only where it is used, so that `plan` goes without it.
"""

from hydra.utils import instantiate
from omegaconf import DictConfig

from sweep.experiments.wav2vec import backbone, inputs
from sweep.space import Space


def check(cfg: DictConfig, space: Space) -> None:
    inputs.check_inputs(cfg, space)
    inputs.check_counts(cfg, space, "steps", "updates_per_step")
    for name in inputs.values(cfg, space, "model.backbone"):
        backbone.find_offline(str(name))


def fit(cfg: DictConfig) -> None:
    import pytorch_lightning as pl

    from sweep.experiments.wav2vec.model import target_tensors
    from sweep.experiments.wav2vec.waveforms import FineTuned, loader

    inputs.require_extra()
    manifest = inputs.manifest_of(cfg)
    train_targets, val_targets = target_tensors(manifest)
    model = FineTuned(str(cfg.model.backbone), manifest.classes, inputs.head_options(cfg))
    model.standardise(train_targets)
    options = instantiate(cfg.trainer, _convert_="all")
    schedule = {
        "max_steps": cfg.steps * cfg.updates_per_step,
        "val_check_interval": cfg.updates_per_step * options.get("accumulate_grad_batches", 1),
        "check_val_every_n_epoch": None,
    }
    pl.Trainer(**schedule | options).fit(
        model,
        loader(manifest.train, train_targets, cfg.data, training=True),
        loader(manifest.val, val_targets, cfg.data, training=False),
    )
