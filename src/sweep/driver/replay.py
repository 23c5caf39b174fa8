"""Runs one trial again in this process, or the leaders with fresh seeds on the cluster."""

import os
import statistics
from argparse import ArgumentParser
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from sweep.config.compose.build import with_overrides
from sweep.config.job import Job
from sweep.config.secrets.mask import hide
from sweep.config.secrets.streams import masked_output
from sweep.config.task import call_task, import_task
from sweep.driver.own_copy import in_own_copy
from sweep.driver.provenance import driver_started
from sweep.driver.run import run_job, stored_job
from sweep.errors import SweepError, UsageError
from sweep.execute.private_train import answer_train_calls
from sweep.execute.rank import enter_trial
from sweep.integrations.command.call import command_task
from sweep.policy.keeping import in_use
from sweep.record import events as ev
from sweep.record.folder import Folder, trial_path
from sweep.record.journal import load_state
from sweep.record.location import open_folder
from sweep.record.objective import objective_of
from sweep.record.state import SweepState, Trial
from sweep.record.vault import check_revealed
from sweep.study.completion import completion
from sweep.text import params_text, printable
from sweep.trial import environment
from sweep.trial.messages import OWN, Outcome
from sweep.trial.metrics import plain_result
from sweep.trial.reporting import step_of, with_findings
from sweep.trial.session import CurrentTrial, Session, TrialStopped, set_session
from sweep.workdir.guard import Guard
from sweep.workdir.scan import freeze
from sweep.workdir.snapshot import Code

_KEPT = ".steps"  # checkpoints that may yet go with the score


def replay(argv: Sequence[str]) -> int:
    parser = ArgumentParser(prog="sweep replay", description="Run a trial again, without Ray.")
    parser.add_argument("dir", metavar="DIR", help="the sweep's folder")
    parser.add_argument(
        "rest", metavar="[TRIAL] KEY=VALUE", nargs="*", help="the winner, unless one is named"
    )
    parser.add_argument("--seeds", type=int, metavar="N", help="N new seeds each, on the cluster")
    parser.add_argument("--top", type=int, metavar="K", help="with --seeds: the K best trials")
    parser.add_argument("--current-code", action="store_true", help="not the code that it ran")
    args = parser.parse_intermixed_args(argv)
    folder = open_folder(args.dir)
    state, overrides = load_state(folder, secrets=True), list(args.rest)
    named = overrides.pop(0) if overrides and overrides[0].lstrip("-").isdigit() else None
    if args.top is not None and (args.seeds is None or named):
        raise UsageError("--top goes with --seeds, and with no TRIAL: replay DIR --seeds 5 --top 3")
    if min(n for n in (args.seeds, args.top, 1) if n is not None) < 1:
        raise UsageError("--seeds and --top take a whole number of at least 1.")
    trials = [state.named_trial(int(named))] if named else state.study.ranking()[: args.top or 1]
    if not trials:
        raise UsageError("No trial has a score, so name the one to run: replay DIR 0")
    job = stored_job(args.dir)
    ran = state.drivers[trials[0].attempts[-1].run if trials[0].attempts else -1].snapshot
    code = Code.load(folder, ran) if ran and not args.current_code else None
    if args.seeds:
        return _with_seeds(job, overrides, folder, state, trials, args.seeds, code)
    job, trial = with_overrides(job, overrides), trials[0]
    check_revealed(job)
    place = _new_place(folder, os.path.basename(trial_path(trial.number)))
    home = Path(place if folder.is_local else mkdtemp(prefix="sweep-replay-"))
    home.mkdir(parents=True, exist_ok=True)
    train = partial(masked_output(job)(_here), job, home, state, trial, not overrides)
    if job.settings.sweep.workdir == "launch":
        import_task(job, new_space=False)
        return train(None)
    return in_own_copy(home, code or freeze(job), job.launch_dir, state, train)


def _new_place(folder: Folder, name: str) -> str:
    """Below the sweep's folder, and no earlier replay's."""
    paths = (f"replays/{name}-{n}" for n in count(1))
    return folder.uri(next(path for path in paths if not folder.exists(path)))


