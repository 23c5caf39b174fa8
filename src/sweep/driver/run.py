"""Runs a sweep: checks, lock, cluster, plan, trials, summary."""

import os
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any

from sweep.config.compose.build import with_overrides
from sweep.config.job import Job
from sweep.config.secrets.streams import masked_output
from sweep.driver import connecting, inputs
from sweep.driver.checks import check_task, settled
from sweep.driver.closing import closing_notice, closing_run
from sweep.driver.library_guess import guess_libraries
from sweep.driver.opening import opening_events, opening_notices
from sweep.driver.plan import place, plan_start, show_plan
from sweep.driver.provenance import driver_started, most_points
from sweep.driver.signals import Interrupted, Signals, StopRequested
from sweep.driver.steering import Steering
from sweep.driver.task_host import TaskHost
from sweep.driver.warm_start import read_earlier
from sweep.engine.dispatch import Dispatcher
from sweep.engine.engine import Engine
from sweep.errors import UsageError
from sweep.execute.preloader import Preloader
from sweep.policy.build import async_searcher_factory, make_policy
from sweep.policy.earlier import by_sweep
from sweep.policy.searcher_process import SearcherProcess
from sweep.processes.tree import ProcessTree
from sweep.record import events as ev
from sweep.record import requests
from sweep.record.folder import Folder
from sweep.record.journal import Journal, holds_sweep, load_state, to_stderr
from sweep.record.location import open_folder
from sweep.record.state import SweepState
from sweep.record.task_file import load_task, store_task
from sweep.text import resume_command
from sweep.trial.environment import imported_libraries
from sweep.views.display import Display
from sweep.views.html.live import LiveReport
from sweep.views.trackers import Trackers
from sweep.workdir.scan import freeze
from sweep.workdir.snapshot import Code

_LAST_CHECKPOINTS = 15.0  # seconds; Kubernetes kills after 30


def stored_job(location: str) -> Job:
    """Load the job of a sweep's folder, pointed at where that folder is now."""
    folder = open_folder(location)
    state = load_state(folder, secrets=True)
    job = load_task(Job.from_dict(state.driver.job), folder).with_dir(folder.location)
    if os.path.isdir(job.launch_dir):
        return job
    to_stderr(f"{job.launch_dir} is gone: looking for the task here.")
    return replace(job, launch_dir=os.getcwd())


def run_job(
    job: Job,
    points: Sequence[dict[str, Any]] = (),
    ungrown: Job | None = None,
    code: Code | None = None,
) -> int:
    """Run the sweep, or continue it. A new one starts with `points`, if there are any.

    Where a resume changes the space, `ungrown` is the job without that change. `code`, which has
    run before, takes the place of what the launch folder holds now.
    """
    folder = open_folder(job.settings.sweep.dir)
    with masked_output(job), Signals() as signals:
        try:
            with ExitStack() as stack:
                # A second driver is refused before it spends anything; a new folder is made last.
                journal, stale = None, {}
                if holds_sweep(folder):
                    stale, journal = requests.pending(folder), stack.enter_context(Journal(folder))
                job = settled(job, journal.state if journal else SweepState(), ungrown)
                opening = partial(opening_events, points=points, ungrown=ungrown)
                _run(job, opening, folder, journal, signals, stack, stale, code)
        except Interrupted as interruption:
            if not holds_sweep(folder):
                to_stderr(f"Stopped by {interruption} before the sweep began.")
            elif not signals.deferred:
                to_stderr(
                    f"Stopped by {interruption}. Continue with: {resume_command(folder.location)}"
                )
            return interruption.exit_status
    return 0


