"""Recognises the program that a command starts: a Python script, or a launcher of ranks."""

import os
import re
from collections.abc import Sequence
from itertools import takewhile

# The launchers that do not read MASTER_PORT, and the option that each has instead.
_PORT_OPTIONS = {"accelerate": "--main_process_port", "deepspeed": "--master_port"}
_GPU_OPTIONS = {
    "accelerate": r"--gpu[_-]ids",
    "deepspeed": r"--num_gpus|--num_accelerators|--include|--exclude|-i|-e",
}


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
    name = os.path.basename(target[0] if (target := python_target(argv)) else argv[0])
    if name == "accelerate":
        return name if "launch" in argv else None
    known = r"torchrun|torch\.distributed\.\w+|deepspeed(\.launcher\.\w+)?"
    return name if re.fullmatch(known, name) else None


def with_port(argv: Sequence[str], port: str) -> list[str]:
    """Give a launcher that needs to be told this port, unless the command names one."""
    option, start = _PORT_OPTIONS.get(launcher(argv) or ""), _start(argv)
    if not option or any(word.replace("-", "_")[2:].startswith(option[2:]) for word in _own(argv)):
        return list(argv)
    return [*argv[:start], f"{option}={port}", *argv[start:]]


def gpu_option(argv: Sequence[str]) -> str | None:
    """Name an option by which the launcher would pick GPUs of the whole machine."""
    if not (pattern := _GPU_OPTIONS.get(launcher(argv) or "")):
        return None
    found = re.search(rf"(?<!\S)({pattern})[= ](?!all\b)", " ".join(_own(argv)))
    return found and found[1]


def _start(argv: Sequence[str]) -> int:
    """Find where the launcher's options begin."""
    if launcher(argv) == "accelerate":
        return argv.index("launch") + 1
    return len(argv) - len(target[2]) if (target := python_target(argv)) else 1


def _own(argv: Sequence[str]) -> list[str]:
    """List the launcher's words, which end at the script."""
    rest = argv[_start(argv) :]
    return list(takewhile(lambda w: not w.endswith(".py") and w not in ("-m", "--module"), rest))
