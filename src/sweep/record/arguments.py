"""Keeps what a command's parser showed in a trial: the forms it took, and its options' values."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from sweep.config.arguments import Form
from sweep.config.secrets.mask import current
from sweep.record.folder import Folder, trial_path

_FILE = "arguments.log"  # a line of JSON for each call of a parser


def plain_name(name: str) -> str:
    """Spell alike the names that differ only in their hyphens and underscores."""
    return name.replace("-", "_").strip("_").replace("_.", ".")


def note_parse(trial_dir: Path, forms: Mapping[str, Form], values: Mapping[str, Any]) -> None:
    kept = {plain_name(name): value for name, value in values.items() if _is_kept(name, value)}
    with suppress(OSError), (trial_dir / _FILE).open("ab", buffering=0) as file:
        file.write(json.dumps({"forms": forms, "values": kept}).encode() + b"\n")


def forms_of(folder: Folder, trial: int) -> dict[str, Form]:
    return {name: Form(*form) for name, form in _read(folder, trial, "forms").items()}


def parsed_values(folder: Folder, trial: int, keys: Iterable[str]) -> dict[str, Any]:
    """Give the values that a trial's script had for these keys, where they are known."""
    values = _read(folder, trial, "values")
    return {key: values[plain_name(key)] for key in keys if plain_name(key) in values}


def _is_kept(name: str, value: Any) -> bool:
    """Say whether a value is one that could be swept, and is unlikely to be a secret."""
    if isinstance(value, list | tuple):
        return len(value) <= 100 and all(_is_kept(name, each) for each in value)
    if type(value) in (str, int) and current().data({name: value})[name] != value:
        return False
    if type(value) is str:
        is_variable = len(value) >= 8 and value in os.environ.values()
        return bool(re.fullmatch(r"[\w.+/-]{0,30}", value)) and not is_variable
    return value is None or type(value) in (bool, int, float)


def _read(folder: Folder, trial: int, part: str) -> dict[str, Any]:
    path = f"{trial_path(trial)}/{_FILE}"
    merged: dict[str, Any] = {}
    for line in folder.read_bytes(path).splitlines() if folder.exists(path) else ():
        with suppress(ValueError):  # cut short by a kill
            merged |= json.loads(line)[part]
    return merged
