"""The task of the sweep folders kept here."""

import math
import tempfile
from pathlib import Path

import sweep


def fit(cfg):
    trial = sweep.current_trial()
    if trial.checkpoint:
        assert (trial.checkpoint / "step").read_text() == str(trial.step)
    for step in range(trial.step + 1, 4):
        if Path(f"hold-{trial.number}-{step}").exists():
            Path("held").read_text()  # a pipe: the driver is killed here
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "step").write_text(str(step))
            loss = math.nan if cfg.x == 9 else cfg.x + 1 / step
            sweep.report({"val/loss": loss}, checkpoint=folder)
