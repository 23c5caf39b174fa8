"""Tasks for real sweeps. They import no torch, and keep a side log that the sweep never reads."""

import ctypes
import json
import os
import random
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import sweep

LEFT_BY_EARLIER_TRIAL = []


def note(cfg, event, **facts):
    trial = sweep.current_trial()
    line = {"event": event, "trial": trial.number, "rank": trial.rank, "pid": os.getpid()}
    line["host"] = socket.gethostname()
    with open(cfg.side_log, "a") as log:
        log.write(json.dumps(line | {"time": time.time()} | facts) + "\n")


def node_of_this_process():
    """The raylet above this process, which tells nodes on one machine apart."""
    import psutil

    raylets = [parent for parent in psutil.Process().parents() if parent.name() == "raylet"]
    flags = (flag for raylet in raylets for flag in raylet.cmdline())
    return next((f.partition("=")[2] for f in flags if f.startswith("--node_id=")), None)


def wait_for(condition):
    deadline = time.monotonic() + 240
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError("the test never let this trial go on")
        time.sleep(0.02)


def logged(cfg, event):
    lines = map(json.loads, Path(cfg.side_log).read_text().splitlines())
    return [line for line in lines if line["event"] == event]


def curve(cfg):
    """Reports `x + 1 / step` with a checkpoint at each step, and does what `cfg.acts` says.

    `acts` maps "TRIAL:STEP" to the name of something below, done before that step's report.
    """
    trial = sweep.current_trial()
    read_data(cfg)
    if trial.checkpoint:
        assert (trial.checkpoint / "step").read_text() == str(trial.step)
    note(
        cfg,
        "start",
        step=trial.step,
        x=cfg.x,
        double=cfg.double,
        parent=os.getppid(),
        node=node_of_this_process(),
        visible=os.environ.get("CUDA_VISIBLE_DEVICES"),
        threads=os.environ.get("OMP_NUM_THREADS"),
        interface=os.environ.get("GLOO_SOCKET_IFNAME"),
        slurm_rank=os.environ.get("SLURM_PROCID"),
        world_size=trial.world_size,
        inherited=list(LEFT_BY_EARLIER_TRIAL),
        random=random.random(),
    )
    LEFT_BY_EARLIER_TRIAL.append(trial.number)
    print(f"hello from rank {trial.rank}")
    try:
        if trial.number < cfg.together:
            wait_for(lambda: len({line["trial"] for line in logged(cfg, "start")}) >= cfg.together)
        for step in range(trial.step + 1, cfg.steps + 1):
            note(cfg, "step", step=step)
            loss = cfg.x + 1 / step
            if act := cfg.acts.get(f"{trial.number}:{step}"):
                loss = globals()[act](cfg) or loss
            with tempfile.TemporaryDirectory() as folder:
                Path(folder, "step").write_text(str(step))
                sweep.report({"val/loss": loss}, checkpoint=folder)
    finally:
        note(cfg, "end")


def traded(cfg):
    """`x` buys accuracy with latency, and `waste` costs both."""
    luck = random.gauss(0, cfg.get("noise", 0))
    metrics = {"val/acc": cfg.x - cfg.waste + luck, "latency": cfg.x + cfg.waste / 2}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "x").write_text(str(cfg.x))
        sweep.report(metrics, checkpoint=folder)


def is_last_rank():
    trial = sweep.current_trial()
    return trial.rank == trial.world_size - 1


def first_time(cfg, event):
    number = sweep.current_trial().number
    seen = any(line["trial"] == number for line in logged(cfg, event))
    note(cfg, event)
    return not seen


def raise_error(cfg):
    raise ValueError("a bug [in the task]")


def hard_exit(cfg):
    os._exit(0)


def segfault(cfg):
    ctypes.string_at(0)


def out_of_memory(cfg):
    bytearray(2**60)


def nan(cfg):
    return float("nan")


def sleep_for_ever(cfg):
    threading.Event().wait()


def killed_once(cfg):
    if is_last_rank() and first_time(cfg, "killed"):
        os.kill(os.getpid(), signal.SIGKILL)
    all_reduce(cfg)


def pause_once(cfg):
    """Stands still until the test ends this process."""
    if first_time(cfg, "paused"):
        sleep_for_ever(cfg)


def beat_once(cfg):
    """Shows that it is alive, until something ends this process."""
    if first_time(cfg, "beating"):
        while True:
            note(cfg, "beat")
            time.sleep(0.1)


def unmount_once(cfg):
    if first_time(cfg, "unmounting"):
        Path(cfg.side_log).with_name("unmounted").touch()
        read_data(cfg)


def read_data(cfg):
    if Path(cfg.side_log).with_name("unmounted").exists():
        raise FileNotFoundError("the data")


def flood(cfg):
    for line in range(100_000):
        print("line", line)


def stop_driver_once(cfg):
    if first_time(cfg, "stopping"):
        os.kill(cfg.driver, signal.SIGTERM)
        sleep_for_ever(cfg)


def open_gate(cfg):
    Path(cfg.side_log).with_name("gate").touch()


def wait_for_gate(cfg):
    note(cfg, "at gate")
    wait_for(Path(cfg.side_log).with_name("gate").exists)


def leave_a_daemon(cfg):
    command = [sys.executable, "-c", "import time; time.sleep(600)"]
    note(cfg, "daemon", child=subprocess.Popen(command, start_new_session=True, env={}).pid)


def check_daemon_is_gone(cfg):
    import psutil

    child = logged(cfg, "daemon")[0]["child"]
    assert not psutil.pid_exists(child) or psutil.Process(child).status() == "zombie"


def all_reduce(cfg):
    if sweep.current_trial().world_size > 1:
        import torch

        total = torch.ones(1)
        torch.distributed.all_reduce(total)
        note(cfg, "reduced", total=total.item())


def fill_disk(cfg):
    Path("/dev/full").write_text("more")


def noise(cfg):
    return cfg.x + 1 + random.random() / 100
