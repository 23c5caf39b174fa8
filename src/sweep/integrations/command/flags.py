"""Passes a swept boolean in the way that the script's own argparse option takes it."""

import argparse
import sys
from collections.abc import Callable, Mapping
from typing import Any

from sweep import patching


def install(booleans: Mapping[str, bool]) -> None:
    """`booleans` are by option. The command has those that are true as bare flags, and no other."""

    def parse(wrapped: Callable[..., Any], parser: Any, args: Any, kwargs: Any) -> Any:
        given = dict(zip(("args", "namespace"), args, strict=False)) | kwargs
        words = sys.argv[1:] if given.get("args") is None else list(given["args"])
        if words[-1:] == sys.argv[1:][-1:]:  # and not some list of the script's own
            options = patching.require(parser, "_option_string_actions")
            for option, value in booleans.items():
                if option in options and value == (option in words):
                    place = words.index(option) if value else len(words)
                    words[place : place + 1] = _as_words(options[option], option, value)
        return wrapped(**given | {"args": words})

    if booleans:
        patching.wrap(argparse.ArgumentParser, "parse_known_args", parse)


def _as_words(action: argparse.Action, option: str, value: bool) -> list[str]:
    if isinstance(action, argparse.BooleanOptionalAction):
        return [option if value else f"--no-{option[2:]}"]
    if action.nargs == 0:
        return [option] * value
    if action.type is bool:  # to which any text but none is true
        return [f"{option}={'True' * value}"]
    choices = {str(choice).lower(): choice for choice in action.choices or ()}
    return [
        f"{option}={int(value) if action.type is int else choices.get(str(value).lower(), value)}"
    ]
