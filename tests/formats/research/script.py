"""A closure of `__main__` and a resolver, which `sweep.run` pickles into the journal."""

import sys

from descent import descend
from omegaconf import OmegaConf

import sweep
from sweep import report


def make_task(rate):
    def task(cfg):
        for loss, folder in descend(rate):
            report({"val/loss": cfg.offset + loss}, checkpoint=folder)

    return task


OmegaConf.register_new_resolver("half", lambda value: value / 2)
sweep.run(
    make_task(0.5),
    {"x": [4, 2, 6]},
    config={"x": 0, "offset": "${half:${x}}"},
    dir=sys.argv[1],
    searcher="grid",
    pruner={"name": "asha", "grace": 1, "factor": 2},
    concurrency=1,
    keep_best=1,
)
