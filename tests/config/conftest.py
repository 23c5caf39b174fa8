import logging
import sys
from copy import deepcopy

import hydra
import pytest
from hydra.core.config_store import ConfigStore
from hydra.core.plugins import Plugins

from support.configs import UserFolder
from sweep.cli import sweeper
from sweep.config.job import Job
from sweep.config.task import import_task
from sweep.errors import UsageError

collect_ignore = ["project"]


@pytest.fixture
def user(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield UserFolder(tmp_path)
    sys.modules.pop("mine", None)


class HydraProgram:
    """A @hydra.main function in this process, whose primary config is `main`."""

    def __init__(self, user, monkeypatch, capsys):
        self.write, self._folder = user.write, str(user.path / "conf")
        self._patch, self._capsys = monkeypatch, capsys

    def run(self, function, *arguments):
        self._patch.setattr(sys, "argv", ["program.py", "-m", *arguments])
        hydra.main(self._folder, "main", "1.3")(function)()

    def job(self, *arguments, checked=True):
        """The job that the sweeper would run, as stored and after the driver's checks."""
        jobs = []
        self._patch.setattr(sweeper, "drive", lambda job: jobs.append(job) or 0)
        try:
            self.run(lambda cfg: 0, "hydra/sweeper=sweep", *arguments)
        except SystemExit as error:
            assert error.code == 2
            raise UsageError(self._capsys.readouterr().err) from None
        job = Job.from_dict(jobs[0].to_dict())
        if checked:
            import_task(job)
        return job

    def refusal(self, *arguments):
        with pytest.raises(UsageError) as caught:
            self.job(*arguments)
        return str(caught.value)


@pytest.fixture
def program(user, monkeypatch, capsys):
    Plugins.instance()  # whose configs must outlast the test's copy of the store
    store = ConfigStore.instance()
    monkeypatch.setattr(store, "repo", deepcopy(store.repo))
    monkeypatch.setattr(logging.root, "handlers", [])
    monkeypatch.setattr(logging.root, "level", logging.root.level)
    return HydraProgram(user, monkeypatch, capsys)
