"""Reads the options of the parsers that scripts use, and has each get its words fitted to them."""

import argparse
import json
import re
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, fields, is_dataclass
from functools import cache, partial, wraps
from inspect import signature
from pathlib import Path
from types import ModuleType
from typing import Any

from wrapt import register_post_import_hook

from sweep import patching
from sweep.config import tree
from sweep.config.arguments import VALUE, Argument, Form, as_text, position
from sweep.integrations.command.leftovers import throws_away_the_rest
from sweep.integrations.command.options import SEEDS, Fit, Level, Option, is_ours
from sweep.record.arguments import note_parse

Method = Callable[..., Any]


@dataclass
class _Trial:
    arguments: Sequence[Argument] = ()
    dir: Path | None = None  # where rank 0 notes what the parser showed
    taken: set[str] = field(default_factory=set)  # the arguments that some parser has had
    parsing: bool = False  # so a subcommand's parser has had its words fitted
    click: Fit | None = None  # which parses each subcommand in a call of its own


_trial = _Trial()


def install(arguments: Sequence[Argument], trial_dir: Path | None) -> None:
    """Fit these arguments to whichever parser this process reads them with."""
    _trial.arguments, _trial.dir = arguments, trial_dir
    for library in _PATCHES:
        register_post_import_hook(_patch, library)


@cache
def _patch(library: ModuleType) -> None:
    _PATCHES[library.__name__](library)


def _fit(words: Sequence[str] | None, read: Callable[[list[str]], list[Level]]) -> Fit | None:
    words = sys.argv[1:] if words is None else list(words)
    if _trial.parsing or not is_ours(_trial.arguments, words):
        return None
    fit = Fit(_trial.arguments, words, read(words), _trial.dir)
    _trial.taken |= fit.forms.keys()
    return fit


@contextmanager
def _parsing() -> Iterator[None]:
    _trial.parsing = True
    try:
        yield
    finally:
        _trial.parsing = False


def _parse(wrapped: Method, parser: Any, args: Any, kwargs: Any, **style: Any) -> Any:
    """Stand in for argparse's `parse_known_args`, or jsonargparse's `parse_args`."""
    words = args[0] if args else kwargs.get("args")
    if not (fit := _fit(words, partial(_levels, parser, **style))):
        return wrapped(*args, **kwargs)
    with _parsing():
        result = wrapped(fit.words, *args[1:], **{k: v for k, v in kwargs.items() if k != "args"})
    if isinstance(result, tuple):
        fit.check(getattr(result[0], "__dict__", {}))
        left = (each for each in _trial.arguments if position(result[1], each) is not None)
        lost = next((e for e in left if e.only_way and e.name not in _trial.taken), None)
        if lost and throws_away_the_rest():
            fit.refuse_unknown(lost)
    else:  # jsonargparse keeps a subcommand's values under its name
        values = result if isinstance(result, dict) else result.as_dict()
        own = (values[word] for word in fit.words if isinstance(values.get(word), dict))
        fit.check({k: v for each in (values, *own) for k, v in tree.leaves(each)})
    return result


def _levels(parser: Any, words: list[str], **style: Any) -> list[Level]:
    """Read a parser of argparse's kind, and those of the subcommands that the words choose."""
    actions = patching.require(parser, "_actions")
    switches: dict[str, dict[str, Any]] = {action.dest: {} for action in actions}
    options = []
    for action in (each for each in actions if each.option_strings):
        names, nargs = action.option_strings, action.nargs
        option = Option(action.dest, switches=switches[action.dest], **style)
        if nargs == 0:
            switches[action.dest] |= {name: _sets(action, name) for name in names}
        else:
            option.names, option.choices = names, action.choices or ()
            option.spaced = nargs not in (None, "?")
            option.repeated = type(action).__name__ == "_AppendAction"
            if callable(action.type) and not isinstance(action.type, argparse.FileType):
                option.read = action.type
        options.append(option)
    options.sort(key=lambda option: not option.names)  # one that takes a value can take any
    for action in (each for each in actions if each.nargs == argparse.PARSER):
        for at, word in enumerate(words):
            if word in (action.choices or ()):
                rest = _levels(action.choices[word], words[at + 1 :], **style)
                return [Level(options, word), *rest]
    return [Level(options)]


def _sets(action: argparse.Action, name: str) -> Any:
    """Give the value that a switch sets. One of a pair, such as `--no-k`, has no `const`."""
    if action.const is not None:
        return action.const
    positive = re.sub(r"(?<=[-.])no[-_]", "", name, count=1)
    return positive == name or positive not in action.option_strings


def _as_json(value: Any) -> str:
    return json.dumps(value) if isinstance(value, bool | list | dict | None) else as_text(value)


def _tyro(wrapped: Method, _: Any, args: Any, kwargs: Any) -> Any:
    def levels(words: list[str]) -> list[Level]:
        given = {k: kwargs[k] for k in ("default", "use_underscores", "config") if k in kwargs}
        with warnings.catch_warnings(action="ignore"), suppress(Exception):  # it is deprecated
            parser = sys.modules["tyro"].extras.get_parser(*args or [kwargs["f"]], **given)
            return _levels(parser, words, read=lambda text: None if text == "None" else text)
        return []

    if not (fit := _fit(kwargs.get("args"), levels)):
        return wrapped(*args, **kwargs)
    fit.check({})  # given a function, it trains before it returns
    result = wrapped(*args, **kwargs | {"args": fit.words})
    fit.check({name.replace("_", "-"): value for name, value in _fields(result)})
    return result


