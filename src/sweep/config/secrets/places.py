"""Finds where a text or a config has a secret written into it."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from sweep.config.secrets.names import HINTS, is_secret, may_be_secret

Span = tuple[int, int]
VARIABLE = re.compile(r"""\$\{\s*oc\.env\s*:\s*(\w+)\s*(?:,\s*['"]?([^}'"$]+))?""")
_IN_URL = re.compile(
    r"""://(?:[^\s/:@]{,256}:([^\s/'"]{1,512}|(?!\d+/)[^\s@'"]{1,512})|([\w-]{20,512}))@"""
)
_NAME = re.compile(
    r"""(?<![\w.-])(?:(--?[\w.-]{1,80})[ \t]+(?![-=:])|([\w.-]{1,80})['"\]]{,2} *[:=][ \t]*)"""
    r"""(?=\S)"""
)
_VALUE = re.compile(
    r"""(['"])(?:Bearer |Basic )?((?:\\.|(?!\1).){,4096})\1"""
    r"""|(?:Bearer |Basic )?((?:\$\{[^}]{,200}\}|[^\s'",;&(){}\[\]]){1,4096})"""
)
_WHOLE_WORD = re.compile(r"""(?s)(?:[-+]{1,2}([\w.-]+)=(.+)|([\w.-]+)=(\S+))""")
_OPTION = re.compile(r"--?[\w.-]+")


def in_urls(text: str) -> Iterator[Span]:
    for found in _IN_URL.finditer(text) if "@" in text else ():
        yield found.span(1 if found[1] else 2)


def after_names(text: str) -> Iterator[Span]:
    """Find the values in `password=x`, `"token": "x"`, `--api-key x` and the like."""
    lower, done = text.lower(), 0
    for found in _NAME.finditer(text) if any(hint in lower for hint in HINTS) else ():
        name = found[1] or found[2]
        if (
            found.end() > done
            and may_be_secret(name)
            and (value := _VALUE.match(text, found.end()))
        ):
            group = 2 if value[1] else 3
            if "${" in value[group] or is_secret(name, value[group]):
                done = value.end()
                yield value.span(group)


def in_value(name: str, text: str) -> list[Span]:
    """Find the secrets in the value of a key, or in a word of a command. Some may be `${...}`."""
    start = 0
    if not is_secret(name) and (word := _WHOLE_WORD.fullmatch(text)):
        name, start = word[1] or word[3], word.start(2 if word[1] else 4)
    value = text[start:]
    if quoted := re.fullmatch(r"""(?s)(['"])(.*)\1""", value):
        start, value = start + 1, quoted[2]
    if is_secret(name, None if "${" in value else value):
        return [(start, start + len(value))]
    return [*in_urls(text), *after_names(text)]


def literal(text: str, spans: list[Span]) -> Iterator[Span]:
    """Leave out the interpolations, but for a variable's default."""
    for start, end in spans:
        if "${" not in text[start:end]:
            yield start, end
        for found in VARIABLE.finditer(text, start, end):
            if found[2] and is_secret("password", found[2]):
                yield found.span(2)


def mapped(data: Any, change: Callable[[str, Any], Any], name: str = "") -> Any:
    """Change each text and whole number in some data, given the key or option that it is for."""
    if isinstance(data, dict):
        return {key: mapped(item, change, f"{name}.{key}".strip(".")) for key, item in data.items()}
    if isinstance(data, list | tuple):
        items, option = [], ""
        for item in data:
            is_option = isinstance(item, str) and _OPTION.fullmatch(item)
            items.append(mapped(item, change, name if is_option else option or name))
            option = item if is_option else ""
        return tuple(items) if isinstance(data, tuple) else items
    return change(name, data) if type(data) in (str, int) else data
