"""Fits a trial's values to the options of a script's parser, and checks that they arrived."""

import json
import re
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from sweep.config.arguments import VALUE, Argument, Form, as_text, position, reworded
from sweep.errors import UsageError, did_you_mean
from sweep.record.arguments import note_parse, plain_name

SEEDS = ("seed", "seed_everything", "random_seed", "manual_seed", "rng_seed", "random_state")
_TEXTS = {
    True: ("True", "true", "1", "yes"),
    False: ("False", "false", "0", "no", ""),  # to `type=bool`, any text but none is true
    None: ("None", "none", "null", ""),
}


@dataclass
class Option:
    """An option, of whichever library."""

    dest: str  # its name in the parser's result
    names: Sequence[str] = ()  # those that take a value
    switches: Mapping[str, Any] = field(default_factory=dict)  # the others, and what each sets
    read: Callable[[str], Any] = str
    choices: Collection[Any] = ()
    spaced: bool = False  # it takes several words
    repeated: bool = False  # it collects what it is given each time
    spell: Callable[[Any], str] | None = None  # where one notation serves for all values


class Level(NamedTuple):
    """The options of the command, or of a subcommand."""

    options: list[Option]
    subcommand: str | None = None  # that follows them


class Fit:
    """One call of a parser. `words` are those that it is to get."""

    def __init__(
        self,
        arguments: Sequence[Argument],
        words: Sequence[str],
        levels: Sequence[Level],
        trial_dir: Path | None,
    ) -> None:
        self._levels, self._trial_dir = levels, trial_dir
        self.forms: dict[str, Form] = {}
        self._expected: list[tuple[int, Option, Argument, Any]] = []
        for argument in arguments:
            if not argument.words or position(words, argument) is not None:
                self._fit(argument)
        self.words = reworded(words, arguments, self.forms)

    def check(self, values: Mapping[str, Any], depth: int | None = None) -> None:
        """Take the parser's result, or that of one level, and refuse a value that is not in it."""
        levels = self._levels if depth is None else self._levels[depth : depth + 1]
        options = (each for level in levels for each in level.options if each.dest in values)
        named = {name: values[o.dest] for o in options for name in (*o.names, *o.switches)}
        if self._trial_dir:
            flags = {name: value for name, value in named.items() if not _is_negation(name)}
            note_parse(self._trial_dir, self.forms, flags | dict(values))
        for level, option, argument, wanted in self._expected:
            got = values.get(option.dest, wanted)
            if depth in (None, level) and not _has_arrived(wanted, got):
                name = next(iter([*option.names, *option.switches]))
                raise UsageError(
                    f"{argument.name}={json.dumps(argument.value)} cannot be passed: the script's "
                    f"{name} has no form for it, and would be {got!r}.\nTake {name} out of the "
                    "command if it is there, change its default, or leave that value out of the "
                    "space."
                )

    def refuse_unknown(self, argument: Argument) -> NoReturn:
        options = (option for level in self._levels for option in level.options)
        names = [name for each in options for name in (*each.names, *each.switches)]
        raise UsageError(
            f"The script has no option --{argument.name}, and throws away those that it does not "
            f"know.{did_you_mean(f'--{argument.name}', names)}\n"
            "Name the key as the script does, or leave it out."
        )

    def _fit(self, argument: Argument) -> None:
        for depth, level in reversed(list(enumerate(self._levels))):
            option = _seed(level) if argument.optional else _find(level, argument.name)
            if not option:
                continue
            if argument.optional and any(option is each[1] for each in self._expected):
                return
            wanted = _meaning(option, argument)
            words = _words(option, argument.name, wanted)
            if words is None:
                words = [word.replace(as_text(argument.value), VALUE) for word in argument.words]
            self.forms[argument.name] = Form(words, level.subcommand)
            return self._expected.append((depth, option, argument, wanted))


def is_ours(arguments: Sequence[Argument], words: Sequence[str]) -> bool:
    """Say whether a parser reads the trial's command, and not some list of the script's own."""
    given = [each for each in arguments if each.words]
    if not given:
        return list(words) == sys.argv[1:]
    return any(position(words, each) is not None for each in given)


