"""Keeps a job's literal secrets in one private file. The journal has markers in their place."""

import json
import os
from contextlib import suppress
from secrets import token_hex
from typing import Any

from msgspec.structs import replace

from sweep.config import tree
from sweep.config.job import Job, changed_data
from sweep.config.secrets.in_files import pickle_has_secret
from sweep.config.secrets.mask import MARKER, current, guard
from sweep.config.secrets.places import mapped
from sweep.errors import UsageError
from sweep.record import events as ev
from sweep.record import task_file
from sweep.record.folder import Folder

NAME = "secrets.json"
_OF_VARIABLE = "__secret_in_"
_WithParams = ev.TrialCreated | ev.WarmStarted | ev.PriorAdded | ev.Filled


class Vault:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self.values: dict[str, str | int] = {}  # by marker
        with suppress(FileNotFoundError, UsageError, ValueError):  # `check_revealed` speaks up
            self.values = json.loads(folder.read_bytes(NAME))
        self._markers = {value: marker for marker, value in self.values.items()}
        self._stored, self._mask = len(self.values), current()
        self._variables: dict[str, str] = {}  # the secret ones that the job reads

    def sealed(self, event: ev.Event) -> ev.Event:
        """Give an event as the journal may hold it. Metrics and their names are never touched."""
        match event:
            case ev.DriverStarted() if "own" in event.job:
                self._mask = mask = guard(whole := Job.from_dict(event.job))
                read = {name: os.environ.get(name, "") for name in whole.environment_names}
                self._variables = {name: text for name, text in read.items() if mask.finds(text)}
                job = changed_data(event.job, lambda data: mask.data(data, self._marker))
                pickled = whole.pickled
                if pickled and pickled != task_file.NAME and pickle_has_secret(pickled, mask):
                    job["pickled"] = self._marker(pickled)
                return replace(event, job=job, command=mask.data(event.command))
            case ev.TrialCreated() | ev.WarmStarted() | ev.PriorAdded() | ev.Filled():
                params = mapped(event.params, self._without_variables)
                return replace(event, params=self._mask.data(params, self._marker))
            case ev.Changed():
                return replace(event, changes=self._mask.data(event.changes))
            case ev.AttemptEnded() | ev.TrialEnded() | ev.DriverStopped() if event.cause:
                return replace(event, cause=self._mask.text(event.cause))
            case ev.Asked() | ev.PauseRefused() | ev.Warned():
                return replace(event, text=self._mask.text(event.text))
            case ev.Reviewed():
                masked = [each | {"text": self._mask.text(each["text"])} for each in event.warnings]
                return replace(event, warnings=masked)
        return event

    def store(self) -> None:
        """Make the secrets durable, before the journal has their markers."""
        if len(self.values) > self._stored:
            self._folder.write_private(NAME, json.dumps(self.values, indent=1).encode())
            self._stored = len(self.values)

    def reveal(self, events: list[ev.Event]) -> None:
        for event in events:
            if isinstance(event, ev.DriverStarted) and self.values:
                event.job = changed_data(event.job, self.real)
                if (pickled := event.job.get("pickled")) in self.values:
                    event.job["pickled"] = self.values[pickled]
            elif isinstance(event, _WithParams):
                event.params = self.real(event.params)

    def real(self, data: Any) -> Any:
        return mapped(data, self._real)

    def _without_variables(self, key: str, value: Any) -> Any:
        """Name a variable in the place of its value, which a baseline's point may have."""
        for name, text in self._variables.items() if isinstance(value, str) else ():
            value = value.replace(text, f"{_OF_VARIABLE}{name}__")
        return value

    def _marker(self, value: str | int) -> str:
        if isinstance(value, str) and MARKER.search(value):
            return value
        if value not in self._markers:
            self._markers[value] = f"__secret_{token_hex(4)}__"  # a hash would let it be guessed
            self.values[self._markers[value]] = value
        return self._markers[value]

    def _real(self, name: str, value: Any) -> Any:
        if value in self.values or not isinstance(value, str):
            return self.values.get(value, value)
        return MARKER.sub(lambda found: self._secret(found[0]), value)

    def _secret(self, marker: str) -> str:
        if marker.startswith(_OF_VARIABLE):
            return os.environ.get(marker[len(_OF_VARIABLE) : -2], marker)
        return str(self.values.get(marker, marker))

    @property
    def is_used(self) -> bool:
        return bool(self.values or self._variables)


def check_revealed(job: Job) -> None:
    """Refuse to run a job that has a marker in the place of a secret."""
    if MARKER.fullmatch(job.pickled or ""):
        raise UsageError(
            f"The task holds a secret, so the sweep keeps it in {NAME}, which only its owner can "
            "read.\nPut that file back, or call sweep.run again with this dir."
        )
    groups = tuple(f"{key.partition('@')[0]}/" for key in job.groups)
    options = {
        name: str(file) for name, file in job.snapshot.files.items() if name.startswith(groups)
    }
    leaves = tree.leaves({**job.raw_settings, **job.config, **job.spec, **options})
    if keys := [key for key, value in leaves if MARKER.search(str(value))]:
        raise UsageError(
            f"The secret of {', '.join(keys)} is masked. A sweep keeps it in {NAME}, which only "
            "its owner can read.\nPut that file back, or add to this command:  "
            + " ".join(f"{key}=..." for key in keys)
        )
