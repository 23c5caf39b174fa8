"""Runs a sweep: checks, lock, cluster, plan, trials, summary."""

import os
import shutil
import tempfile
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sweep.config.changes import check_continuation
from sweep.config.compose.build import with_overrides
from sweep.config.job import Job
from sweep.config.key_checks import check_named_keys
from sweep.config.secrets.mask import hide
from sweep.config.secrets.streams import masked_output
from sweep.config.sizes import Sizes
from sweep.driver import inputs
from sweep.driver.describe_files import describe_files
from sweep.driver.describe_search import describe_search
from sweep.driver.head_watch import exiting_without_head
from sweep.driver.library_guess import guess_libraries
from sweep.driver.neighbours import suggest_warm_start
from sweep.driver.opening import answerable, opening_events, opening_notices
from sweep.driver.provenance import driver_started, most_points
from sweep.driver.signals import Interrupted, Signals, StopRequested
from sweep.driver.steering import Steering
from sweep.driver.task_host import TaskHost
from sweep.driver.warm_start import WarmStart, read_earlier, warm_start
from sweep.engine.cleaner import CheckpointCleaner
from sweep.engine.dispatch import Dispatcher
from sweep.engine.engine import Engine
from sweep.engine.measures import never_given
from sweep.engine.review import review
from sweep.errors import Question, RayDidNotStart, SweepError, UsageError
from sweep.execute.preloader import Preloader
from sweep.placement.describe import describe_plan
from sweep.placement.model import Plan, Refusal
from sweep.placement.planner import check_policy, plan_sizes
from sweep.placement.sharing import is_measured, sharers_now
from sweep.policy.build import async_searcher_factory, make_policy, searcher_factory
from sweep.policy.earlier import by_sweep
from sweep.policy.searcher_process import SearcherProcess
from sweep.processes.tree import ProcessTree
from sweep.record import budget, requests
from sweep.record import events as ev
from sweep.record.folder import DiskFull, Folder
from sweep.record.journal import Journal, holds_sweep, load_state, to_stderr
from sweep.record.location import open_folder
from sweep.record.state import SweepState
from sweep.record.task_file import load_task, store_task
from sweep.record.vault import check_revealed
from sweep.search.registry import resolve_name
from sweep.trial.environment import imported_libraries
from sweep.views.display import Display
from sweep.views.html import write_report
from sweep.views.html.live import LiveReport
from sweep.views.summary import summary
from sweep.views.text import command
from sweep.views.trackers import Trackers, check_tracker
from sweep.workdir.scan import freeze
from sweep.workdir.snapshot import Code

if TYPE_CHECKING:
    from sweep.cluster.connection import Cluster

_LAST_CHECKPOINTS = 15.0  # seconds; Kubernetes kills after 30


def check_resumable(stored: Job, job: Job, state: SweepState) -> None:
    """Refuse a changed config whose scores would not compare with the stored ones.

    A sweep that failed with no score has nothing to compare, so it may be mended freely.
    """
    broken = state.state == "failed" and all(trial.score is None for trial in state.trials)
    if not (broken and stored.spec == job.spec):
        same_first = stored.settings.sweep.metric == job.settings.sweep.metric
        misspelt = same_first and set(never_given(state)) & set(state.objective.metrics)
        free = answerable(state, job) + ["sweep.metric"] * bool(misspelt)
        check_continuation(stored, job, free, state.state == "finished")


def stored_job(location: str) -> Job:
    """Load the job of a sweep's folder, pointed at where that folder is now."""
    folder = open_folder(location)
    state = load_state(folder, secrets=True)
    job = load_task(Job.from_dict(state.driver.job), folder).with_dir(folder.location)
    if os.path.isdir(job.launch_dir):
        return job
    to_stderr(f"{job.launch_dir} is gone: looking for the task here.")
    return replace(job, launch_dir=os.getcwd())


def plan_job(job: Job, then: Callable[[Plan], int] = lambda plan: 0) -> int:
    """Show the plan, and hand it on once the cluster is released."""
    with masked_output(job):
        plan = _shown_plan(job)
    return then(plan)


