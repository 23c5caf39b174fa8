"""Tasks whose winner hangs on a default. Each has a curve for every `x`."""

import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import fmean

import sweep

FOLDS = [[4.5, 4.0, 4.25, 3.5], [3.5, 3.25, 3.0, 2.5], [2.0, 1.0, 9.0, 8.5]]  # two, of two steps


def hold(here):
    """Stand still, if the driver is to be killed."""
    if here and Path("hold").exists():
        Path("held").touch()
        signal.pause()


def train(curve, metric="val/loss", held=(1, 3), saves=True, more=lambda step: {}):
    trial = sweep.current_trial()
    if trial.checkpoint:
        assert (trial.checkpoint / "step").read_text() == str(trial.step)
    for step, value in list(enumerate(curve, 1))[trial.step :]:
        hold((trial.number, step) == held)
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "step").write_text(str(step))
            sweep.report({metric: value, **more(step)}, checkpoint=folder if saves else None)


def slow_starter(cfg):
    train([[5, 4, 3, 2], [4, 3, 2, 1], [9, 5, 1, 0]][cfg.x])


def named(cfg):
    train([[0.5, 0.6, 0.7], [0.7, 0.8, 0.9], [0.1, 0.2, 0.3]][cfg.x], cfg.sweep.metric)


def folds(cfg):
    train(FOLDS[cfg.x], more=lambda step: {"fold": (step - 1) // 2})


def mean_of_folds(cfg):
    folds(cfg)
    return fmean(FOLDS[cfg.x][1::2])


def lucky_batch(cfg):
    curve = [[2, 1, 3][cfg.x] + step * 37 % 11 / 10 for step in range(60)]
    if cfg.x == 2:
        curve[30] = 0.5
    train(curve, saves=False)


def tie(cfg):
    train([[3, 1, 4, 5], [4, 3, 3, 2], [2, 1, 1, 1]][cfg.x])


def limited(cfg):
    """The best point is too large, and the user stops the second run of another."""
    number = sweep.current_trial().number
    if number == 3:
        subprocess.run([sys.executable, "-m", "sweep", "stop", cfg.sweep.dir, "3"], check=True)
    curve = [[4, 3, 1, 2][cfg.x] + cfg.fold / 2 + 1 / step for step in (1, 2)]
    train(curve, held=(5, 2), more=lambda step: {"size": 9 if cfg.x == 2 else 1})


def behind(cfg):
    train([[3, 5, 2, 6, 7, 8][cfg.x] + 1 / step for step in (1, 2, 3, 4)], held=(2, 3))
