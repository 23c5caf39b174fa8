"""Finds the texts in a command or a config that may be paths, each with the key that names it."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from sweep.config import tree
from sweep.config.job import Job
from sweep.space import Choice

Change = Callable[[str, str], str]  # takes a key and its text, and gives the text to use
CODE = "the command's code"  # the key of its program and its script
SOURCES = (".py", ".sh", ".bash", ".R", ".r", ".jl", ".js", ".lua", ".pl", ".rb")

_PLACE = r"[._-]?(dir|directory|folder|path|file|to)"
_OUTPUT = re.compile(
    rf"(?i)(^|[._-])((out|outputs?|save|results?|default_root){_PLACE}|output|save|dirpath)$"
)
_DATA = re.compile(rf"(?i)(^|[._-])(data(set)?s?|cache)({_PLACE}|[._-]?(root|home))?$")
_RESOLVER = re.compile(r"\$\{(?!\s*oc\.env\s*:)\s*[\w.-]+\s*:")
_LONGEST = 1000


class Named(NamedTuple):
    key: str
    text: str
    written: str  # before it was resolved


def is_output(key: str) -> bool:
    return bool(_OUTPUT.search(key))


def is_data(key: str) -> bool:
    return bool(_DATA.search(key))


def may_be_path(text: str) -> bool:
    return 0 < len(text) < _LONGEST and not re.search(r"://|[\0\n]", text)


def in_job(job: Job) -> list[Named]:
    """List what is known before any trial: the command, the config and the space's choices."""
    found = list(in_config(job.config, job.launch_dir))
    for key, dimension in job.space.dimensions.items():
        if isinstance(dimension, Choice) and key not in job.groups:
            found = [each for each in found if each.key != key]
            found += [Named(key, text, text) for text in dimension.values if isinstance(text, str)]
    command = job.settings.sweep.command or []
    texts: list[tuple[str, str]] = []
    with_paths(command, lambda key, text: texts.append((key, text)) or text)  # type: ignore[func-returns-value]
    return [e for e in found + [Named(k, t, t) for k, t in texts] if may_be_path(e.text)]


def in_config(config: tree.Tree, cwd: str) -> Iterator[Named]:
    """List a config's texts. Those that need the user's resolvers, which may act, are left out."""
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException

    from sweep.config.resolve import UNRESOLVABLE

    def blinded(text: str) -> str:
        return _RESOLVER.sub(UNRESOLVABLE, text.replace("${hydra:runtime.cwd}", cwd))

    node = OmegaConf.create(tree.with_texts(config, blinded)) if "${" in repr(config) else None
    for key, written in _texts(config):
        with suppress(OmegaConfBaseException):
            text = OmegaConf.select(node, key) if node and "${" in written else written
            if isinstance(text, str) and may_be_path(text):
                yield Named(key, text, written)


def with_paths(argv: Sequence[str], change: Change) -> list[str]:
    """Pass each value of a command line through `change`."""
    script = next((n for n, w in enumerate(argv) if w.endswith(SOURCES) and "=" not in w), 0)
    words, option = [], ""
    for index, word in enumerate(argv):
        if pair := re.fullmatch(r"([-+]*([\w.-]+)=)(.*)", word):
            word, option = pair[1] + change(pair[2], pair[3]), ""
        elif word.startswith("-"):
            option = word.lstrip("-")
        else:
            word = change(CODE if index in (0, script) else option or f"argument {index}", word)
        words.append(word)
    return words


def _texts(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, dict | list):
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _texts(item, f"{key}.{name}" if key else str(name))
