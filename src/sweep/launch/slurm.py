"""Writes a Slurm job script, in which `srun` starts the program once a node."""

import math
import re
import shlex
import subprocess
import sys
from bisect import bisect_left
from pathlib import Path

from sweep.config.settings import SlurmSettings
from sweep.errors import SweepError, UsageError
from sweep.launch import partition
from sweep.launch.request import Launch, LaunchFile, Need, need, shell_lines
from sweep.placement.model import Shape
from sweep.text import count

_RAY_MEGABYTES = 4096  # for Ray's own processes and the driver
_MEGABYTES_FOR_A_CPU = 4096
_USABLE_MEMORY = 0.9  # a site may keep some for the system
_LONGEST_WARNING = 65535

_SCRIPT = """\
#!/bin/bash
{directives}

cd {folder} || exit 2
{setup}
# Slurm sends USR1 shortly before the time limit. Pass it on: the sweep stops with status 75.
warned=false
trap 'trap "" USR1; warned=true; kill -USR1 "$step"' USR1

# One rank a node. The first starts Ray's head and drives the sweep, the others join it.
{command} &
step=$!
wait "$step"
status=$?
if $warned; then
    wait "$step"
    status=$?
fi

# The same command continues the sweep. (138: the warning came before Python was up.)
if [[ $status =~ ^(75|138)$ && $(squeue -h -j "$SLURM_JOB_ID" -o %T) == RUNNING ]]; then
    if (( ${{SLURM_RESTART_COUNT:-0}} < {max_requeues} )); then
        scontrol requeue "$SLURM_JOB_ID"
    else
        echo "Not requeued: launch.slurm.max_requeues={max_requeues}. Submit again to continue."
    fi
fi
exit "$status"
"""


