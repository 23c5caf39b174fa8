"""Checks `sweep.command`, and writes a point as its arguments."""

import json
import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from sweep.config import tree, trial_values
from sweep.config.arguments import Argument, as_text, plain_words
from sweep.config.job import PLACEHOLDER, Job
from sweep.config.launchers import gpu_option, launcher, python_target
from sweep.config.overrides import read_line, spell
from sweep.config.settings.keys import ROOTS
from sweep.config.settings.schema import SweepSettings

# A command's own key of such a name is written with a final `_`.
OURS = (*ROOTS, "space", "hydra", "defaults", "experiment")
Point = Mapping[str, Any]


class CommandLine(NamedTuple):
    argv: list[str]
    arguments: list[Argument]  # that the script's parser may want in another form


def faults(job: Job) -> Iterator[str]:
    """Say why the command cannot run here."""
    argv, settings = job.settings.sweep.command or [], job.settings
    if settings.task and job.native:
        yield f"Both task={settings.task} and a command are set. Drop one, as with task=null."
    program = sys.executable if argv[0] == "${interpreter}" else argv[0]
    for name in _placeholders(job.settings.sweep):
        if name.startswith("sweep:"):
            trial_values.value(name.removeprefix("sweep:"))
    if "${" not in program and not shutil.which(program, path=search_path()):
        there = os.path.isfile(program)
        fix = f"Run it as `python {program}`, or as ./{program} after chmod +x." if there else ""
        yield f"The command starts with {program}, which is no program on PATH. {fix}".strip()
    target = python_target([program, *argv[1:]])
    if target and not target[1] and "${" not in target[0] and not os.path.exists(target[0]):
        yield f"The command runs {target[0]}, which is not in {os.getcwd()}."
    if launcher(argv) and settings.mode != "single":
        yield (
            f"{launcher(argv)} starts the ranks itself, and so does mode=torch_trainer.\n"
            "Give the launcher a trial's GPUs:  mode=single resources.workers=1 resources.gpus=2"
        )
    if option := gpu_option(argv):
        yield (
            f"{launcher(argv)} would pick GPUs by {option}, the same ones for every trial.\n"
            f"Drop {option}, and give each trial its number of GPUs:  resources.gpus=2"
        )


def doubts(job: Job) -> list[str]:
    """Name the user's keys that the command never sees, and its options that are replaced."""
    used = str([job.raw_settings["sweep"]["command"], job.spec, job.config])
    passed = _passed(job, job.spec)
    unseen = [
        key
        for key, value in tree.leaves(job.config)
        if not any(tree.is_under(key, k) or tree.is_under(k, key) for k in passed)
        and f"${{{key}}}" not in used
    ]
    given = {word.partition("=")[0] for word in job.settings.sweep.command or ()}
    twice = [k for k in passed if f"--{_known_as(k)}" in given and f"${{{k}}}" not in used]
    notes = {
        "Not passed to the command, since only swept keys and overrides are": unseen,
        "In the command too, where the trial's value comes last and so usually replaces it": twice,
    }
    return [f"{text}: {', '.join(keys)}." for text, keys in notes.items() if keys]


def search_path() -> str:
    """Give PATH, and after it this Python's folder, for an environment that was not activated."""
    return os.pathsep.join([*os.get_exec_path(), os.path.dirname(sys.executable)])


def point_of(job: Job, params: Point, cfg: Any) -> dict[str, Any]:
    """Give what a trial's command gets, by the names that it knows: the point, then overrides."""
    point: dict[str, Any] = {}
    for key in _passed(job, params):
        value = _value(job, params, cfg, key)
        holder, (root, *parts) = point, key.split(".")
        node, name = job.config.get(root), _known_as(root)
        # A W&B file's nested parameters are mappings in the config. Its dotted names are not.
        while job.settings.sweep.args == "wandb" and parts and isinstance(node, dict):
            holder, node, name = holder.setdefault(name, {}), node.get(parts[0]), parts.pop(0)
        holder[".".join([name, *parts])] = value
    return point


def _passed(job: Job, swept: Point) -> list[str]:
    lines = (read_line(line) for line in job.snapshot.overrides)
    chosen = {name.rpartition("/")[0] for name in job.snapshot.files}  # as +experiment=x does
    typed = (x.key for x in lines if x.prefix != "~" and x.root != "hydra" and x.key not in chosen)
    return list(dict.fromkeys([*swept, *typed]))


def _value(job: Job, params: Point, cfg: Any, key: str) -> Any:
    from omegaconf import OmegaConf

    plain = key in params and key not in job.pinned and "${" not in str(params[key])
    value = params[key] if plain else OmegaConf.select(cfg, key)
    if OmegaConf.is_config(value):
        value = OmegaConf.to_container(value, resolve=True)
    return as_from_wandb(value) if job.settings.sweep.args == "wandb" else value


def _known_as(key: str) -> str:
    root, dot, rest = key.partition(".")
    return f"{root[:-1]}{dot}{rest}" if root[:-1] in OURS and root[-1] == "_" else key


def _placeholders(options: SweepSettings) -> list[str]:
    return [name for word in options.command or () for name in PLACEHOLDER.findall(word)]


