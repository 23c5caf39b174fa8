"""The task of the sweep folders kept here."""

import math
import signal
import tempfile
from pathlib import Path

import sweep


def fit(cfg):
    trial = sweep.current_trial()
    if trial.checkpoint:
        assert (trial.checkpoint / "step").read_text() == str(trial.step)
    for step in range(trial.step + 1, 4):
        if (trial.number, step) == (3, 2) and Path("hold").exists():
            Path("held").touch()
            signal.pause()  # record.py kills the driver here
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "step").write_text(str(step))
            loss = math.nan if cfg.x == 9 else cfg.x + 1 / step
            sweep.report({"val/loss": loss}, checkpoint=folder)