def _here(
    job: Job, home: Path, state: SweepState, trial: Trial, as_it_was: bool, guard: Guard | None
) -> int:
    """Errors pass through with their traceback, as this is how a trial is debugged."""
    # The sweep's own rule, as it was settled, unless an override has changed it.
    objective = objective_of(driver_started(job), state.settled)
    again = Trial(trial.number, trial.params, trial.seed, objective=objective)
    metric, end = objective.metric, job.settings.pruner.max_steps
    if as_it_was and trial.status == "pruned" and trial.reports:
        end = trial.reports[-1].step
    files = Folder(home)

    def note(report: ev.Reported) -> None:
        again.add_report(report)
        if metric in report.metrics:
            shown = "NaN" if (value := objective.value(report)) is None else value
            print(f"step {report.step}: {printable(metric)} = {shown}", flush=True)

    def submit(step: int, metrics: Mapping[str, Any], checkpoint: Path | None, last: bool) -> bool:
        path = f"{_KEPT}/{step}" if checkpoint else None
        note(replace(step_of(session, step, metrics, last), checkpoint=path).as_report(again, 0))
        if checkpoint and path:
            files.put(checkpoint, path)
            needed = in_use(again)
            for surplus in {f"{_KEPT}/{name}" for name in files.list(_KEPT)} - needed:
                files.remove(surplus)
        return last or end is None or step < end

    print(f"Trial {trial.number}, seed {trial.seed}, in {printable(str(home))}")
    environment.clean_variables(_cpus(job, state, trial))
    code_dir = guard.copy.enter() if guard else None
    current = CurrentTrial(trial.number, home, trial.seed, device=_device(trial))
    session = Session(
        current, submit, job.settings.sweep.metric, other_metrics=objective.measured[1:]
    )
    session.smooths = objective.smooth == "auto"
    session.guard = guard
    command = bool(job.settings.sweep.command)
    session.source = "pattern" if job.settings.sweep.pattern else None
    if state.own_reports:
        session.source = OWN
    enter_trial(session, command)
    answer_train_calls(session)
    try:
        with suppress(TrialStopped):
            params = trial.params | trial.extra
            task = command_task(job, params, session) if command else None
            value = call_task(
                job,
                params,
                number=trial.number,
                output_dir=home,
                code_dir=code_dir,
                instead=task,
                own_path=session.own_path,
            )
            if command and value:
                raise SweepError(f"The command exited with status {value}.")
            returned = None if command else plain_result(value, metric, objective.metrics)
            outcome = with_findings(Outcome("returned", returned=returned), session)
            done = completion(again, returned, outcome.final, 0, files.exists)
            again.returned, again.status = done.returned, "completed"
            if done.report:
                note(done.report)
    finally:
        set_session(None)
    # A trial that was pruned before it returned has only its reports to show.
    if again.score is None:
        again.rescore(replace(objective, score="best", inferred=False))
    if again.best_report and (kept := again.best_report.checkpoint) and files.exists(kept):
        files.put(home / kept, "checkpoint")
    files.remove(_KEPT)
    if again.score is None:
        raise SweepError(f"The trial gave no finite {metric}.")
    print(f"Score: {again.score} (in the sweep: {trial.score})")
    if files.exists("checkpoint"):
        print(f"Checkpoint: {printable(files.uri('checkpoint'))}")
    return 0


def _cpus(job: Job, state: SweepState, trial: Trial) -> float:
    """As many as the trial had, since the number of threads changes how sums round."""
    if trial.attempts and trial.attempts[-1].cpus:
        return trial.attempts[-1].cpus
    asked = job.settings.resources.cpus
    if asked != "auto":
        return asked
    started = trial.attempts[-1].started if trial.attempts else state.updated
    return next((c.worker_cpus for c in reversed(state.clusters) if c.time <= started), 1)


def _device(trial: Trial) -> str:
    if not any(worker.gpus for attempt in trial.attempts for worker in attempt.workers):
        return "cpu"
    import torch

    return "cuda:0" if torch.cuda.is_available() else "cpu"


def _with_seeds(
    job: Job,
    overrides: list[str],
    folder: Folder,
    state: SweepState,
    leaders: list[Trial],
    seeds: int,
    code: Code | None,
) -> int:
    """A sweep of its own, with no pruning, in which each leader's repeats meet the new seeds."""
    options, objective = job.settings.sweep, state.objective
    fixed = ["searcher=random", "pruner=none", "sweep.max_time=null", "sweep.warm_start=null"]
    fixed += [
        *("sweep.baseline=false", "sweep.target=null", "sweep.patience=null"),
        f"sweep.trials={len(leaders)}",
        f"sweep.seed={(options.seed + 1) % 2**32}",
        f"sweep.seeds={seeds}",
        f"sweep.repeats={options.repeats if options.repeat_key else 1}",
    ]
    if objective.decided:
        fixed.append(f"sweep.direction=[{','.join(objective.directions)}]")
    if objective.inferred and objective.score != "auto":
        fixed.append(f"sweep.score={objective.score}")
    place = _new_place(folder, "seeds")
    again = with_overrides(job, [*fixed, *overrides]).with_dir(place)
    if status := run_job(again, [trial.params for trial in leaders], code=code):
        return status
    study, folds = load_state(open_folder(place)).study, again.settings.sweep.repeats
    renamed = ", ".join(f"{index} is trial {each.number}" for index, each in enumerate(leaders))
    print(f"\nThese runs had numbers of their own, in which {renamed} of the sweep.")
    print(f"{printable(state.objective.metric)} over {seeds} new seeds:")
    print(f"  {'trial':>5}  {'in sweep':>10}  {'mean':>10}  {'std':>10}  runs")
    for index, leader in enumerate(leaders):
        values = study.point(index).by_repeat
        by_seed = ([values.get(seed * folds + n) for n in range(folds)] for seed in range(seeds))
        scores = [
            statistics.fmean(each[objective.metric] or 0.0 for each in runs if each)
            for runs in by_seed
            if all(runs)
        ]
        mean = statistics.fmean(scores) if scores else None
        spread = statistics.stdev(scores) if len(scores) > 1 else None
        cells = "  ".join(
            f"{'-' if x is None else f'{x:.5g}':>10}" for x in (leader.score, mean, spread)
        )
        print(
            f"  {leader.number:>5}  {cells}  {len(scores):>4}  {hide(params_text(leader.params))}"
        )
    return 0
