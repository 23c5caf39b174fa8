"""A session in the test's own process, which keeps its reports as the driver would."""

import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

from sweep import integrations
from sweep.trial.session import CurrentTrial, Session, set_session


@contextmanager
def recorded(folder, metric, after=(), stop_at=None, command=False):
    """Yield the session and its steps. It resumes from the last of the steps `after`."""
    steps = list(after)

    def submit(step, metrics, checkpoint, last):
        if checkpoint:
            checkpoint = shutil.copytree(checkpoint, Path(tempfile.mkdtemp(dir=folder), "kept"))
        known = {name: getattr(session, name) for name in ("fit", "stage", "summary")}
        value = metrics.get(metric)
        steps[step - 1 :] = [SimpleNamespace(value=value, checkpoint=checkpoint, **known)]
        return step != stop_at

    checkpoint = steps[-1].checkpoint if steps else None
    trial = CurrentTrial(dir=folder, step=len(steps), checkpoint=checkpoint)
    session = Session(trial, submit, metric, steps_done=len(steps), scratch=folder, staging=folder)
    set_session(session)
    try:
        integrations.install(folder, command)
        yield session, steps
    finally:
        set_session(None)
