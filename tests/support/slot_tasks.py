"""Tasks that note which GPUs they were given, and that fail on some of them."""

import os
import time

import sweep
from support import fake_nvml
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


def measured(cfg):
    """Takes a quarter of a played GPU's memory and little of its time, if there is that much."""
    gpu = os.environ["CUDA_VISIBLE_DEVICES"]
    note(cfg, "start", gpus=[gpu])
    if fake_nvml.nvmlDeviceGetMemoryInfo(f"GPU-{gpu}").free < 20 * fake_nvml.GIB:
        raise RuntimeError("CUDA out of memory. Tried to allocate 20.00 GiB")
    fake_nvml.hold(20 * fake_nvml.GIB, utilisation=5)
    time.sleep(1)  # its work, which NVML samples
    if sweep.current_trial().number >= 4:
        wait_for(lambda: any(line["trial"] == 6 for line in logged(cfg, "start")))
    sweep.report({"val/loss": cfg.x})