def _shown_plan(job: Job) -> Plan:
    folder = open_folder(job.settings.sweep.dir)
    state = load_state(folder, secrets=True) if holds_sweep(folder) else SweepState()
    job = _settled(job, state)
    with TaskHost() as host:
        libraries = _check_task(job, state, host)
    fingerprints, code = inputs.fingerprints(job, state, folder), freeze(job)
    earlier = {} if state.drivers else read_earlier(job)
    start = _warm_start(job, earlier, code, fingerprints, not state.drivers)

    with _logs(None) as logs, _connect(job, logs, ExitStack(), Signals()) as cluster:
        plan = _plan(job, state, cluster, code, libraries)
        _show_plan(job, state, cluster, code, plan, start)
    return plan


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
                job = _settled(job, journal.state if journal else SweepState(), ungrown)
                opening = partial(opening_events, points=points, ungrown=ungrown)
                _run(job, opening, folder, journal, signals, stack, stale, code)
        except Interrupted as interruption:
            if not holds_sweep(folder):
                to_stderr(f"Stopped by {interruption} before the sweep began.")
            elif not signals.deferred:
                to_stderr(f"Stopped by {interruption}. Continue with: {_resume(folder)}")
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
    options = job.settings.sweep
    earlier = {} if state.drivers else read_earlier(job)
    own_ray = job.settings.cluster.address is None
    to_stderr(f"Checking the task and {'starting' if own_ray else 'joining'} Ray...")
    guess = guess_libraries(job)
    libraries = guess.libraries
    logs = stack.enter_context(_logs(folder))
    with ExitStack() as running:
        preloader = _preloader(libraries + imported_libraries(), logs, running) if own_ray else None
        connected = cache(lambda: running.enter_context(_connect(job, logs, stack, signals)))
        frozen = cache(lambda: earlier_code or freeze(job))
        planned = cache(lambda: _plan(job, state, connected(), frozen(), libraries))

        def start_ray() -> None:
            import_module("sweep.execute.tuner")
            # Ray takes its environment from ours, to which the user's code may yet add.
            if preloader and guess.libraries and not (options.check or options.prepare):
                connected()
                if "torch" in libraries:  # all that the nodes' checks need to know of the task
                    planned()
                    frozen.cache_clear()  # the task's import may yet extend sys.path

        with TaskHost(guess.heavy_task, preloader) as host:
            imported = () if earlier_code else _check_task(job, state, host, start_ray)
            libraries = tuple(dict.fromkeys(imported + libraries))
            opening = opening_of(job, folder, state, now=time.time())
            if not earlier_code:
                host.run_hook(job, "prepare")
        fingerprints, code = inputs.fingerprints(job, state, folder), frozen()
        start = _warm_start(job, earlier, code, fingerprints, not (state.drivers or opening))
        earlier.clear()  # whole sweeps, of which the events hold all that is needed
        prior = by_sweep(state.prior or start.events)

        from sweep.execute.tuner import run_tuner

        searcher = SearcherProcess(
            async_searcher_factory(job, earlier=prior), logs / "searcher.log"
        )
        running.callback(searcher.close)
        cluster, plan = connected(), planned()
        _show_plan(job, state, cluster, code, plan, start)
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
        for context in (_closing(job, journal), LiveReport(folder), display, trackers):
            stack.enter_context(context)  # these end after Ray: the GPUs are given back first
        policy = make_policy(job, searcher, journal.state)
        engine = Engine(job, journal, plan, policy, display, cluster.logical_gpus, libraries)
        stack.callback(engine.close)
        steering = stack.enter_context(Steering(journal, engine.decisions, stale))
        for notice in opening_notices(opening, journal.state, _resume(folder), engine.over):
            display.notice(notice)
        if not engine.over:
            dispatcher = Dispatcher(engine, cluster, warm if cluster.own else None)
            run_tuner(dispatcher, partial(_heed, signals, steering, engine))
    if (reason := engine.end.reason) == "space":
        display.notice("Every point of the space has been tried.")
    elif reason == "time":
        more = f"sweep.max_time={2 * max(options.max_time or 0, journal.state.time_used):.0f}s"
        display.notice(f"The time is used up. For as much again: {_resume(folder)} {more}")
    elif reason == "target":
        display.notice(f"The target of {options.target:g} is reached (sweep.target).")
    elif reason == "patience":
        more = " ".join(budget.extension(journal.state))
        display.notice(f"sweep.patience is used up. For as much again: {_resume(folder)} {more}")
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


def _settled(job: Job, state: SweepState, ungrown: Job | None = None) -> Job:
    """Check all that needs neither Ray nor the task, and settle the job's searcher."""
    stored = Job.from_dict(state.driver.job) if state.drivers else None
    if job.settings.searcher.name == "auto":
        name = state.driver.searcher if stored else resolve_name("auto")
        job = with_overrides(job, [f"searcher={name}"])
    job = job.with_defaults(
        {"pruner.name": job.settings.pruner.name} | (stored.defaults if stored else {})
    )
    check_revealed(job)
    check_named_keys(job)
    if stored:
        check_resumable(stored, ungrown or job, state)
    if job.settings.searcher.name == "grid" and "sweep.trials" in job.defaulted:
        points = (state.trials[point].params for point in state.study.members)
        if outside := sum(not job.space.offers(params) for params in points):
            job = with_overrides(job, [f"sweep.trials={job.settings.sweep.trials + outside}"])
    check_policy(job.settings)
    check_tracker(job.settings.tracker)
    return job


