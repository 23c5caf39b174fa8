"""A user's folder for tests of the config, and a Hydra project whose trials run without Ray."""

import json
import shlex
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from sweep.config.compose.shell import compose_job
from sweep.errors import UsageError

PROJECT = Path(__file__).parent.parent / "config" / "project"
# The lines that turn the project's Optuna search file into ours, given on the shell instead.
INSTEAD_OF_OPTUNA = [
    "-m",  # Hydra 1.4 takes `hydra.mode` from the primary config only
    "search=optuna",
    "hydra/sweeper=sweep",
    "hydra.sweeper._target_=hydra_plugins.sweep_sweeper.SweepSweeper",
]
EXPERIMENT = """\
# @package _global_
defaults:
  - /optimizer: adam
task: mine.fit
pruner: asha
model: {latent: 4, head: "${model.latent}", layers: 2, lr: 1e-3}
epochs: 9
space:
  model.lr: tag(log, interval(1e-4, 1e-1))
  model.layers: choice(1, 2, 3)
"""


class UserFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.write("conf/optimizer/adam.yaml", "name: adam\nbetas: [0.9, 0.99]\n")
        self.write("conf/optimizer/sgd.yaml", "name: sgd\nmomentum: 0.5\n")
        self.write("conf/experiment/mine.yaml", EXPERIMENT)
        self.write("mine.py", "def fit(cfg):\n    return cfg\n")

    def write(self, name: str, text: str | bytes) -> None:
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        data = text if isinstance(text, bytes) else textwrap.dedent(text).encode()
        (self.path / name).write_bytes(data)

    def experiment(self, more: str) -> None:
        """The usual experiment, with more lines at its end."""
        self.write("conf/experiment/mine.yaml", EXPERIMENT + more)

    def job(self, line: str = ""):
        return compose_job(["--config-dir", "conf", "+experiment=mine", *shlex.split(line)])

    def refusal(self, line: str = "") -> str:
        with pytest.raises(UsageError) as caught:
            self.job(line)
        return str(caught.value)


def copy_project(tmp_path: Path) -> Path:
    return Path(shutil.copytree(PROJECT, tmp_path / "my project"))


def notes(output_dir: Path) -> list[dict]:
    return [json.loads(line) for line in (output_dir / "notes.jsonl").read_text().splitlines()]


def python(*arguments, cwd, **options) -> subprocess.CompletedProcess:
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=280, **options)
