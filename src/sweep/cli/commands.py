"""The commands that build a job: `run`, `plan` and `resume`."""

from sweep.config.compose.growth import resumed
from sweep.config.job import Job
from sweep.errors import UsageError


def run(argv: list[str]) -> int:
    job = _job_or_config(argv)
    return _launch(job) if job else 0


def plan(argv: list[str]) -> int:
    argv, limit = _without_probe(argv)
    if not (job := _job_or_config(argv)):
        return 0
    from sweep.driver.plan import plan_job

    if limit is None:
        return plan_job(job)
    from sweep.driver.probe import probe

    return plan_job(job, lambda found: probe(job, found.concurrency, limit))


def _without_probe(argv: list[str]) -> tuple[list[str], float | None]:
    """Take `--probe[=TIME]` out of our arguments, and give that time in seconds."""
    from sweep.config.compose.shell import split_command
    from sweep.config.settings.values import duration

    ours, command = split_command(argv)
    if not (flags := [word for word in ours if word.partition("=")[0] == "--probe"]):
        return argv, None
    try:
        limit = duration()(flags[-1].partition("=")[2] or "30s")
    except ValueError as error:
        raise UsageError(f"{flags[-1]} must give each point's time limit, as {error}.") from None
    return [word for word in ours if word not in flags] + command, limit


def resume(argv: list[str]) -> int:
    if not argv or argv[0].startswith("-"):
        raise UsageError("Name the sweep's folder: sweep resume DIR [KEY=VALUE ...]")
    from sweep.driver.run import stored_job

    stored = stored_job(argv[0])
    job, ungrown = resumed(stored, argv[1:])
    if job.dir != stored.dir:
        raise UsageError(
            "resume takes no sweep.dir. To move a sweep, move its folder and resume it there."
        )
    return _launch(job, ungrown)


def _launch(job: Job, ungrown: Job | None = None) -> int:
    from sweep.launch.ranks import under_launcher

    return under_launcher(job.settings, lambda: drive(job, ungrown))


def drive(job: Job, ungrown: Job | None = None) -> int:
    from sweep.driver.run import run_job

    status = run_job(job, ungrown=ungrown)
    if not job.native:
        from sweep.cli.sweeper_files import write_results

        write_results(job.dir, job.added)
    return status


def _job_or_config(argv: list[str]) -> Job | None:
    """Build the job, or print its config if --cfg asks for that."""
    from sweep.config.compose.shell import compose_job, parse_arguments
    from sweep.config.show import config_text

    job, arguments = compose_job(argv), parse_arguments(argv)
    if not arguments.cfg:
        return job
    print(config_text(job, arguments.cfg, arguments.package, arguments.resolve), end="")
    return None