def _check_task(
    job: Job, state: SweepState, host: TaskHost, meanwhile: Callable[[], None] = lambda: None
) -> tuple[str, ...]:
    """Give the heavy libraries that the task imports."""
    has_run = state.study.scored and Job.from_dict(state.driver.job).spec == job.spec
    found = host.import_task(job, meanwhile, new_space=not has_run)
    searcher_factory(job)()
    host.run_hook(job, "check")
    return found


def _preloader(libraries: tuple[str, ...], logs: Path, stack: ExitStack) -> Preloader | None:
    if not libraries:
        return None
    tree = stack.enter_context(closing(ProcessTree()))
    address = logs / "preloader"
    stack.callback(address.unlink, missing_ok=True)
    return Preloader(str(address), tree.mark, libraries)


@contextmanager
def _connect(job: Job, logs: Path, closers: ExitStack, signals: Signals) -> Iterator["Cluster"]:
    from sweep.cluster.connection import connect, own_lease

    with (
        connect(job.settings, logs, job.environment_names) as cluster,
        exiting_without_head(own_lease(), closers, signals),
    ):
        yield cluster


def _plan(
    job: Job, state: SweepState, cluster: "Cluster", code: Code, libraries: tuple[str, ...]
) -> Plan:
    from sweep.cluster.checks import preflight

    sizes, sharers = Sizes(job), sharers_now(job.settings, state, cluster.logical_gpus)
    plan = plan_sizes(cluster.nodes(), job.settings, sizes.examples if sizes.vary else {}, sharers)
    if cluster.guesses_nodes:
        to_stderr(
            "This cluster's autoscaler does not show its node types. Nodes to come are taken to be "
            "like the running ones, or of a trial's size if resources.gpus is a number."
        )
    if isinstance(plan, Refusal):
        raise UsageError(plan.message)
    preflight(job, cluster, [node for node in plan.nodes if node.live], code, to_stderr, libraries)
    return plan


def _warm_start(
    job: Job, earlier: dict[str, SweepState], code: Code, named: dict[str, str], searches_anew: bool
) -> WarmStart:
    if earlier:
        return warm_start(job, earlier, code.snapshot.fingerprints, named, time.time())
    return WarmStart([], suggest_warm_start(job) if searches_anew else [])


def _show_plan(
    job: Job, state: SweepState, cluster: "Cluster", code: Code, plan: Plan, start: WarmStart
) -> None:
    search = describe_search(job, start.has_leaders)
    measuring = is_measured(job.settings, cluster.logical_gpus) and state.settled.sharers is None
    print(describe_plan(plan, cluster.logical_gpus, measuring), search, *start.lines, sep="\n")
    print(describe_files(job, code.snapshot), flush=True)


@contextmanager
def _closing(job: Job, journal: Journal) -> Iterator[None]:
    """However the sweep ends, record that, tidy up, and say who won."""
    folder, stopped = journal.folder, ev.DriverStopped("finished", time=0)
    hurried = False  # too much so for a report
    try:
        yield
    except Interrupted as interruption:
        stopped = ev.DriverStopped("interrupted", str(interruption), time=0)
        hurried = not isinstance(interruption, StopRequested)
        raise
    except BaseException as error:
        hurried = isinstance(error, DiskFull)
        state = "interrupted" if hurried else "failed"
        stopped = ev.DriverStopped(state, str(error).partition("\n")[0], time=0)  # type: ignore[arg-type]
        if isinstance(error, SweepError) and not (error.way_on or isinstance(error, Question)):
            error.way_on = f"After the fix, continue with: {_resume(folder)}"
        raise
    finally:
        stopped.time = time.time()
        try:
            journal.append(*review(job, journal.state, stopped.time), stopped)
            CheckpointCleaner(folder, to_stderr).tidy_all(journal.state)
            if not hurried:
                write_report(folder, journal.public_state())
        except Exception as error:
            journal.state.interrupt()
            to_stderr(f"While closing the sweep: {error}")
        with suppress(OSError):
            print(summary(folder, journal.state), flush=True)


@contextmanager
def _logs(folder: Folder | None) -> Iterator[Path]:
    """Make a folder for Ray's and the searcher's logs, which join the sweep's if it starts."""
    logs = Path(tempfile.mkdtemp(prefix="sweep-logs-"))
    keep = False
    try:
        yield logs
    except RayDidNotStart:
        keep = True
        raise
    finally:
        with suppress(SweepError):
            if folder and folder.exists("") and holds_sweep(folder):
                for log in logs.glob("*.log"):
                    name = f"logs/{log.name}"
                    earlier = folder.read_bytes(name) if folder.exists(name) else b""
                    if text := log.read_text(errors="replace"):
                        folder.write_bytes(name, earlier + hide(text).encode())
        if not keep:
            shutil.rmtree(logs, ignore_errors=True)


def _resume(folder: Folder) -> str:
    return command("resume", folder.location)
