"""A Hydra and Lightning project that knows nothing of sweep. Started as `python app/train.py`."""

import os
import sys
from pathlib import Path

import hydra
from omegaconf import OmegaConf

ROOT = next(p for p in Path(__file__).resolve().parents if (p / ".project-root").exists())
sys.path.insert(0, str(ROOT))
os.environ["PROJECT_ROOT"] = str(ROOT)

from app.helpers import announced, guarded, note  # noqa: E402

if "fit=false" not in sys.argv:  # tests of the config alone need no torch
    import lightning  # noqa: F401


@guarded
def train(cfg):
    model = hydra.utils.instantiate(cfg.model, optimizer=hydra.utils.instantiate(cfg.optimizer))
    callbacks = [hydra.utils.instantiate(callback) for callback in cfg.callbacks.values()]
    trainer = hydra.utils.instantiate(cfg.trainer, callbacks=callbacks)
    trainer.fit(model)
    metrics = dict(trainer.callback_metrics)
    trainer.test(model, verbose=False)
    note(cfg, "tested")
    return metrics[cfg.objective].item()


@announced
@hydra.main(version_base="1.3", config_path="../configs", config_name="train.yaml")
@guarded
def main(cfg):
    note(
        cfg,
        "started",
        config=OmegaConf.to_container(cfg, resolve=True),
        cwd=os.getcwd(),
        original_cwd=hydra.utils.get_original_cwd(),
        relative_file=Path(hydra.utils.to_absolute_path(cfg.readme)).exists(),
        environment=os.environ.get("SET_BY_HYDRA"),
    )
    return train(cfg) if cfg.fit else cfg.model.head


if __name__ == "__main__":
    OmegaConf.register_new_resolver("double", lambda value: 2 * value)
    main()
