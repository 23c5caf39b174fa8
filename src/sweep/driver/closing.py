"""What a run journals at its end, and says about that."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from sweep.config.job import Job
from sweep.driver.signals import Interrupted, StopRequested
from sweep.engine.cleaner import CheckpointCleaner
from sweep.engine.review import review
from sweep.errors import Question, SweepError
from sweep.record import budget
from sweep.record import events as ev
from sweep.record.folder import DiskFull
from sweep.record.journal import Journal, to_stderr
from sweep.record.state import SweepState
from sweep.text import resume_command
from sweep.views.html import write_report
from sweep.views.summary import summary


@contextmanager
def closing_run(job: Job, journal: Journal) -> Iterator[None]:
    """However the sweep ends, record that, tidy up, and say who won."""
    folder, stopped = journal.folder, ev.DriverStopped("finished", time=0)
    hurried = False  # too much so for a report
    try:
        yield
    except Interrupted as interruption:
        stopped = ev.DriverStopped("interrupted", str(interruption), time=0)
        hurried = not isinstance(interruption, StopRequested)
        raise
    except BaseException as error:
        hurried = isinstance(error, DiskFull)
        state = "interrupted" if hurried else "failed"
        stopped = ev.DriverStopped(state, str(error).partition("\n")[0], time=0)  # type: ignore[arg-type]
        if isinstance(error, SweepError) and not (error.way_on or isinstance(error, Question)):
            error.way_on = f"After the fix, continue with: {resume_command(folder.location)}"
        raise
    finally:
        stopped.time = time.time()
        try:
            journal.append(*review(job, journal.state, stopped.time), stopped)
            CheckpointCleaner(folder, to_stderr).tidy_all(journal.state)
            if not hurried:
                write_report(folder, journal.public_state())
        except Exception as error:
            journal.state.interrupt()
            to_stderr(f"While closing the sweep: {error}")
        with suppress(OSError):
            print(summary(folder, journal.state), flush=True)


def closing_notice(reason: str, job: Job, state: SweepState, resume: str) -> str | None:
    """Say why a sweep has ended, unless it has simply run its trials."""
    options = job.settings.sweep
    match reason:
        case "space":
            return "Every point of the space has been tried."
        case "time":
            more = f"sweep.max_time={2 * max(options.max_time or 0, state.time_used):.0f}s"
            return f"The time is used up. For as much again: {resume} {more}"
        case "target":
            return f"The target of {options.target:g} is reached (sweep.target)."
        case "patience":
            more = " ".join(budget.extension(state))
            return f"sweep.patience is used up. For as much again: {resume} {more}"
    return None
