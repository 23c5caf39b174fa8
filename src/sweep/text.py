"""Formats values as short, harmless text."""

import json
import re
import shlex
from collections.abc import Iterable, Mapping
from typing import Any

_COLOURS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
# Control characters, line separators, bidirectional overrides and lone surrogates.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Make one line that cannot steer a terminal: control characters are spelt out."""
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def echoed(line: str) -> str:
    """Strip a trial's printed line of its colours and overwritten progress bars."""
    shown = line.rstrip("\r\n").rpartition("\r")[2]
    return printable(_COLOURS.sub("", shown).expandtabs())


def clip(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."


def number(value: float | None) -> str:
    return "-" if value is None else f"{value:.5g}"


def value_text(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4g}"
    return printable(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))


def params_text(params: Mapping[str, Any]) -> str:
    """Format parameters to read, rounded. To paste them, use the overrides."""
    return " ".join(f"{printable(key)}={value_text(value)}" for key, value in params.items())


def status_text(status: str) -> str:
    return status.replace("_", " ")


def count(amount: float, noun: str) -> str:
    return f"{round(amount, 4):,.15g} {noun}{'' if 0 < amount <= 1 else 's'}"


def duration(seconds: float) -> str:
    minutes, rest = divmod(max(round(seconds), 0), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours}h{minutes:02}m"
    return f"{minutes}m{rest:02}s" if minutes else f"{rest}s"


def shell_words(words: Iterable[str]) -> str:
    """Make one line that a shell splits back into exactly these words."""
    return " ".join(_shell_word(word) for word in words)


def command(*words: str) -> str:
    return f"python -m sweep {shell_words(words)}"


def resume_command(location: str, *overrides: str) -> str:
    return command("resume", location, *overrides)


def _shell_word(word: str) -> str:
    if not _UNPRINTABLE.search(word):
        return shlex.quote(word)
    raw = word.encode(errors="surrogateescape")
    safe = (chr(b) if 32 <= b < 127 and b not in b"'\\!" else f"\\x{b:02x}" for b in raw)
    return f"$'{''.join(safe)}'"
