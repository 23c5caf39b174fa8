"""Readers of single settings. Each gives the value, or raises ValueError with what it must be."""

import math
import re
import shlex
from collections.abc import Callable
from typing import Any

from sweep.errors import did_you_mean
from sweep.space.constraints import check_constraint

Reader = Callable[[Any], Any]

_AMOUNT = r"(\d+\.?\d*|\.\d+)\s*([a-z]*)"
_SECONDS = {
    name: seconds
    for names, seconds in [
        ("ms", 0.001),
        ("s sec secs second seconds", 1),
        ("m min mins minute minutes", 60),
        ("h hr hrs hour hours", 3600),
        ("d day days", 86400),
    ]
    for name in names.split()
}
_BYTES = {"b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", start=1)
    for suffix, base in [("b", 1000), ("", 1024), ("i", 1024), ("ib", 1024)]
}
_TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def _finite(value: Any) -> float | None:
    """Read a finite number. Text counts too, since that is what ${oc.env:...} gives."""
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return None
    try:
        return float(value) if math.isfinite(float(value)) else None
    except (ValueError, OverflowError):
        return None


def whole(least: int, most: int | None = None) -> Reader:
    def read(value: Any) -> int:
        found = _finite(value)
        if found is None or found != int(found) or not least <= found <= (most or found):
            span = f"from {least} to {most}" if most else f"of at least {least}"
            raise ValueError(f"a whole number {span}")
        return int(found)

    return read


def number(bound: float, inclusive: bool = False) -> Reader:
    def read(value: Any) -> float:
        found = _finite(value)
        if found is None or found < bound or (found == bound and not inclusive):
            raise ValueError(f"a number {'of at least' if inclusive else 'above'} {bound:g}")
        return int(found) if found == int(found) else found

    return read


def real(value: Any) -> float:
    if (found := _finite(value)) is None:
        raise ValueError("a number")
    return found


def duration(zero: bool = False) -> Reader:
    def read(value: Any) -> float:
        seconds = _finite(value)
        if seconds is None and isinstance(value, str):
            seconds = _spelt_seconds(value.strip().lower())
        if seconds is None or seconds < 0 or (seconds == 0 and not zero):
            raise ValueError(f"a duration{'' if zero else ' above zero'}: seconds, 90s, 15m, 2h")
        return seconds

    return read


def _spelt_seconds(text: str) -> float | None:
    if clock := re.fullmatch(r"(\d+):(\d\d):(\d\d)", text):
        return int(clock[1]) * 3600 + int(clock[2]) * 60 + int(clock[3])
    parts = re.findall(_AMOUNT, text)
    if not parts or re.sub(_AMOUNT, "", text).strip() or any(u not in _SECONDS for _, u in parts):
        return None
    return sum(float(amount) * _SECONDS[unit] for amount, unit in parts)


def size(value: Any) -> int:
    found = _finite(value)
    if found is not None and found < 1024:  # `memory: 8` never means eight bytes
        raise ValueError("a size with its unit: 500MB, 8GB, 8GiB")
    if found is None and (match := re.fullmatch(_AMOUNT, str(value).strip().lower())):
        found = float(match[1]) * _BYTES.get(match[2], 0) if isinstance(value, str) else None
    if found is None or found < 1:
        raise ValueError("a size above zero: 500MB, 8GB, 8GiB")
    return int(found)


def boolean(value: Any) -> bool:
    if str(value).lower() not in _TRUTH:
        raise ValueError("true or false")
    return _TRUTH[str(value).lower()]


def text(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int) or not str(value).strip():
        raise ValueError("text")
    return str(value)


def one_of(*names: str, **aliases: str) -> Reader:
    def read(value: Any) -> str:
        name = aliases.get(str(value), value)
        if name not in names:
            raise ValueError(f"one of {', '.join(names)}", did_you_mean(str(value).lower(), names))
        return str(name)

    vars(read)["names"] = names  # for `--help`
    return read


def line(value: Any) -> str:
    if re.search(r"[\n\r\0]", found := text(value)):
        raise ValueError("one line of text")
    return found


def lines(value: Any) -> list[str]:
    try:
        return [line(item) for item in (value if isinstance(value, list) else [value])]
    except ValueError:
        raise ValueError("a list of lines of text") from None


def folders(value: Any) -> list[str]:
    try:
        return [] if value in (None, "null", "None") else lines(value)
    except ValueError:
        raise ValueError("null, a folder or a list of them, as in [sweeps/a,sweeps/b]") from None


def one_or_more(reader: Reader) -> Reader:
    """Make a reader that also accepts a list. A list of one is that one."""

    def read(value: Any) -> Any:
        found = [reader(item) for item in (value if isinstance(value, list) and value else [value])]
        return found if len(found) > 1 else found[0]

    vars(read).update(vars(reader))
    return read


def constraints(value: Any) -> list[str]:
    must = "a list of comparisons, such as ['size <= 1e6']"
    try:
        texts = lines([] if value is None else value)
    except ValueError:
        raise ValueError(must) from None
    try:
        return [check_constraint(each) for each in texts]
    except ValueError as error:
        raise ValueError(must, f" {error}") from None


def words(value: Any) -> list[str]:
    try:
        found = shlex.split(value) if isinstance(value, str) else value
    except ValueError:
        found = None
    if not isinstance(found, list) or not found or any(isinstance(w, list | dict) for w in found):
        raise ValueError("a command, as a list of words or as one line with its quotes closed")
    return [str(word) for word in found]


def pattern(value: Any) -> str:
    try:
        if re.compile(found := text(value)).groups:
            return found
        reason = ""
    except re.error as error:
        reason = f" ({error})"
    raise ValueError(f"a regular expression with the score in brackets, as in loss=(\\S+){reason}")


def kubernetes_name(value: Any) -> str:
    if not re.fullmatch(r"[a-z]([a-z0-9-]{0,38}[a-z0-9])?", str(value)):
        raise ValueError("up to 40 lower-case letters, digits and hyphens, as Kubernetes asks")
    return str(value)


def slurm_time(value: Any) -> float:
    if days := re.fullmatch(r"(\d+)-(\d+)(?::(\d\d))?(?::(\d\d))?", str(value)):
        value = "{}d {}h {}m {}s".format(*days.groups("0"))
    return duration()(value)


def mapping(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError("a mapping")
    return dict(value)


def labels(value: Any) -> dict[str, str]:
    if not isinstance(value, dict) or any(
        isinstance(v, dict | list | None) for v in value.values()
    ):
        raise ValueError("a mapping of labels to values, such as {zone: a}")
    return {str(k): str(v).lower() if isinstance(v, bool) else str(v) for k, v in value.items()}


def points(value: Any) -> list[dict[str, Any]]:
    if not isinstance(value, list) or not all(isinstance(point, dict) for point in value):
        raise ValueError("a list of mappings, such as [{model.lr: 0.01}]")
    return value


def either(reader: Reader, *words: str) -> Reader:
    """Make a reader that also accepts `auto` or `null`, as listed."""

    def read(value: Any) -> Any:
        word = "null" if value in (None, "None") else value
        if isinstance(word, str) and word in words:
            return None if word == "null" else word
        try:
            return reader(value)
        except ValueError as error:
            raise ValueError(f"{' or '.join(words)} or {error.args[0]}", *error.args[1:]) from None

    return read
