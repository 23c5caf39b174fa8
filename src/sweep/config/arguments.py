"""Writes values as a command's words: plainly, or in the form that its parser has shown."""

import json
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

VALUE = "${value}"  # in a form. Forms are stored, and a value may be a secret.


class Argument(NamedTuple):
    """A value that a command gets as an option."""

    name: str  # without its hyphens
    value: Any
    words: list[str]  # as they stand in the command
    bare: bool = False  # a boolean says whether the option is given, as under `sweep.switches`
    only_way: bool = False  # nothing but the script can read it, and in no other way
    optional: bool = False  # only for a parser that has such an option


class Form(NamedTuple):
    """How a parser takes an argument."""

    words: list[str]
    before: str | None = None  # the subcommand that they must precede


def plain_words(name: str, value: Any, spaced: bool, switches: bool) -> list[str]:
    """Write an option for a parser that is not known."""
    option = f"--{name}"
    if switches and (value is None or isinstance(value, bool)):
        return [option] if value else []
    if isinstance(value, list) and (switches or (spaced and value)):
        return [option, *map(as_text, value)]
    # argparse takes a word that starts with a hyphen for an option, unless it is a plain number.
    hyphened = isinstance(value, str) and value.startswith("-")
    return [option, as_text(value)] if spaced and not hyphened else [f"{option}={as_text(value)}"]


def as_text(value: Any) -> str:
    """Write a mapping as JSON, and a list as Python reads it."""
    if isinstance(value, float) and value < 0:
        return format(Decimal(repr(value)), "f")
    if isinstance(value, list):
        items = (json.dumps(each) if isinstance(each, str) else as_text(each) for each in value)
        return f"[{','.join(items)}]"
    return json.dumps(value) if isinstance(value, dict) else str(value)


def position(words: Sequence[str], argument: Argument) -> int | None:
    """Find where an argument last stands."""
    size = len(argument.words)
    starts = range(len(words) - size, -1, -1) if size else ()
    return next((at for at in starts if words[at : at + size] == argument.words), None)


def followed(argument: Argument, before: Sequence[str], after: Sequence[str]) -> Argument:
    """Give an argument as it stands once the command's paths have been changed, word for word."""
    at = position(before, argument)
    if at is None or (words := list(after[at : at + len(argument.words)])) == argument.words:
        return argument
    texts = words[1:] or [words[0].partition("=")[2]]
    is_list = isinstance(argument.value, list) and len(words) > 1
    return argument._replace(value=texts if is_list else texts[0], words=words)


def reworded(
    words: Sequence[str], arguments: Sequence[Argument], forms: Mapping[str, Form]
) -> list[str]:
    """Put each argument that has a form into it."""
    result = list(words)
    # An option with several values would swallow a subcommand, so another is to follow it.
    for argument in sorted(arguments, key=lambda each: not isinstance(each.value, list)):
        if not (form := forms.get(argument.name)):
            continue
        if (at := position(result, argument)) is None:
            at = len(result)
        del result[at : at + len(argument.words)]
        if form.before in result[:at]:
            at = result.index(form.before or "")
        result[at:at] = [word.replace(VALUE, as_text(argument.value)) for word in form.words]
    return result
