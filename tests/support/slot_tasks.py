"""Tasks that note which GPUs they were given, and that fail on some of them."""

import os

import sweep
from support.tasks import logged, node_of_this_process, note, wait_for


def fit(cfg):
    """Fails on the GPU `cfg.bad`, and in the first `cfg.outgrows` attempts of trial 0."""
    trial, gpus = sweep.current_trial(), os.environ["CUDA_VISIBLE_DEVICES"].split(",")
    node = node_of_this_process()
    note(cfg, "start", gpus=gpus, node=node, workers=trial.world_size, server=os.getppid())
    try:
        if str(cfg.get("bad")) in gpus:
            raise RuntimeError(cfg.error)
        attempts = sum(line["trial"] == 0 for line in logged(cfg, "start"))
        if trial.number == 0 and attempts <= cfg.get("outgrows", 0):
            raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")
        wait_for(lambda: len({line["trial"] for line in logged(cfg, "start")}) >= cfg.together)
        sweep.report({"val/loss": cfg.x})
    finally:
        note(cfg, "end")
