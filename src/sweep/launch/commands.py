"""The `doctor` and `launch` commands."""

import argparse
import shlex
import sys
from itertools import count
from pathlib import Path

from sweep.config.secrets.mask import mask_of
from sweep.errors import UsageError, did_you_mean

_SUFFIXES = {"slurm": ".sbatch", "aws": "-aws.yaml", "kuberay": "-rayjob.yaml"}


def doctor(argv: list[str]) -> int:
    parser = _parser(
        "doctor [FILE | --all-reduce | --gpus] [the sweep's arguments]",
        "Check each node of the cluster that the sweep would run on. With FILE, check a Ray "
        "cluster file, RayCluster or RayJob instead, without contacting a cloud.",
    )
    parser.add_argument(
        "--all-reduce", action="store_true", help="time an all-reduce in the planned layout"
    )
    parser.add_argument(
        "--gpus", action="store_true", help="try this machine's GPUs with tiny real trials instead"
    )
    flags, rest = parser.parse_known_args(argv)

    from sweep.config.compose.shell import compose_job, parse_arguments

    words = parse_arguments(rest).overrides
    files = [w for w in words if Path(w).is_file() or not ("=" in w or w.startswith("~"))]
    if len(files) + flags.all_reduce + flags.gpus > 1:
        raise UsageError(f"Give only one of a file, --all-reduce and --gpus. Usage: {parser.usage}")
    job = compose_job([word for word in rest if word not in files])
    if flags.gpus and job.settings.cluster.address:
        raise UsageError(
            f"--gpus tries this machine, but cluster.address={job.settings.cluster.address} names "
            "a cluster.\nRun it on one of the nodes, with:  cluster.address=null"
        )
    if flags.gpus:
        from sweep.launch.gpu_doctor.report import try_gpus

        return try_gpus(job.settings.cluster)
    if not files:
        from sweep.launch.doctor import examine_cluster

        return examine_cluster(job, flags.all_reduce)

    from sweep.launch.cluster_file import review

    found = review(Path(files[0]), job.settings)
    for note in found.notes:
        print(note)
    if found.faults:
        raise UsageError("\n".join(found.faults))
    print("None of the known traps is in this file.")
    return 0


def launch(argv: list[str]) -> int:
    parser = _parser(
        "launch slurm|aws|kuberay [--output FILE] [--submit] [the sweep's arguments]",
        "Write a Slurm job script, a Ray cluster file for AWS, or a RayJob that runs the sweep. "
        "`sweep --cfg job --package launch` shows the settings.",
    )
    parser.add_argument("--output", "-o", metavar="FILE", help="where to write; - for stdout")
    parser.add_argument("--submit", action="store_true", help="hand the script to sbatch (slurm)")
    flags, rest = parser.parse_known_args(argv)
    target = rest.pop(0) if rest else ""
    if target not in _SUFFIXES:
        raise UsageError(
            f"Say where to launch: slurm, aws or kuberay.{did_you_mean(target, _SUFFIXES)}"
        )
    to_stdout = flags.output == "-"
    if flags.submit and (target != "slurm" or to_stdout):
        raise UsageError("--submit hands a Slurm script's file to sbatch. Leave it out here.")
    if to_stdout and target == "aws":
        raise UsageError("launch aws writes two files. Give --output a file name.")

    from sweep.config.compose.shell import compose_job
    from sweep.config.task import import_task
    from sweep.launch import aws, kuberay, slurm
    from sweep.launch.request import Launch

    job = compose_job(rest)
    request = Launch(job.settings, job.launch_dir, rest)
    if job.settings.cluster.address:
        raise UsageError(
            f"launch {target} starts a cluster, but cluster.address={job.settings.cluster.address} "
            "names a running one.\nStart a new one:  cluster.address=null"
        )
    import_task(job)
    path = Path(flags.output or _unused_name(job.settings.launch.name, _SUFFIXES[target]))
    name = shlex.quote(str(path))
    if target == "slurm":
        written, steps = slurm.write(request), [f"sbatch {name}"]
    elif target == "kuberay":
        written, steps = kuberay.write(request), kuberay.steps(job.settings, name)
    else:
        written, steps = aws.write(request, _script_beside(path)), aws.steps(job.settings, name)
    if to_stdout:
        print(written.text, end="")
    else:
        _save(path, written.text)
        if written.script:
            _save(_script_beside(path), written.script)
        print(f"{written.summary}\nThe sweep's folder is {job.settings.sweep.dir}")
    for warning in written.warnings:
        print(warning, file=sys.stderr)
    if flags.submit:
        print(slurm.submit(path))
    elif not to_stdout:
        print("Next:", *(f"  {step}" for step in steps), sep="\n")
    return 0


def _parser(usage: str, description: str) -> argparse.ArgumentParser:
    return argparse.ArgumentParser("sweep", f"sweep {usage}", description, allow_abbrev=False)


def _unused_name(name: str, suffix: str) -> str:
    """Choose a file name that is not taken.

    An earlier file may have been edited, or belong to a sweep that is still running.
    """
    names = (f"{name}{'' if number == 1 else f'-{number}'}{suffix}" for number in count(1))
    return next(n for n in names if not Path(n).exists() and not _script_beside(Path(n)).exists())


def _script_beside(path: Path) -> Path:
    return path.with_name(f"{path.stem}.run.sh")


def _save(path: Path, text: str) -> None:
    try:
        if mask_of(None).text(text) != text:  # the job needs the secrets that were typed
            path.touch(0o600)
            path.chmod(0o600)
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Choose --output FILE.") from None
    print(f"Wrote {path}")
