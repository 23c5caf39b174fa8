"""Reads configs, checkpoints and the ends of logs, for as many trials as a page has room for."""

import os
from contextlib import suppress
from itertools import chain, zip_longest
from typing import Any

import yaml

from sweep.config import files, tree
from sweep.config.secrets.mask import Mask, current
from sweep.errors import SweepError
from sweep.record.checkpoints import best_checkpoint
from sweep.record.folder import Folder, log_path, trial_path
from sweep.record.state import SweepState, Trial
from sweep.space.dimensions import spell
from sweep.text import clip, echoed, printable

MOST_TRIALS, MOST_IN_A_BUCKET = 500, 20
LOG_LINES, LOG_BYTES = 30, 4000
_LARGEST_DOWNLOAD = 2**22

Config = dict[str, str]


def trial_files(folder: Folder, state: SweepState) -> tuple[Config, dict[int, dict[str, Any]]]:
    """Give one whole config, and for each trial its log's end and how its config differs.

    The front, the leaders, running trials and the latest failures come first.
    """
    started = [trial for trial in reversed(state.trials) if trial.attempts]
    running = [trial for trial in started if trial.status == "running"]
    bad = [trial for trial in started if trial.ended_badly]
    turns = chain(*zip_longest(state.study.front(), state.study.ranking(), running, bad), started)
    wanted = list({trial.number: trial for trial in turns if trial}.values())
    base: Config = {}
    found, mask = {}, current()
    for trial in wanted[: MOST_TRIALS if folder.is_local else MOST_IN_A_BUCKET]:
        config = _config(folder, trial, mask)
        base = base or config
        changes = [(k, config.get(k)) for k in base | config if config.get(k) != base.get(k)]
        found[trial.number] = {
            "log": _log_end(folder, trial),
            "config": changes if config else None,
            "checkpoint": printable(best_checkpoint(folder, state.trials[trial.number]) or ""),
        }
    return base, found


def _config(folder: Folder, trial: Trial, mask: Mask) -> Config:
    with suppress(OSError, SweepError, ValueError, TypeError, yaml.YAMLError):
        config = files.undump(folder.read_bytes(f"{trial_path(trial.number)}/config.yaml").decode())
        if isinstance(config, dict):
            leaves = tree.leaves(mask.data(config))  # a running command's may hold secrets
            return {printable(key): clip(_text(value), 500) for key, value in leaves}
    return {}


def _text(value: Any) -> str:
    return printable(value if isinstance(value, str) else spell(value))


def _log_end(folder: Folder, trial: Trial) -> str | None:
    path = log_path(trial.number)
    with suppress(OSError, SweepError):
        if folder.is_local:
            with open(folder.uri(path), "rb") as file:
                file.seek(max(file.seek(0, os.SEEK_END) - 16 * LOG_BYTES, 0))
                data = file.read()
        elif folder.size(path)[1] <= _LARGEST_DOWNLOAD:
            data = folder.read_bytes(path)
        else:
            return None
        lines = data.decode(errors="replace").rstrip().split("\n")[-LOG_LINES:]
        return "\n".join(map(echoed, lines))[-LOG_BYTES:]
    return None
