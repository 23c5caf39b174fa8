"""Finds a sweep beside a new one's folder that it could learn from."""

import os
import shlex
from contextlib import suppress

from sweep.config.job import Job
from sweep.config.overrides import spell
from sweep.record.journal import load_state
from sweep.record.location import open_folder
from sweep.record.storage import JOURNAL
from sweep.text import count, printable

# So that a plan is never slow for it.
_MOST_FOLDERS, _MOST_BYTES = 10, 8 * 2**20


def suggest_warm_start(job: Job) -> list[str]:
    """Name the newest such sweep: one with scores for half of the swept keys, or more."""
    options, budget = job.settings.sweep, _MOST_BYTES
    if options.warm_start or options.unranked or "://" in job.dir:
        return []
    for size, folder in _beside(job.dir)[:_MOST_FOLDERS]:
        if size > budget:
            continue
        budget -= size
        with suppress(Exception):  # whatever is there, it was not asked for
            state = load_state(open_folder(folder), notice=lambda text: None)
            shared = Job.from_dict(state.driver.job).spec.keys() & job.spec.keys()
            scored = len(state.study.ranking())
            if scored and shared and 2 * len(shared) >= len(job.spec):
                setting = f"{job.setting_name('sweep.warm_start')}={spell(folder)}"
                return [
                    f"A sweep beside this one has {count(scored, 'score')} for these keys. To "
                    f"learn from it, add:  {printable(shlex.quote(setting))}"
                ]
    return []


def _beside(location: str) -> list[tuple[int, str]]:
    """List the neighbours and their journals' sizes, the newest first."""
    found = []
    with suppress(OSError):
        for entry in os.scandir(os.path.dirname(location)):
            with suppress(OSError):
                journal = os.stat(os.path.join(entry.path, JOURNAL))
                found.append((journal.st_mtime, journal.st_size, entry.path))
    return [(size, path) for _, size, path in sorted(found, reverse=True) if path != location]
