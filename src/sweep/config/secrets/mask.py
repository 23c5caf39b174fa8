"""Replaces secrets in text and in configs: the one mask for all that is stored, shown or sent."""

import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from sweep.config import tree
from sweep.config.job import Job
from sweep.config.secrets import places
from sweep.config.secrets.names import is_secret, is_surely_secret
from sweep.config.secrets.places import Span
from sweep.space import Choice, parse_space

HIDDEN = "***"
MARKER = re.compile(r"__secret_\w+?__")  # stands for one in the journal
_SHORTEST, _UNMISTAKABLE = 4, 8  # characters of one that is masked as a word; and inside words
_REFERENCE = re.compile(r"\$\{([\w.]+)\}")


class Mask:
    """Knows some secrets by their values, and finds others by the names before them.

    One that is short, or part of the `public` text, is masked only beside its name. The name
    of a `swept` key says nothing, as its value may be a domain.
    """

    def __init__(
        self, values: Iterable[str] = (), public: str = "", swept: Iterable[str] = ()
    ) -> None:
        self._values, self._swept = set(values), set(swept)
        lines = {line.strip() for value in self._values for line in value.splitlines()}
        self._patterns = {
            form: _pattern(form)
            for line in lines
            if len(line) >= (6 if line.isdigit() else _SHORTEST) and line not in public
            for form in _spellings(line)
        }

    def text(self, text: str) -> str:
        """Mask free text, in which a name such as `token:` may well come before a plain word."""
        named = (
            (start, end)
            for start, end in places.after_names(text)
            if text[start:end] in self._values or is_secret("token", text[start:end])
        )
        spans = places.literal(text, [*places.in_urls(text), *named])
        return _replaced(text, [*spans, *self._known(text)], lambda _: HIDDEN)

    def data(self, data: Any, by: Callable[[Any], str] = lambda _: HIDDEN) -> Any:
        """Copy a config or a command, with what `by` gives for each secret."""

        def change(name: str, value: str | int) -> Any:
            name = "" if name in self._swept or name.removeprefix("space.") in self._swept else name
            if isinstance(value, int):
                return by(value) if is_secret(name, str(value)) else value
            spans = places.literal(value, places.in_value(name, value))
            return _replaced(value, [*spans, *self._known(value)], by)

        return places.mapped(data, change)

    def __bool__(self) -> bool:
        return bool(self._values)

    def finds(self, text: str) -> bool:
        """Say whether a text holds a secret that is known by its value."""
        return any(self._known(text))

    def _known(self, text: str) -> Iterator[Span]:
        for form, pattern in self._patterns.items():
            if form in text:
                yield from (found.span() for found in pattern.finditer(text))


def mask_of(job: Job | None, variables: Mapping[str, str] = os.environ) -> Mask:
    """Collect the secrets of a job, of the environment and of the command line."""
    values: set[str] = set()
    followed: set[str] = set()

    def note(name: str, value: Any) -> None:
        text = str(value)
        spans = places.in_value(name, text)
        values.update(text[start:end] for start, end in places.literal(text, spans))
        for part in (text[start:end] for start, end in spans):
            for variable, _ in places.VARIABLE.findall(part):
                note("password", variables.get(variable, "").replace("${", ""))
            for key in set(_REFERENCE.findall(part)) - followed if job else ():
                followed.add(key)
                if job and type(target := tree.lookup(job.config, key)) in (str, int):
                    note("password", target)

    places.mapped([dict(variables), sys.orig_argv], note)
    if job is None:
        return Mask(values)
    for part in (job.raw_settings, job.config, vars(job.snapshot) | {"schemas": None}):
        places.mapped(part, note)
    with suppress(OSError):  # which the task may load
        text = Path(job.launch_dir, ".env").read_text(errors="replace")
        values.update(text[a:b] for a, b in [*places.in_urls(text), *places.after_names(text)])
    domains = repr(job.spec)
    values -= {value for value in values if value in domains}
    for key, dimension in parse_space(job.spec).dimensions.items():
        choices = dimension.values if isinstance(dimension, Choice) else []
        places.mapped(choices, note, key if is_surely_secret(key) else "")
    return Mask((each for each in values if not MARKER.search(each)), _public(job), job.spec)


def _public(job: Job) -> str:
    """Join the words that a sweep is read by, which a password such as `train` must not blank."""
    snapshot, settings = job.snapshot, dict(tree.leaves(job.raw_settings))
    settings.pop("sweep.command", None)
    names = [*tree.keys(job.config), *job.spec, *snapshot.files, snapshot.job_name]
    return repr([names, job.dir, job.launch_dir, Mask().data(settings)])


_current: Mask | None = None


def guard(job: Job) -> Mask:
    """Have `hide` mask this job's secrets from now on."""
    global _current
    _current = mask_of(job)
    return _current


def current() -> Mask:
    return mask_of(None) if _current is None else _current


def hide(text: str) -> str:
    return current().text(text)


def _spellings(value: str) -> set[str]:
    """List it as a URL, JSON, Python, YAML and a shell would write it."""
    quotes = (value.replace("'", each) for each in ("''", "\\'", "'\"'\"'"))
    in_url = quote(value, safe="", errors="replace")
    return {value, in_url, unquote(value), json.dumps(value)[1:-1], repr(value)[1:-1], *quotes}


def _pattern(value: str) -> re.Pattern[str]:
    if value.isdigit():  # or it would change a score
        return re.compile(rf"(?<![\d.]){value}(?!\.?\d)")
    if len(value) < _UNMISTAKABLE:
        return re.compile(rf"(?<![\w/]){re.escape(value)}(?![\w/])")
    return re.compile(re.escape(value))


def _replaced(text: str, spans: list[Span], by: Callable[[str], str]) -> str:
    merged: list[list[int]] = []
    for start, end in sorted(spans):
        if merged and start < merged[-1][1]:
            merged[-1][1] = max(merged[-1][1], end)
        else:
            merged.append([start, end])
    parts, done = [], 0
    for start, end in merged:
        parts += [text[done:start], by(text[start:end])]
        done = end
    return "".join([*parts, text[done:]])