def write(launch: Launch) -> LaunchFile:
    settings = launch.settings
    options = settings.launch.slurm
    _check(options)
    machines = partition.machines(options.partition)
    has_gpus = any(machine.gpus for machine in machines)
    wanted, warnings = need(settings, has_gpus), []
    if options.nodes != "auto":
        trials = max(options.nodes // wanted.span, 1) * wanted.least_trials_on_a_node
        wanted = need(settings, has_gpus, trials)
    accelerator = settings.resources.accelerator if wanted.shape.gpus else None
    kind = accelerator and partition.gpu_type(machines, accelerator)
    if accelerator and not kind:
        warnings.append(
            f"sinfo names no GPU type like resources.accelerator={accelerator}, so the job asks "
            "for any GPU, and the sweep stops if it gets another kind.\nName your site's "
            """feature for it:  'launch.slurm.options=["--constraint=NAME"]'"""
        )
    usable = [machine for machine in machines if _room(wanted, machine, kind)]
    if options.nodes == "auto":
        nodes = _nodes(wanted, usable, kind)
        if usable and nodes > (have := sum(machine.count for machine in usable)):
            warnings.append(
                f"The job needs {count(nodes, 'node')}, but sinfo shows {have} that suit it.\n"
                "Run fewer trials at once:  sweep.concurrency=N"
            )
    else:
        nodes = options.nodes
    node = wanted.on_a_node(_trials_on_a_node(wanted, nodes, settings.isolation))
    memory = _memory(node, wanted.exclusive, options, [m.megabytes for m in usable or machines])
    directives = {
        "job-name": settings.launch.name,
        "partition": options.partition,
        "account": options.account,
        "nodes": nodes,
        "ntasks-per-node": 1,
        "cpus-per-task": node.cpus,
        "gres": f"gpu:{f'{kind}:' if kind else ''}{node.gpus}" if node.gpus else None,
        "mem": memory,
        "time": _clock(options.time),
        "signal": f"B:USR1@{math.ceil(options.warning)}",
        "output": f"{settings.launch.name}-%j.out",
        "open-mode": "append",
    }
    lines = [f"--{key}={shlex.quote(str(value))}" for key, value in directives.items() if value]
    lines += ["--requeue", *(["--exclusive"] if wanted.exclusive else []), *options.options]
    srun = 'srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit=0 --wait=0'
    text = _SCRIPT.format(
        directives="\n".join(f"#SBATCH {line}" for line in lines),
        folder=shlex.quote(launch.launch_dir),
        setup="".join(f"{line}\n" for line in settings.launch.setup),
        command=shell_lines(
            f"{srun} \\\n    {shlex.quote(sys.executable)} -u -m sweep", launch.pinned_arguments()
        ),
        max_requeues=options.max_requeues,
    )
    if settings.resources.gpus == "auto" and not node.gpus:
        warnings.append("sinfo shows no GPUs, so none are asked for. To ask:  resources.gpus=1")
    summary = f"{count(nodes, 'node')} for {wanted.describe()}."
    if memory not in (None, "0") and not node.memory:
        summary += f"\nEach node asks for --mem={memory}. To size it:  resources.memory=SIZE"
    return LaunchFile(text, summary, warnings)


def submit(script: Path) -> str:
    try:
        done = subprocess.run(["sbatch", str(script.absolute())], capture_output=True, text=True)
    except FileNotFoundError:
        raise UsageError(f"There is no sbatch here. On a login node:  sbatch {script}") from None
    if done.returncode:
        raise SweepError(f"Slurm refused {script}:\n{done.stderr.strip()}")
    return done.stdout.strip()


def _check(options: SlurmSettings) -> None:
    if options.time <= options.warning or options.warning > _LONGEST_WARNING:
        raise UsageError(
            f"The job would stop {options.warning:g} s before a time limit of {options.time:g} s. "
            "launch.slurm.warning must be shorter than launch.slurm.time, and under 18h.\n"
            "A bare number is seconds. Give the unit:  launch.slurm.time=4h"
        )
    for option in options.options:
        if not option.startswith("-"):
            raise UsageError(
                f"launch.slurm.options holds {option!r}, which is no sbatch option.\n"
                """Write each with its dashes:  'launch.slurm.options=["--qos=long"]'"""
            )


def _room(wanted: Need, machine: partition.Machine, kind: str | None) -> int:
    """Count the trials that such a machine holds, up to all that run at once."""

    def is_too_many(trials: int) -> bool:
        node = wanted.on_a_node(trials)
        megabytes = node.memory and node.memory / 2**20 + _RAY_MEGABYTES
        gpus = machine.gpus.get(kind, 0) if kind else sum(machine.gpus.values())
        return node.cpus > machine.cpus or node.gpus > gpus or 1 < machine.megabytes < megabytes

    most = 1 if wanted.exclusive else wanted.concurrency
    return bisect_left(range(1, most + 1), True, key=is_too_many)


def _nodes(wanted: Need, machines: list[partition.Machine], kind: str | None) -> int:
    """Count the nodes to ask for: full ones, of the smallest size of which there are enough."""
    rooms = [(_room(wanted, machine, kind), machine.count) for machine in machines]
    nodes = wanted.nodes(wanted.least_trials_on_a_node)
    for trials, _ in sorted(rooms):
        if (nodes := wanted.nodes(trials)) <= sum(n for room, n in rooms if room >= trials):
            break
    return nodes


def _trials_on_a_node(wanted: Need, nodes: int, isolation: str) -> int:
    if nodes < wanted.span:
        raise UsageError(
            f"With isolation={isolation} a trial takes {wanted.span} nodes, but "
            f"launch.slurm.nodes={nodes}.\nAsk for enough:  launch.slurm.nodes=auto"
        )
    if wanted.exclusive and wanted.nodes(1) > nodes:
        raise UsageError(
            f"With isolation={isolation}, {wanted.concurrency} trials at once take "
            f"{wanted.nodes(1)} nodes, but launch.slurm.nodes={nodes}.\n"
            f"Ask for enough:  launch.slurm.nodes=auto\n"
            f"Run fewer:       sweep.concurrency={nodes // wanted.span}"
        )
    return 1 if wanted.exclusive else math.ceil(wanted.concurrency / nodes)


def _memory(node: Shape, exclusive: bool, options: SlurmSettings, sizes: list[int]) -> str | None:
    """Choose `--mem`, since a site's default may be too little even for Ray."""
    if any(re.match(r"--mem(-per-[cg]pu)?[= ]", option) for option in options.options):
        return None  # these exclude each other
    if node.memory:
        return f"{math.ceil(node.memory / 2**20) + _RAY_MEGABYTES}M"
    if exclusive:
        return "0"  # all that the node has
    if 1 in sizes:  # a Slurm that was told no sizes counts 1 MB a node, and refuses more
        return None
    wanted = int(node.cpus * _MEGABYTES_FOR_A_CPU + _RAY_MEGABYTES)
    return f"{min([wanted, *(int(size * _USABLE_MEMORY) for size in sizes)])}M"


def _clock(seconds: float) -> str:
    hours, minutes = divmod(math.ceil(seconds / 60), 60)
    return f"{hours}:{minutes:02}:00"