def trial_line(job: Job, params: Point, cfg: Any, json_file: str) -> CommandLine:
    """Write the command of the trial that `trial_values` names."""
    options, placed = job.settings.sweep, {}
    for name in _placeholders(options):  # any other is left for a shell
        if name.startswith("sweep:"):
            placed[name] = trial_values.value(name.removeprefix("sweep:"))
        elif name in params or tree.lookup(job.config, name) is not tree.ABSENT:
            placed[name] = _value(job, params, cfg, name)
        elif name in job.spec:  # switched off by `when:`
            placed[name] = tree.ABSENT
    point = point_of(job, params, cfg)
    argv, arguments = command_line(options, point, json_file, placed)
    varies_seed = options.seeds or (options.repeats > 1 and not options.repeat_key)
    has_seed = "seed" in point or "${sweep:seed}" in str([options.command, job.config])
    if varies_seed and not has_seed:
        arguments.append(Argument("seed", trial_values.value("seed"), [], optional=True))
    return CommandLine(argv, arguments)


def command_line(
    options: SweepSettings, point: Point, json_file: str, placed: Point | None = None
) -> CommandLine:
    """Fill in the values that are `placed`, and add the rest of the point."""
    placed, is_wandb = placed or {}, options.args == "wandb"
    macros, line = wandb_macros({}, "") if is_wandb else {}, CommandLine([], [])
    rest = {key: value for key, value in point.items() if key not in map(_known_as, placed)}
    for word in options.command or ():
        if word not in macros:
            _place(line, word, placed, options.args == "hydra")
            continue
        line.argv.extend(wandb_macros(rest, json_file)[word])
        if word in ("${args}", "${args_no_equals}"):
            for key, value in rest.items():
                if value is not None:  # the script may well read that from `wandb.config`
                    words = wandb_macros({key: value}, "")[word]
                    line.arguments.append(Argument(key, value, words))
    is_direct = bool(python_target(line.argv) or launcher(line.argv))
    for key, value in rest.items():
        if options.args == "hydra":
            line.argv.append(f"{key}={_for_hydra(value)}")
        elif options.args in ("flags", "spaced"):
            words = plain_words(key, value, options.args == "spaced", options.switches)
            line.argv.extend(words)
            if not (options.switches and value is None):
                line.arguments.append(Argument(key, value, words, options.switches, is_direct))
    return line


def _place(line: CommandLine, word: str, placed: Point, hydra: bool) -> None:
    """Add a word of the command, with its placeholders filled in."""
    option, _, last = word.rpartition("=")
    whole = (found := PLACEHOLDER.fullmatch(last)) and found[1] in placed
    spaced = bool(whole and not option and line.argv and re.fullmatch(r"--[^=]+", line.argv[-1]))
    if any(placed.get(name) is tree.ABSENT for name in PLACEHOLDER.findall(word)):
        del line.argv[len(line.argv) - spaced :]
        return
    text = _for_hydra if hydra and whole and option[:1] not in ("", "-") else as_text
    filled = PLACEHOLDER.sub(lambda m: text(placed[m[1]]) if m[1] in placed else m[0], word)
    words = [line.argv[-1], filled] if spaced else [filled]
    option = words[0] if spaced else option
    line.argv.append(filled)
    if found and whole and re.fullmatch(r"--[\w.-]+", option):
        line.arguments.append(Argument(option[2:], placed[found[1]], words))


def _for_hydra(value: Any) -> str:
    """Quote only where Hydra needs it, as other programs that take `k=v` keep the quotes."""
    with suppress(ValueError):
        if isinstance(value, str) and "${" not in value:
            line = read_line(f"key={value}")
            if line.value == value and not line.swept:
                return value
    return tree.literal(spell(value))


def as_from_wandb(value: Any) -> Any:
    """Turn whole numbers into integers, as W&B's server does."""
    if isinstance(value, dict):
        return {key: as_from_wandb(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(as_from_wandb, value))
    whole = isinstance(value, float) and value.is_integer() and abs(value) < 1e21
    return int(value) if whole else value


def wandb_macros(point: Point, json_file: str) -> dict[str, list[str]]:
    """Expand each macro of a W&B command as its agent does."""
    pairs = {f"{key}={value}": (key, value) for key, value in point.items()}
    macros = {
        "interpreter": [sys.executable],
        "args": [f"--{pair}" for pair in pairs],
        "args_no_equals": [word for k, v in point.items() for word in (f"--{k}", str(v))],
        "args_no_hyphens": list(pairs),
        "args_no_boolean_flags": [
            f"--{key if value is True else pair}"
            for pair, (key, value) in pairs.items()
            if value is not False
        ],
        "args_json": [json.dumps(point)],
        "args_json_file": [json_file],
        "args_append_hydra": [f"+{pair}" for pair in pairs],
        "args_override_hydra": [f"++{pair}" for pair in pairs],
    }
    return {f"${{{name}}}": words for name, words in macros.items()}


def shown(argv: Sequence[str]) -> str:
    return shlex.join(argv).replace("\n", "\\n")
