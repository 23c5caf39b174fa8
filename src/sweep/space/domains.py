"""Parses one entry of `space:`. Every fault is a ValueError that says what to write."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from fractions import Fraction
from typing import Any

from sweep.errors import did_you_mean
from sweep.space.dimensions import Choice, Dimension, Interval, is_number, spell

MAX_VALUES = 100_000
MAX_INTEGER = 2**50  # a float still tells halves apart
FIELDS = ("domain", "choices", "low", "high", "step", "log", "type", "weights", "prior", "when")


def parse_domain(entry: Any) -> Dimension:
    if isinstance(entry, str):
        return _expression(entry)
    if isinstance(entry, Mapping):
        return _mapping(entry)
    if isinstance(entry, list | tuple):
        return _choice(entry)
    if entry is None:
        raise ValueError("no domain is given. Write one, such as interval(0, 1) or [null, 1].")
    return _choice([entry])


def _expression(text: str) -> Dimension:
    from hydra.core.override_parser.overrides_parser import OverridesParser
    from hydra.core.override_parser.types import ChoiceSweep, Glob, IntervalSweep, RangeSweep
    from hydra.errors import HydraException

    try:
        override = OverridesParser.create().parse_override(f"key={text.strip()}")
    except (HydraException, RecursionError) as error:
        raise ValueError(_syntax_fault(text, error)) from None
    parsed = override.value()
    if isinstance(parsed, Glob):
        raise ValueError("glob() is for config groups. List the values: choice(a, b).")
    if not isinstance(parsed, ChoiceSweep | IntervalSweep | RangeSweep):
        if isinstance(parsed, list):
            raise ValueError(f"{text} is one list. For a choice, drop the quotes or the brackets.")
        return _choice([parsed])
    if unknown := parsed.tags - {"log"}:
        raise ValueError(f"the tag {min(unknown)} means nothing here. The only tag is log.")
    # Hydra's casts drop the tags of a range or a choice, as in int(tag(log, range(...))).
    log = bool(parsed.tags or re.match(r"\s*\w+\(\s*tag\(\s*log\s*,", text))
    if isinstance(parsed, IntervalSweep):
        return _interval(parsed.start, parsed.end, log, isinstance(parsed.start, int))
    if isinstance(parsed, RangeSweep):
        return _steps(parsed.start, parsed.stop, parsed.step, log, closed=False)
    return _choice(map(_unquote, parsed.list), log)


def _syntax_fault(text: str, error: Exception) -> str:
    if text.count("(") > text.count(")"):
        return (
            f"{text} lacks a closing bracket. Inside {{...}} or [...], YAML splits at commas: "
            "put the expression in quotes."
        )
    if unknown := re.search(r"Unknown function '(\w+)'", str(error)):
        hint = did_you_mean(unknown[1], ("interval", "range", "choice", "tag", "int"))
        return f"{unknown[1]}() is not in Hydra's sweep grammar.{hint or ' See interval, choice.'}"
    if re.search(r"\bnull\b", text):
        return f"Hydra's grammar has no null in {text}. Write a YAML list: [null, 1]."
    reason = str(error).splitlines()[0]
    return f"cannot read {text}: {reason}. Write interval(0, 1), range(1, 9) or choice(a, b)."


def _unquote(value: Any) -> Any:
    from hydra.core.override_parser.types import QuotedString

    if isinstance(value, list):
        return [_unquote(item) for item in value]
    if isinstance(value, dict):
        # JSON's keys are text. Written as an override, 0 is a number again.
        return {str(k) if type(k) is int else k: _unquote(item) for k, item in value.items()}
    return value.text if isinstance(value, QuotedString) else value


def _mapping(entry: Mapping[str, Any]) -> Dimension:
    for name in entry:
        if name not in FIELDS:
            hint = did_you_mean(str(name), FIELDS) or f" The fields are {', '.join(FIELDS)}."
            split = " Put an expression inside {...} in quotes." * str(name).endswith(")")
            raise ValueError(f"{name} is not a field of a domain.{split or hint}")
    if entry.keys() & {"weights", "prior"}:
        plain = _mapping({k: v for k, v in entry.items() if k not in ("weights", "prior")})
        return _weighted(plain, entry.get("weights"), entry.get("prior"))
    given = set(entry) - {"when"}
    log, kind = entry.get("log", False), entry.get("type")
    if not isinstance(log, bool):
        raise ValueError(f"log must be true or false, not {spell(log)}.")
    if given == {"domain"}:
        return parse_domain(entry["domain"])
    if "choices" in given and given <= {"choices", "log", "type"} and kind in (None, "categorical"):
        if not isinstance(entry["choices"], list | tuple):
            raise ValueError("choices must be a list, such as [a, b].")
        return _choice(entry["choices"], log)
    if not {"low", "high"} <= given or given & {"domain", "choices"}:
        raise ValueError("give either domain, or choices, or low and high (step, log, type).")
    if kind not in (None, "int", "float"):
        raise ValueError(f"type must be int or float, not {spell(kind)}.")
    numbers = [entry["low"], entry["high"]]
    if entry.get("step") is not None:
        numbers.append(entry["step"])
    _check_numbers(*numbers)
    if kind == "int" and any(number != int(number) for number in numbers):
        raise ValueError("type: int needs whole numbers for low, high and step.")
    if kind:
        numbers = [int(number) if kind == "int" else float(number) for number in numbers]
    low, high, *step = numbers
    if step:
        return _steps(low, high, step[0], log, closed=True)
    return _interval(low, high, log, kind == "int")


def _weighted(plain: Dimension, weights: Any, prior: Any) -> Dimension:
    if isinstance(plain, Choice):
        fits = isinstance(weights, list | tuple) and len(weights) == plain.size and prior is None
        if not fits or not all(is_number(weight) and 0 < weight < 1e300 for weight in weights):
            raise ValueError("a choice takes weights: one number above zero for each value.")
        return replace(plain, weights=tuple(weights))
    match list(prior.items()) if isinstance(prior, Mapping) and weights is None else None:
        case [("normal" | "beta" as kind, [a, b])] if not plain.integer:
            _check_numbers(a, b)
            start, end = plain.span
            if b > 0 and (a > 0 if kind == "beta" else start - 4 * b < a < end + 4 * b):
                return replace(plain, prior=(kind, a, b))
    raise ValueError(
        "an interval of floats takes a prior: {normal: [mean, sigma]} with its mean in or near "
        "the interval, or {beta: [a, b]}."
    )


def _check_numbers(*numbers: Any) -> None:
    for number in numbers:
        if not is_number(number) or not abs(number) < 1e300:
            raise ValueError(f"bounds and steps must be finite numbers, not {spell(number)}.")


def _interval(low: Any, high: Any, log: bool, integer: bool) -> Dimension:
    _check_numbers(low, high)
    if low > high:
        raise ValueError(f"the low end, {low:g}, is above the high end, {high:g}. Swap them.")
    if log and low <= 0:
        raise ValueError(f"a log scale cannot reach {low:g}. Start above zero, or drop log.")
    if integer and max(-low, high) > MAX_INTEGER:
        raise ValueError(f"integers must stay within {MAX_INTEGER:,}. Narrow the interval.")
    if not integer:
        low, high = float(low), float(high)
    return _choice([low]) if low == high else Interval(low, high, log, integer)


def _steps(start: Any, stop: Any, step: Any, log: bool, closed: bool) -> Choice:
    _check_numbers(start, stop, step)
    if step == 0:
        raise ValueError("the step is zero. Give a step, or use interval() for every value.")
    first, last, stride = (Fraction(str(number)) for number in (start, stop, step))
    strides = (last - first) / stride
    count = math.floor(strides) + 1 if closed else math.ceil(strides)
    if count <= 0:
        fix = "A range excludes its end." if start == stop else "Swap the ends."
        raise ValueError(f"no value lies from {start:g} to {stop:g} in steps of {step:g}. {fix}")
    if count > MAX_VALUES:
        raise ValueError(
            f"it has more than {MAX_VALUES:,} values. "
            "Use a larger step, interval(a, b) or int(interval(a, b))."
        )
    cast = int if all(isinstance(number, int) for number in (start, stop, step)) else float
    return _choice((cast(first + index * stride) for index in range(count)), log)


def _choice(items: Iterable[Any], log: bool = False) -> Choice:
    values = tuple(map(_plain, items))
    if not values:
        raise ValueError("the choice is empty. List at least one value.")
    if len(values) > MAX_VALUES:
        raise ValueError(f"it has more than {MAX_VALUES:,} values. List fewer.")
    [(commonest, count)] = Counter(map(spell, values)).most_common(1)
    if count > 1:
        raise ValueError(f"{commonest} is listed {count} times. List each value once.")
    ordered = all(map(is_number, values)) and len(set(values)) == len(values)
    if log and not (ordered and min(values) > 0):
        raise ValueError("a log scale needs numbers above zero. Change the values, or drop log.")
    return Choice(values, ordered, log)


def _plain(value: Any) -> Any:
    """Convert a value to the types in which the journal will give it back."""
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, Mapping):
        if not all(isinstance(key, str) for key in value):
            raise ValueError(f"the keys of {value} must be strings. Put them in quotes.")
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"{value} cannot be stored as JSON. Use a large number, or null.")
    if value is None or isinstance(value, bool):
        return value
    for kind in (int, float, str):
        if isinstance(value, kind):
            return kind(value)
    raise ValueError(f"a {type(value).__name__} cannot be a choice. List plain YAML values.")
