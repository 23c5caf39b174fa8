"""A trial's settings in the forms that people reuse."""

import json
import os
import re
import shlex
from contextlib import suppress
from pathlib import Path
from tempfile import mkdtemp

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from sweep.config import command, tree, trial_values
from sweep.config.arguments import reworded
from sweep.config.compose import raw_settings
from sweep.config.job import Job
from sweep.config.point import job_part, trial_config, trial_overrides
from sweep.config.secrets.mask import mask_of
from sweep.config.settings.keys import SETTINGS
from sweep.config.task import with_task
from sweep.errors import SweepError, UsageError
from sweep.integrations import wandb
from sweep.record.arguments import forms_of
from sweep.record.folder import Folder, trial_path
from sweep.record.state import SweepState, Trial
from sweep.text import shell_words
from sweep.views.lines import score_text


def overrides_line(state: SweepState, trial: Trial) -> str:
    """Give Hydra overrides at full precision, quoted for a shell."""
    return shell_words(trial_overrides(Job.from_dict(state.driver.job), trial.params))


def experiment_yaml(state: SweepState, trial: Trial) -> str:
    """Write the trial's whole config as an experiment file, with interpolations as written."""
    job = Job.from_dict(state.driver.job)
    if job.script or job.snapshot.schemas:  # the config may need the task's own classes
        config = with_task(job, lambda _: trial_config(job, trial.params))
    else:
        config = trial_config(job, trial.params)
    values = tree.plain(job_part(config))
    if job.native:
        values = _one_trial(job) | raw_settings.split(values)[1]
    else:
        # Or the project's default options would be merged under the chosen ones.
        swept = [key for key in job.groups if key in trial.params and key not in job.added]
        if swept:
            values = {"defaults": [{f"override /{k}": trial.params[k]} for k in swept]} | values
    header = f"# @package _global_\n# Trial {trial.number}: {score_text(state, trial)}\n"
    return header + OmegaConf.to_yaml(values).rstrip("\n")


def command_text(folder: Folder, state: SweepState, trial: Trial) -> str:
    """Write the command that a trial ran, unless it has none or that would show a variable."""
    job = Job.from_dict(state.driver.job)
    if job.raw_settings["sweep"].get("command") and not job.environment_names:
        with suppress(OmegaConfBaseException):  # a value may need the running trial
            own = folder.uri(trial_path(trial.number))
            return command.shown(_command(folder, job, trial, own)[0])
    return ""


def command_to_run(folder: Folder, state: SweepState, trial: Trial) -> str:
    """Write a trial's command for a shell. Its files go to a new folder, to spare the trial's."""
    job = Job.from_dict(state.driver.job)
    options = job.settings.sweep
    if not options.command:
        raise UsageError("This sweep ran a task, not a command. Use --yaml, or no option.")
    place = "{new folder}"
    try:
        argv, point = _command(folder, job, trial, place)
    except OmegaConfBaseException as error:
        reason = str(error).splitlines()[0]
        raise SweepError(f"The command needs a running trial ({reason}). Use replay.") from None
    if options.args == "wandb":  # as W&B's agent hands the point to `wandb.config`
        argv = ["env", f"{wandb.POINT_FILE}={place}/wandb.yaml", *argv]
    elif options.args == "none":
        argv = ["env", f"SWEEP_TRIAL_DIR={place}", *argv]
    if place not in str(argv):
        return _for_a_shell(job, argv)
    new = Path(mkdtemp(prefix=f"sweep-trial-{trial.number}-"))
    (new / "point.json").write_text(json.dumps(point))
    (new / "wandb.yaml").write_text(wandb.point_text(point), "utf-8")
    if folder.exists(config := f"{trial_path(trial.number)}/config.yaml"):
        (new / "config.yaml").write_bytes(folder.read_bytes(config))
    return _for_a_shell(job, [word.replace(place, str(new)) for word in argv])


def _for_a_shell(job: Job, argv: list[str]) -> str:
    """Join the words, with a variable's name in the place of its secret."""
    mask = mask_of(job)
    values = {os.environ.get(name, ""): name for name in job.environment_names}
    secrets = sorted(filter(mask.finds, values), key=len, reverse=True)
    if not secrets:
        return shlex.join(argv)
    pattern = f"({'|'.join(map(re.escape, secrets))})"

    def spelt(word: str) -> str:
        parts = filter(None, re.split(pattern, word))
        return "".join(f'"${values[p]}"' if p in secrets else shlex.quote(p) for p in parts)

    return " ".join(spelt(word) or "''" for word in argv)


def _command(folder: Folder, job: Job, trial: Trial, own: str) -> tuple[list[str], tree.Tree]:
    """Give a trial's words as its parser took them, and its point."""
    params = trial.params | trial.extra
    trial_values.set_trial(trial.number, trial.seed, own)
    try:
        config = trial_config(job, params, trial.number)
        line = command.trial_line(job, params, config, f"{own}/point.json")
        point = command.point_of(job, params, config)
    finally:
        trial_values.set_trial()
    return reworded(*line, forms_of(folder, trial.number)), point


def _one_trial(job: Job) -> tree.Tree:
    settings: tree.Tree = {}
    for key, setting in SETTINGS.items():
        value = tree.lookup(job.raw_settings, key)
        if setting.per_trial and value not in (setting.default, tree.ABSENT):
            tree.assign(settings, key, value)
    return tree.merged(settings, {"pruner": {"name": "none"}, "sweep": {"trials": 1}})
