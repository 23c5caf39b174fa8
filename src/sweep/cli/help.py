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
  sweep ... -- python train.py sweep any command; or a W&B file: --wandb FILE
  sweep plan ... [--probe]     check and place; train a little, forecast time
  sweep resume DIR [...]       continue, extend or widen a sweep
  sweep stop DIR [TRIAL]       end a sweep cleanly, or one trial
  sweep add DIR KEY=VALUE ...  queue a point
  sweep list [FOLDER]          each sweep's state, age, progress and best score
  sweep status|best DIR        a sweep's state; its winner, config or checkpoint
  sweep logs DIR TRIAL [-f]    a trial's output, by --rank and --attempt
  sweep replay DIR [TRIAL]     run one trial again, in this process
  sweep report|export DIR...   write report.html, also of several; write tables
  sweep doctor [--gpus]        check a cluster, or this machine's GPUs
  sweep launch KIND ...        write a file for slurm, aws or kuberay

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