def _fields(value: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for each in fields(value) if is_dataclass(value) else ():
        item = getattr(value, each.name, None)
        yield f"{prefix}{each.name}", item
        yield from _fields(item, f"{prefix}{each.name}.")


def _click(wrapped: Method, command: Any, args: Any, kwargs: Any) -> Any:
    """Stand in for `make_context`, of click or of typer's copy of it."""
    given = dict(zip(("info_name", "args", "parent"), args, strict=False)) | kwargs
    if _trial.parsing:
        return wrapped(**given)
    if not given.get("parent"):
        _trial.click = _fit(given["args"], partial(_click_levels, command))
        given["args"] = list(_trial.click.words) if _trial.click else given["args"]
    with _parsing():
        context = wrapped(**given)
    depth, parent = 0, context.parent
    while parent:
        depth, parent = depth + 1, parent.parent
    if _trial.click:
        _trial.click.check(context.params, depth)
    return context


def _click_levels(command: Any, words: list[str]) -> list[Level]:
    options = []
    for each in (each for each in command.params if each.param_type_name == "option"):
        if each.is_flag or each.count:
            is_plain = each.is_bool_flag and each.secondary_opts
            on = True if is_plain or each.count else getattr(each, "flag_value", True)
            switches = dict.fromkeys(each.opts, on) | dict.fromkeys(each.secondary_opts, False)
            options.append(Option(each.name, switches=switches))
        else:
            many = {"spaced": each.nargs != 1, "repeated": each.multiple}
            options.append(Option(each.name, each.opts, **many))
    subcommands = getattr(command, "commands", {})
    for at, word in enumerate(words):
        if word in subcommands:
            return [Level(options, word), *_click_levels(subcommands[word], words[at + 1 :])]
    return [Level(options)]


def _absl(wrapped: Method, flags: Any, args: Any, kwargs: Any) -> Any:
    def option(name: str) -> Option:
        flag = flags[name]
        if flag.flag_type().startswith("multi"):
            return Option(name, [f"--{name}"], repeated=True)
        return Option(name, [f"--{name}"], read=flag.parser.parse)

    argv = list(args[0] if args else kwargs.pop("argv"))
    fit = _fit(argv[1:], lambda _: [Level(list(map(option, flags)))])
    result = wrapped([*argv[:1], *fit.words] if fit else argv, *args[1:], **kwargs)
    if fit:
        fit.check(flags.flag_values_dict())
    return result


def _fire(wrapped: Method, _: Any, args: Any, kwargs: Any) -> Any:
    """Stand in for what makes fire's parser for one function."""
    parse, read = wrapped(*args, **kwargs), sys.modules["fire.parser"].DefaultParseValue
    try:
        takes = signature(args[0])
    except (TypeError, ValueError):
        return parse

    def spell(value: Any) -> str:
        return as_text(value) if read(as_text(value)) == value else repr(value)

    named = (
        p for p in takes.parameters.values() if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)
    )
    options = [Option(each.name, [f"--{each.name}"], spell=spell) for each in named]

    def fitted(words: list[str]) -> Any:
        if not (fit := _fit(words, lambda _: [Level(options)])):
            return parse(words)
        (values, by_name), *_ = result = parse(fit.words)
        with suppress(TypeError):  # fire's own call says what is wrong
            (bound := takes.bind_partial(*values, **by_name)).apply_defaults()
            fit.check(bound.arguments)
        return result

    return fitted


def _hydra_main(wrapped: Method, _: Any, args: Any, kwargs: Any) -> Any:
    """Give a Hydra script its seed, which can be an override only if its config has the key."""
    from omegaconf import OmegaConf, read_write

    def decorate(function: Method) -> Any:
        @wraps(function)
        def task(cfg: Any, *rest: Any, **more: Any) -> Any:
            config = tree.plain(cfg)
            values = dict(tree.leaves(config)) if isinstance(config, Mapping) else {}
            seeds = (key for key in values if key.rpartition(".")[2] in SEEDS)
            key, forms = min(seeds, key=lambda each: each.count("."), default=None), {}
            for argument in _trial.arguments:
                if argument.optional and key:
                    with read_write(cfg):
                        OmegaConf.update(cfg, key, argument.value)
                    forms[argument.name] = Form([f"{key}={VALUE}"])
            if _trial.dir:
                note_parse(_trial.dir, forms, values)
            return function(cfg, *rest, **more)

        return wrapped(*args, **kwargs)(task)

    return decorate


def _wrapping(wrapper: Method, *targets: str) -> Callable[[ModuleType], None]:
    def apply(library: ModuleType) -> None:
        for *owner, name in (target.split(".") for target in targets):
            patching.wrap(patching.require(library, *owner) if owner else library, name, wrapper)

    return apply


_PATCHES = {
    "argparse": _wrapping(_parse, "ArgumentParser.parse_known_args"),
    "jsonargparse": _wrapping(partial(_parse, spell=_as_json), "ArgumentParser.parse_args"),
    "tyro": _wrapping(_tyro, "cli"),
    "click": _wrapping(_click, "Command.make_context"),
    "typer.core": _wrapping(_click, "TyperCommand.make_context", "TyperGroup.make_context"),
    "absl.flags": _wrapping(_absl, "FlagValues.__call__"),
    "fire.core": _wrapping(_fire, "_MakeParseFn"),
    "hydra": _wrapping(_hydra_main, "main"),
}
