"""Calls a trial's command with its point and its environment, and says how that ended."""

import json
import os
import pickle
import socket
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from sweep.config import command, paths
from sweep.config.job import Job
from sweep.integrations import wandb
from sweep.integrations.command import flags, program
from sweep.integrations.command.guest import INVITATION
from sweep.trial import failure
from sweep.trial.going_on import resume_arguments
from sweep.trial.link import LinkAddress
from sweep.trial.messages import Assignment, Outcome
from sweep.trial.session import CurrentTrial, Session

_LAST_LINES = 12
_WAYS = """A command can report in any of these ways:
  Print its score, and name a pattern for those lines:  "sweep.pattern='loss: (\\S+)'"
  Call sweep.report({{"{0}": value}}), in a Python that has sweep installed.
  Log {0} there by Lightning, transformers, Accelerate, Fabric, W&B, MLflow or TensorBoard."""


def command_task(
    job: Job,
    params: Mapping[str, Any],
    session: Session,
    invite: tuple[Assignment, LinkAddress] | None = None,
) -> Callable[[Any], int]:
    """Build a task that runs the command, and returns its exit status.

    With `invite`, the Python processes that it starts can report.
    """

    def task(cfg: Any) -> int:
        options, trial = job.settings.sweep, CurrentTrial(**_fields(session.trial))
        point, scratch = command.point_of(job, params, cfg), session.scratch or trial.dir
        own = scratch / f"command-{trial.rank}"
        own.mkdir(exist_ok=True)
        (own / "point.json").write_text(json.dumps(point))
        argv = command.command_line(options, point, str(own / "point.json"))
        argv = paths.with_paths(argv, session.own_path)
        argv += resume_arguments(options.resume_args) if session.goes_on else []
        booleans = command.booleans(options, point)
        _export(trial, argv)
        wandb.prepare(own, point if options.args == "wandb" else None)
        if invite:
            (own / "invitation").write_bytes(pickle.dumps((*invite, trial, booleans)))
            os.environ[INVITATION] = str(own / "invitation")
            folders = [str(Path(__file__).with_name("site")), os.environ.get("PYTHONPATH")]
            os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
        flags.install(booleans)
        print(f"$ {command.shown(argv)}", file=sys.stderr)
        if not (status := program.run(argv, session, options.pattern)):
            wandb.finish_runs(session)
            wandb.report_folds(session)
        return status

    return task


def ending(status: int, metric: str | None, log: Path) -> Outcome:
    """Explain a command's exit status, with the end of its log."""
    sys.stdout.flush()
    lines = failure.last_attempt(log).splitlines()[2:]  # after our two
    last = [line[:300] for line in lines if line.strip()][-_LAST_LINES:]
    shown = "\n  ".join(["Its last lines:", *last]) if last else "It printed nothing."
    if status == 0:
        return Outcome("returned", advice=f"{shown}\n{_WAYS.format(metric)}")
    if status < 0:
        return failure.from_status(status)
    cause = f"The command exited with status {status}{''.join(f': {x}' for x in last[-1:])}"
    return Outcome("failed", cause, shown)


def _fields(trial: CurrentTrial) -> dict[str, Any]:
    """Read a trial without passing for a task that has asked for its checkpoint."""
    return {name: value for name, value in vars(trial).items() if name != "asked"}


def _export(trial: CurrentTrial, argv: list[str]) -> None:
    own = {"TRIAL": trial.number, "TRIAL_DIR": trial.dir, "SEED": trial.seed, "STEP": trial.step}
    os.environ.pop("SWEEP_CHECKPOINT", None)
    own |= {"CHECKPOINT": trial.checkpoint} if trial.checkpoint else {}
    os.environ.update({f"SWEEP_{name}": str(value) for name, value in own.items()})
    os.environ.update(PYTHONUNBUFFERED="1", PATH=command.search_path())
    if "MASTER_PORT" not in os.environ:  # or all trials of a node would meet on port 29500
        with socket.create_server(("", 0)) as free:
            port = str(free.getsockname()[1])
        os.environ.update(MASTER_PORT=port, PET_MASTER_PORT=port)
        if command.launcher(argv) == "accelerate" and "main_process_port" not in str(argv):
            argv.insert(argv.index("launch") + 1, f"--main_process_port={port}")
