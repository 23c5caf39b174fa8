"""A Hydra program, for `-m hydra/sweeper=sweep`."""

import hydra
from descent import descend
from omegaconf import OmegaConf

import sweep


@hydra.main(version_base="1.3", config_path="conf", config_name="app")
def main(cfg):
    for loss, folder in descend(cfg.decay.rate):
        sweep.report({"val/loss": cfg.offset + loss}, checkpoint=folder)


if __name__ == "__main__":
    OmegaConf.register_new_resolver("half", lambda value: value / 2)
    main()
