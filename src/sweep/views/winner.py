"""A trial's settings in the forms that people reuse."""

from contextlib import suppress

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from sweep.config import command, tree
from sweep.config.compose import raw_settings
from sweep.config.job import Job
from sweep.config.point import job_part, trial_config, trial_overrides
from sweep.config.settings.keys import SETTINGS
from sweep.config.task import with_task
from sweep.record.state import SweepState, Trial
from sweep.views.lines import score_text
from sweep.views.text import shell_words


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


def command_text(state: SweepState, trial: Trial) -> str:
    """Write the command that a trial ran, unless it has none or that would show a variable."""
    job = Job.from_dict(state.driver.job)
    if not job.raw_settings["sweep"].get("command") or job.environment_names:
        return ""
    with suppress(OmegaConfBaseException):  # a value may need the running trial
        point = command.point_of(job, trial.params, trial_config(job, trial.params))
        return command.shown(command.command_line(job.settings.sweep, point, "POINT.json"))
    return ""


def _one_trial(job: Job) -> tree.Tree:
    settings: tree.Tree = {}
    for key, setting in SETTINGS.items():
        value = tree.lookup(job.raw_settings, key)
        if setting.per_trial and value not in (setting.default, tree.ABSENT):
            tree.assign(settings, key, value)
    return tree.merged(settings, {"pruner": {"name": "none"}, "sweep": {"trials": 1}})
