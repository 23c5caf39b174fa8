"""Calls a trial's command with its point and its environment."""

import json
import os
import pickle
import socket
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from sweep.config import command, paths
from sweep.config.arguments import followed
from sweep.config.job import Job
from sweep.config.launchers import with_port
from sweep.integrations import wandb
from sweep.integrations.command import groups, parsers, program, relay, standalone
from sweep.integrations.command.guest import INVITATION, Invitation
from sweep.processes.cuda import CUDA_DEVICES
from sweep.trial import environment
from sweep.trial.going_on import resume_arguments
from sweep.trial.link import LinkAddress
from sweep.trial.messages import Assignment
from sweep.trial.session import CurrentTrial, Session


def command_task(
    job: Job,
    params: Mapping[str, Any],
    session: Session,
    invite: tuple[Assignment, LinkAddress] | None = None,
) -> Callable[[Any], int]:
    """Build a task that runs the command, and returns its exit status.

    The Python processes that it starts report to the supervisor in `invite`, or else to `session`.
    """

    def task(cfg: Any) -> int:
        options, trial = job.settings.sweep, CurrentTrial(**_fields(session.trial))
        point, scratch = command.point_of(job, params, cfg), session.scratch or trial.dir
        own = Path(mkdtemp(prefix=f"command-{trial.rank}-", dir=scratch))
        (own / "point.json").write_text(json.dumps(point))
        line = command.trial_line(job, params, cfg, str(own / "point.json"))
        argv = paths.with_paths(line.argv, session.own_path)
        arguments = [followed(each, line.argv, argv) for each in line.arguments]
        argv += resume_arguments(options.resume_args) if session.goes_on else []
        _export(trial)
        argv = with_port(argv, os.environ["MASTER_PORT"])
        wandb.prepare(own, point if options.args == "wandb" else None)
        _invite(own, Invitation(invite or relay.serve(session), trial, arguments))
        if invite:
            os.environ[standalone.OWN_GPUS] = os.environ.get(CUDA_DEVICES, "")
        print(f"$ {command.shown(argv)}", file=sys.stderr)
        if options.pattern or not program.can_run_here(argv):
            status = program.run_child(argv, session, options.pattern, own)
        else:
            standalone.keep_gpus()
            if invite and trial.device != "cpu":
                environment.use_gpu(invite[0], int(trial.device.partition(":")[2]), session.warn)
            parsers.install(arguments, None if trial.rank else trial.dir)
            groups.install(os.environ[INVITATION])
            status = program.run_here(argv)
        if not status:
            wandb.finish_runs(session)
            wandb.report_folds(session)
        return status

    return task


def _invite(folder: Path, invitation: Invitation) -> None:
    (folder / "invitation").write_bytes(pickle.dumps(invitation))
    os.environ[INVITATION] = str(folder / "invitation")
    folders = [str(Path(__file__).with_name("site")), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, folders))


def _fields(trial: CurrentTrial) -> dict[str, Any]:
    """Read a trial without passing for a task that has asked for its checkpoint."""
    return {name: value for name, value in vars(trial).items() if name != "asked"}


def _export(trial: CurrentTrial) -> None:
    own = {"TRIAL": trial.number, "TRIAL_DIR": trial.dir, "SEED": trial.seed, "STEP": trial.step}
    os.environ.pop("SWEEP_CHECKPOINT", None)
    own |= {"CHECKPOINT": trial.checkpoint} if trial.checkpoint else {}
    os.environ.update({f"SWEEP_{name}": str(value) for name, value in own.items()})
    os.environ.update(PYTHONUNBUFFERED="1", PATH=command.search_path())
    if "MASTER_PORT" not in os.environ:  # or all trials of a node would meet on port 29500
        with socket.create_server(("", 0)) as free:
            port = str(free.getsockname()[1])
        os.environ.update(MASTER_PORT=port, PET_MASTER_PORT=port)
