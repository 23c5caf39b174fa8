"""Reads Hydra's override lines, and writes them so that they read back the same."""

import re
from dataclasses import dataclass
from typing import Any

from sweep.config.limits import check_override
from sweep.config.settings.keys import SETTINGS
from sweep.config.tree import literal

_LINE = re.compile(r"(?P<prefix>~|\+{0,2})(?P<key>[^=]*)(=(?P<text>.*))?", re.DOTALL)
_WORD = re.compile(r"[A-Za-z_/][A-Za-z0-9_./-]*")
_NOT_TEXT = ("null", "true", "false", "inf", "nan")
_PATTERNS, _QUOTED = ("sweep.pattern", "hydra.sweeper.pattern"), r"'.*'|\".*\""
_WORD_LISTS = ("sweep.constraints", "sweep.resume_args")  # whose items may hold = or <
_PATHS = ("sweep.dir", "sweep.warm_start")


@dataclass(frozen=True)
class Line:
    prefix: str  # "", "+", "++" or "~"
    key: str
    text: str | None
    value: Any = None
    swept: bool = False

    @property
    def root(self) -> str:
        return self.key.split(".")[0]

    def __str__(self) -> str:
        return self.prefix + self.key + ("" if self.text is None else f"={self.text}")


def read_lines(lines: list[str], faults: list[str]) -> list[Line]:
    found = []
    for line in lines:
        try:
            found.append(read_line(line))
        except ValueError as error:
            faults.append(str(error))
    return found


def read_line(line: str) -> Line:
    from hydra.core.override_parser.overrides_parser import OverridesParser
    from hydra.errors import HydraException

    match = _LINE.fullmatch(line)
    assert match
    prefix, key, text = match["prefix"], match["key"].strip(), match["text"]
    if not key or (text is None and prefix != "~"):
        raise ValueError(f"{line!r} is not an override. Write KEY=VALUE, with no space around =.")
    check_override(key, text or "")
    if text and key.endswith(_PATTERNS) and text != "null" and not re.fullmatch(_QUOTED, text):
        return Line(prefix, key, text, literal(text))  # its brackets and commas are not Hydra's
    try:
        override = OverridesParser.create().parse_override(line)
    except (HydraException, RecursionError) as error:
        if key in _WORD_LISTS and (bare := re.fullmatch(r"\[([^'\"]*)\]", text or "")):
            return Line(prefix, key, text, [each.strip() for each in bare[1].split(",")])
        if text and re.match(r"\s*\w+\(", text):  # the space's parser has the better message
            return Line(prefix, key, text, text, swept=True)
        if (
            text
            and (key in SETTINGS or key.startswith("resources.labels."))
            and text[0] not in "[{'\""
        ):
            return Line(prefix, key, text, text)
        reason = str(error).splitlines()[0]
        raise ValueError(
            f"Cannot read the override {line}: {reason}. "
            f"If the value is text, quote it for Hydra as well as for the shell: \"{key}='...'\""
        ) from None
    if key == "sweep.warm_start" and override.is_choice_sweep():
        return Line(prefix, key, text, [each.strip("'\" ") for each in (text or "").split(",")])
    if override.is_sweep_override():
        return Line(prefix, key, text, text, swept=True)
    value = override.value()
    return Line(prefix, key, text, text if key in _PATHS and type(value) in (int, float) else value)


def globbed(text: str, names: list[str]) -> list[str] | str:
    """Return the names that a glob(...) matches, or the text again if it is no valid glob."""
    from hydra.core.override_parser.overrides_parser import OverridesParser
    from hydra.errors import HydraException

    try:
        glob: Any = OverridesParser.create().parse_override(f"key={text.strip()}").value()
    except HydraException:
        return text
    return list(glob.filter(names))


def spell(value: Any) -> str:
    """Write a value in the override grammar, with its type kept."""
    if isinstance(value, list):
        return f"[{','.join(map(spell, value))}]"
    if isinstance(value, dict):
        escaped = (re.sub(r"([\\()\[\]{}:=, \t])", r"\\\1", str(key)) for key in value)
        pairs = zip(escaped, map(spell, value.values()), strict=True)
        return "{" + ",".join(f"{key}:{item}" for key, item in pairs) + "}"
    if isinstance(value, str):
        if _WORD.fullmatch(value) and value.lower() not in _NOT_TEXT:
            return value
        # Backslashes are special only before a quote, the closing one included.
        return "'" + re.sub(r"(\\*)('|\Z)", _escape, value) + "'"
    return "null" if value is None else repr(value).lower()


def _escape(match: re.Match[str]) -> str:
    return match[1] * 2 + ("\\'" if match[2] else "")


def group_lines(key: str, value: Any, added: bool) -> list[str]:
    if value is None:
        return [] if added else [f"~{key}"]
    names = [str(name) for name in value] if isinstance(value, list) else str(value)
    return [f"{'+' * added}{key}={spell(names)}"]
