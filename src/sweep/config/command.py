"""Checks `sweep.command`, and writes a point as its arguments."""

import json
import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Any

from sweep.config import tree
from sweep.config.job import Job
from sweep.config.overrides import read_line, spell
from sweep.config.settings.keys import ROOTS
from sweep.config.settings.schema import SweepSettings

# A command's own key of such a name is written with a final `_`.
OURS = (*ROOTS, "space", "hydra", "defaults", "experiment")
Point = Mapping[str, Any]


def faults(job: Job) -> Iterator[str]:
    """Say why the command cannot run here."""
    argv, settings = job.settings.sweep.command or [], job.settings
    if settings.task and job.native:
        yield f"Both task={settings.task} and a command are set. Drop one, as with task=null."
    program = sys.executable if argv[0] == "${interpreter}" else argv[0]
    if not shutil.which(program, path=search_path()):
        there = os.path.isfile(program)
        fix = f"Run it as `python {program}`, or as ./{program} after chmod +x." if there else ""
        yield f"The command starts with {program}, which is no program on PATH. {fix}".strip()
    target = python_target([program, *argv[1:]])
    if target and not target[1] and not os.path.exists(target[0]):
        yield f"The command runs {target[0]}, which is not in {os.getcwd()}."
    if launcher(argv) and settings.mode != "single":
        yield (
            f"{launcher(argv)} starts the ranks itself, and so does mode=torch_trainer.\n"
            "Give the launcher a trial's GPUs:  mode=single resources.workers=1 resources.gpus=2"
        )


def doubts(job: Job) -> list[str]:
    """Name the user's keys that the command never sees."""
    used = str([job.raw_settings["sweep"]["command"], job.spec, job.config])
    passed = _passed(job, job.spec)
    unseen = [
        key
        for key, value in tree.leaves(job.config)
        if not any(tree.is_under(key, k) or tree.is_under(k, key) for k in passed)
        and f"${{{key}}}" not in used
    ]
    text = (
        f"Not passed to the command, since only swept keys and overrides are: {', '.join(unseen)}."
    )
    return [text] if unseen else []


def search_path() -> str:
    """Give PATH, and after it this Python's folder, for an environment that was not activated."""
    return os.pathsep.join([*os.get_exec_path(), os.path.dirname(sys.executable)])


def python_target(argv: Sequence[str]) -> tuple[str, bool, list[str]] | None:
    """For `python SCRIPT` or `python -m MODULE`: that, whether it is a module, and the rest."""
    if not re.fullmatch(r"python[\d.]*|\$\{interpreter\}", os.path.basename(argv[0])):
        return None
    match [*argv[2:]] if argv[1:2] == ["-u"] else [*argv[1:]]:
        case ["-m", module, *rest]:
            return module, True, rest
        case [script, *rest] if not script.startswith("-"):
            return script, False, rest
    return None


def launcher(argv: Sequence[str]) -> str | None:
    """Name the program, if it starts a script's ranks."""
    name = target[0] if (target := python_target(argv)) else os.path.basename(argv[0])
    if name == "accelerate":
        return name if "launch" in argv else None
    return name if name.startswith(("torchrun", "torch.distributed.", "deepspeed")) else None


def point_of(job: Job, params: Point, cfg: Any) -> dict[str, Any]:
    """Give what a trial's command gets, by the names that it knows: the point, then overrides."""
    from omegaconf import OmegaConf

    point: dict[str, Any] = {}
    for key in _passed(job, params):
        plain = key in params and key not in job.pinned and "${" not in str(params[key])
        value = params[key] if plain else OmegaConf.select(cfg, key)
        if OmegaConf.is_config(value):
            value = OmegaConf.to_container(value, resolve=True)
        holder, (root, *parts) = point, key.split(".")
        node, name = (
            job.config.get(root),
            root[:-1] if root[:-1] in OURS and root[-1] == "_" else root,
        )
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


def command_line(options: SweepSettings, point: Point, json_file: str) -> list[str]:
    argv = list(options.command or ())
    if options.args == "wandb":
        macros = wandb_macros(point, json_file)
        return [word for each in argv for word in macros.get(each, [each])]
    for key, value in point.items():
        if options.args == "hydra":
            argv.append(f"{key}={tree.literal(spell(value))}")
        elif options.args != "none":
            argv += _flag(f"--{key}", value, options.args == "spaced")
    return argv


def booleans(options: SweepSettings, point: Point) -> dict[str, bool]:
    flags = options.args in ("flags", "spaced")
    return {f"--{key}": value for key, value in point.items() if flags and type(value) is bool}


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


def _flag(option: str, value: Any, spaced: bool) -> list[str]:
    if value is None or isinstance(value, bool):
        return [option] if value else []
    if isinstance(value, list):
        return [option, *map(_word, value)]
    # argparse takes a word that starts with a hyphen for an option, unless it is a plain number.
    hyphened = isinstance(value, str) and value.startswith("-")
    return [option, _word(value)] if spaced and not hyphened else [f"{option}={_word(value)}"]


def _word(value: Any) -> str:
    if isinstance(value, float) and value < 0:
        return format(Decimal(repr(value)), "f")
    return json.dumps(value) if isinstance(value, dict | list) else str(value)
