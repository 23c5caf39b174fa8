"""Says which failed trials might have won, and how to retry them."""

import math

from sweep.record.folder import Folder
from sweep.record.state import SweepState
from sweep.study.contenders import is_ahead
from sweep.text import clip, printable, resume_command

_MOST = 3
_LIMITS = ("sweep.trial_timeout", "sweep.stall_timeout")
_MORE_TIME = 4  # times what a trial ran, or its retry would meet the same limit


def failed_ahead(folder: Folder, state: SweepState) -> list[str]:
    study, failed = state.study, (state.trials[number] for number in sorted(state.failed))
    mendable = (trial for trial in failed if study.lacks_only_stopped(trial.point, state.failed))
    ahead = [trial for trial in mendable if is_ahead(study, trial.point)]
    if not (ahead and state.best):
        return []
    lines = [
        f"Trial {trial.number} was ahead of the winner when it failed: "
        + clip(printable(trial.cause or "no cause was recorded"), 200)
        for trial in ahead[:_MOST]
    ]
    lines += [f"So were {len(ahead) - _MOST} more."] * (len(ahead) > _MOST)
    overrides = ["sweep.retry_failed=true"]
    for limit in _LIMITS:
        if ran := [t.running_seconds(state.updated) for t in ahead if limit in (t.cause or "")]:
            overrides.append(f"{limit}={math.ceil(_MORE_TIME * max(ran))}s")
    return [*lines, f"Retry with: {resume_command(folder.location, *overrides)}"]