def _find(level: Level, name: str) -> Option | None:
    wanted, options = plain_name(name), level.options
    by_name = (o for o in options if wanted in map(plain_name, (*o.names, *o.switches)))
    by_dest = (o for o in options if wanted == plain_name(o.dest))
    # As the arguments of a class that jsonargparse is yet to be told.
    nested = (
        Option(name, [f"--{name}"], spell=o.spell)
        for o in options
        if o.spell and name.startswith(f"{o.dest}.")
    )
    return next(by_name, None) or next(by_dest, None) or next(nested, None)


def _seed(level: Level) -> Option | None:
    options = sorted((o for o in level.options if o.names), key=lambda o: o.dest.count("."))
    named = ((plain_name(n).rpartition(".")[2], o) for o in options for n in (*o.names, o.dest))
    return next((option for name, option in named if name in SEEDS), None)


def _is_negation(name: str) -> bool:
    return bool(re.search(r"[-.]no[-_]?", name))


def _meaning(option: Option, argument: Argument) -> Any:
    """Give what the script is to find. `no-cuda=true` gives that switch, whatever it sets."""
    value, name = argument.value, plain_name(argument.name)
    if type(value) is int and value in (0, 1) and (option.read is bool or not option.names):
        value = bool(value)
    if isinstance(value, bool) and (argument.bare or name != plain_name(option.dest)):
        for switch, sets in option.switches.items():
            if plain_name(switch) == name and isinstance(sets, bool):
                return sets == value
    return value


def _words(option: Option, key: str, value: Any) -> list[str] | None:
    """Write a value for an option, or give None if nothing better than the plain words is known."""
    switches = sorted(option.switches, key=lambda each: plain_name(each) != plain_name(key))
    for switch in switches:
        sets = option.switches[switch]
        is_asked_for = value is True and plain_name(switch) == plain_name(key)
        if (type(sets), sets) == (type(value), value) or (is_asked_for and sets is not False):
            return [switch]
    if not option.names:
        return [] if value is None or isinstance(value, bool) else None
    name = min(option.names, key=lambda each: (plain_name(each) != plain_name(key), -len(each)))
    start = [f"{name}="] if name.startswith("--") else [name, ""]

    def with_text(text: str) -> list[str]:
        return [*start[:-1], start[-1] + text]

    if option.spell:
        text = option.spell(value)
        return with_text(VALUE if text == as_text(value) else text)
    if isinstance(value, list) and option.repeated and not (option.spaced and _is_flat(value)):
        each = (
            [name, *map(as_text, item)]
            if option.spaced and isinstance(item, list)
            else with_text(_text(option, item) or as_text(item))
            for item in value
        )
        return [word for words in each for word in words]
    if isinstance(value, list) and option.spaced:
        return [name, *(_text(option, item) or as_text(item) for item in value)]
    if (found := _text(option, value)) is not None:
        return with_text(found)
    if isinstance(value, list | dict):
        return None
    return [] if value is None else with_text(VALUE)


def _is_flat(values: list[Any]) -> bool:
    return bool(values) and not any(isinstance(each, list) for each in values)


def _text(option: Option, value: Any) -> str | None:
    """Find a text that the option reads as this boolean, null or list."""
    if isinstance(value, list):
        items = list(map(as_text, value))
        texts: Sequence[str] = (json.dumps(value), as_text(value), ",".join(items), " ".join(items))
    elif value is None or isinstance(value, bool):
        texts = _TEXTS[value]
    else:
        return None
    for text in texts:
        try:
            got = option.read(text)
        except (Exception, SystemExit):
            continue
        if isinstance(value, list):
            if isinstance(got, list | tuple) and (list(got) == value or list(got) == items):
                return text
        elif got is value or (type(got) is int and got == value):
            return text
    return next((text for text in texts if value is not None and text in option.choices), None)


def _has_arrived(wanted: Any, got: Any) -> bool:
    if wanted is None:
        return got is None or got is False or got in ((), [])
    if isinstance(wanted, bool):
        return not isinstance(got, bool | None) or bool(got) == wanted
    return (
        not isinstance(wanted, list) or not isinstance(got, list | tuple) or len(got) == len(wanted)
    )