def _run(
    job: Job,
    opening_of: Callable[..., list[ev.Event]],
    folder: Folder,
    journal: Journal | None,
    signals: Signals,
    stack: ExitStack,
    stale: Collection[str],
    earlier_code: Code | None,
) -> None:
    state = journal.state if journal else SweepState()
    options, resume = job.settings.sweep, resume_command(folder.location)
    earlier = {} if state.drivers else read_earlier(job)
    own_ray = job.settings.cluster.address is None
    to_stderr(f"Checking the task and {'starting' if own_ray else 'joining'} Ray...")
    guess = guess_libraries(job)
    libraries = guess.libraries
    logs = stack.enter_context(connecting.log_folder(folder))
    with ExitStack() as running:
        preloader = _preloader(libraries + imported_libraries(), logs, running) if own_ray else None
        connected = cache(
            lambda: running.enter_context(connecting.connected(job, logs, stack, signals))
        )
        frozen = cache(lambda: earlier_code or freeze(job))
        planned = cache(lambda: place(job, state, connected(), frozen(), libraries))

        def start_ray() -> None:
            import_module("sweep.execute.tuner")
            # Ray takes its environment from ours, to which the user's code may yet add.
            if preloader and guess.libraries and not (options.check or options.prepare):
                connected()
                if "torch" in libraries:  # all that the nodes' checks need to know of the task
                    planned()
                    frozen.cache_clear()  # the task's import may yet extend sys.path

        with TaskHost(guess.heavy_task, preloader) as host:
            imported = () if earlier_code else check_task(job, state, host, start_ray)
            libraries = tuple(dict.fromkeys(imported + libraries))
            opening = opening_of(job, folder, state, now=time.time())
            if not earlier_code:
                host.run_hook(job, "prepare")
        fingerprints, code = inputs.fingerprints(job, state, folder), frozen()
        start = plan_start(job, earlier, code, fingerprints, not (state.drivers or opening))
        earlier.clear()  # whole sweeps, of which the events hold all that is needed
        prior = by_sweep(state.prior or start.events)

        from sweep.execute.tuner import run_tuner

        searcher = SearcherProcess(
            async_searcher_factory(job, earlier=prior), logs / "searcher.log"
        )
        running.callback(searcher.close)
        cluster, plan = connected(), planned()
        show_plan(job, state, cluster, code, plan, start)
        # Its libraries have not seen what the user's code has set.
        warm = preloader.address if preloader and not host.set_variables else None
        signals.defer()
        if journal is None:
            journal = stack.enter_context(Journal(folder))
            if journal.state.drivers:
                raise UsageError(f"Another driver has just begun a sweep in {folder}.")
        # Retrying is for this run alone.
        started = driver_started(with_overrides(job, ["sweep.retry_failed=false"]))
        job = store_task(job, folder)
        started.job["pickled"] = job.pickled
        started.snapshot, started.code = code.store(folder), code.snapshot.fingerprints
        started.inputs, started.points = fingerprints, most_points(job, journal.state)
        journal.append(started, *start.events, *opening)
        print(
            f"{'Continuing' if len(journal.state.drivers) > 1 else 'Folder:'} {folder}", flush=True
        )
        display = Display(folder)
        trackers = Trackers(folder, job.settings.tracker, display.notice)
        for context in (closing_run(job, journal), LiveReport(folder), display, trackers):
            stack.enter_context(context)  # these end after Ray: the GPUs are given back first
        policy = make_policy(job, searcher, journal.state)
        engine = Engine(job, journal, plan, policy, display, cluster.logical_gpus, libraries)
        stack.callback(engine.close)
        steering = stack.enter_context(Steering(journal, engine.decisions, stale))
        for notice in opening_notices(opening, journal.state, resume, engine.over):
            display.notice(notice)
        if not engine.over:
            dispatcher = Dispatcher(engine, cluster, warm if cluster.own else None)
            run_tuner(dispatcher, partial(_heed, signals, steering, engine))
    if why := closing_notice(engine.end.reason, job, journal.state, resume):
        display.notice(why)
    engine.conclude()


def _heed(signals: Signals, steering: Steering, engine: Engine) -> None:
    """Act on requests, and on a stop once the checkpoints being stored have had their time."""
    steering.heed()
    if signals.interruption or steering.stopping:
        engine.wind_down()
        if engine.is_storing(_LAST_CHECKPOINTS):
            return
    signals.check()
    if steering.stopping:
        raise StopRequested


def _preloader(libraries: tuple[str, ...], logs: Path, stack: ExitStack) -> Preloader | None:
    if not libraries:
        return None
    tree = stack.enter_context(closing(ProcessTree()))
    address = logs / "preloader"
    stack.callback(address.unlink, missing_ok=True)
    return Preloader(str(address), tree.mark, libraries)
