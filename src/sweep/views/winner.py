"""A trial's settings in the forms that people reuse."""

from sweep.config.job import Job
from sweep.config.task import trial_overrides
from sweep.record.state import SweepState, Trial
from sweep.views.text import shell_words


def overrides_line(state: SweepState, trial: Trial) -> str:
    """Hydra overrides at full precision, quoted for a shell."""
    return shell_words(trial_overrides(Job.from_dict(state.driver.job), trial.params))
