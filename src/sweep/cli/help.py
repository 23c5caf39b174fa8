"""The text of `--help`."""

import textwrap
from itertools import pairwise
from pathlib import Path

from sweep.config.files import options
from sweep.config.settings.keys import GROUPS
from sweep.config.settings.reference import choices, reference

_TEXT = """\
usage: sweep [COMMAND] [--config-dir DIR] [--config-name NAME] [KEY=VALUE ...]

  sweep +experiment=NAME       run a sweep, or continue the one in sweep.dir
  sweep ... -- python train.py sweep any command
  sweep --wandb sweep.yaml     run a W&B sweep file here
  sweep plan ...               check everything, show where trials would run
  sweep resume DIR [...]       continue or extend a sweep
  sweep status DIR [--json]    the state of a running or ended sweep
  sweep best DIR               the winner's overrides, config or checkpoint
  sweep replay DIR [TRIAL]     run one trial again, in this process
  sweep report|export DIR      write report.html; write tables
  sweep doctor                 check a cluster or a cluster file
  sweep launch KIND            write a file for slurm, aws or kuberay

{experiments}

Overrides are Hydra's. `sweep help settings` lists ours; `--cfg job` shows all.
  task=pkg.train.fit  sweep.metric=val/loss  {direction}
  sweep.trials=20  sweep.max_time=2h  sweep.dir=DIR  resources.workers=2
  {mode}  {isolation}
  {searcher}  {pruner}
  model.layers=1,2  'model.lr=tag(log,interval(1e-5,1e-2))'   sweep a key
  model.layers=2                                              pin it"""


def help_text(argv: list[str]) -> str:
    if argv == ["help", "settings"]:
        return _settings_text()
    words = [part for word in argv for part in word.split("=", 1)]
    flags = ("--config-dir", "-cd", "--config-path", "-cp")
    folders = [Path(value) for flag, value in pairwise(words) if flag in flags]
    names = ", ".join(sorted(options("experiment", folders)))
    listed = textwrap.fill(f"Experiments: {names}", 80, subsequent_indent="  ")
    keys = (*GROUPS, "sweep.direction")
    named = {key.rpartition(".")[2]: f"{key}={'|'.join(choices(key))}" for key in keys}
    return _TEXT.format(experiments=listed, **named)


def _settings_text() -> str:
    indent = " " * 4
    return "\n".join(
        f"{key}={default}\n"
        + textwrap.fill(text.replace("`", ""), 80, initial_indent=indent, subsequent_indent=indent)
        for key, default, text in reference()
    )
