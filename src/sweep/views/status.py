"""`status`: a sweep's state for people, for programs, and live."""

import sys
import time
from collections.abc import Iterator
from typing import Any

import msgspec

from sweep.placement.sharing import gpu_use
from sweep.record import requests
from sweep.record.checkpoints import best_checkpoint
from sweep.record.code_versions import CodeVersions
from sweep.record.folder import Folder, log_path
from sweep.record.journal import Follower, holds_sweep, load_state
from sweep.record.lock import is_held
from sweep.record.state import SweepState, Trial
from sweep.text import command, count, params_text, printable, resume_command
from sweep.views import lines, standings
from sweep.views.failed_ahead import failed_ahead
from sweep.views.gaining import recent_gain
from sweep.views.model import files_of
from sweep.views.progress import Progress
from sweep.views.pruning import pruning_notes

LEADERS = 10
FAILURES = 5


def status_json(folder: Folder, state: SweepState) -> Iterator[bytes]:
    """Write one JSON document, a trial at a time, so that a large sweep is not held twice."""
    progress, now, driver = Progress().update(state), time.time(), state.driver
    head = {
        "state": state.state,
        "cause": state.cause,
        "dir": folder.location,
        "metric": state.objective.metric,
        "direction": state.objective.direction,
        "mode": driver.mode,
        "isolation": driver.isolation,
        "searcher": driver.searcher,
        "budget": {"trials": progress.planned and driver.trials, "max_time": driver.max_time},
        "target": driver.target,
        "patience": driver.patience,
        "gaining": gain.gaining if (gain := recent_gain(state)) else None,
        "time_used": progress.time_used(now),
        "share_in_use": progress.share_in_use(now),
        "time_shares": progress.shares(now),
        "counts": dict(progress.counts),
        "best": _best_entry(folder, state, state.best),
        "score": state.objective.rule,
        "tied": state.study.tied(),
        "questions": state.questions,
        "warnings": state.warnings,
        "baseline": state.baseline and state.baseline.number,
        "objectives": [
            {"metric": o.metric, "direction": o.direction} for o in state.objective.each
        ],
        "constraints": [each.text for each in state.objective.constraints],
        "repeats": state.objective.repeats,
        "front": [trial.number for trial in state.study.front()],
        "nearest": [result.trial.number for result in standings.nearest_results(state)],
    }
    yield msgspec.json.encode(head)[:-1] + b',"trials":['
    kept = state.study.keepers(driver.keep_best)
    versions = CodeVersions(state)
    for index, trial in enumerate(state.trials):
        entry = _trial_entry(folder, state, trial, trial.finished and trial.point in kept)
        yield (b",\n" if index else b"\n") + msgspec.json.encode(
            entry | {"code": versions.of(trial)}
        )
    yield b"\n]}\n"


def _best_entry(folder: Folder, state: SweepState, best: Trial | None) -> dict[str, Any] | None:
    if best is None or best.best_report is None:
        return None
    result = state.study.point(best.number)
    return {
        "number": best.number,
        "score": best.score,
        "step": best.best_report.step,
        "params": best.params,
        "checkpoint": best_checkpoint(folder, best),
        **(
            {}
            if state.objective.plain
            else {
                "values": result.values,
                "error": result.error,
                "runs": [run.number for run in result.runs],
            }
        ),
    }


def _trial_entry(folder: Folder, state: SweepState, trial: Trial, keeps: bool) -> dict[str, Any]:
    entry = {
        "number": trial.number,
        "status": trial.status,
        "params": trial.params,
        "score": trial.score,
        "final": trial.final,
        "final_steps": {n: trial.final_steps.get(n, lines.last_step(trial)) for n in trial.final},
        "seed": trial.seed,
        "cause": trial.cause,
        "log": folder.uri(log_path(trial.number)) if trial.attempts or trial.finished else None,
        "reports": [{"step": r.step, "metrics": r.metrics} for r in trial.reports],
        "attempts": trial.attempts,
        "gpu": gpu_use(trial.attempts),
        "stopped": trial.reason == "stopped",
        "reason": trial.reason or state.study.dropped.get(trial.point),
        "smooth": trial.window,
    }
    if state.objective.plain:
        return entry
    result = state.study.point(trial.point)
    return entry | {
        "values": trial.values(),
        "feasible": result.feasibility,
        "point": trial.point,
        "repeat": trial.repeat,
        "checkpoint": best_checkpoint(folder, trial) if keeps else None,
    }


def status_lines(folder: Folder, state: SweepState, everything: bool = False) -> list[str]:
    progress, now = Progress().update(state), time.time()
    text = [f"{lines.headline(state)}: {lines.clock_text(progress, now)}"]
    tally = "; ".join(filter(None, [lines.counts_text(progress), lines.usage_text(progress, now)]))
    text += [f"  {printable(line)}" for line in (tally, *(state.cause or "").splitlines()) if line]
    text += [f"  {note}" for note in lines.time_notes(progress, now) + lines.pause_notes(state)]
    text += [f"  {note}" for note in pruning_notes(state)]
    text += standings.front_lines(state)
    text += standings.no_winner_lines(state) or [lines.best_text(progress)]
    if best := state.best:
        notes = lines.score_notes(state, best) + lines.baseline_notes(state, best)
        text += [f"  {note}" for note in notes]
        facts = {"final": lines.final_text(best), "checkpoint": best_checkpoint(folder, best)}
        facts["files"] = files_of(folder, best)
        text += [f"  {name}: {printable(fact)}" for name, fact in facts.items() if fact]
    text += lines.warning_lines(state)
    text += failed_ahead(folder, state) if state.state != "running" else []

    if progress.running:
        names = lines.node_names(state)
        text.append("")
        for trial in progress.running:
            node, gpus = lines.place(trial.attempts[-1].workers, names)
            where = f"{node}, GPU {gpus}" if gpus else node
            text.append(f"Trial {trial.number} is at step {lines.last_step(trial)} on {where}")

    ranking = state.study.ranking()
    ranked = {trial.number for trial in ranking}
    others = (result.trial for result in state.study.points() if result.trial.number not in ranked)
    listed = [*ranking, *others] if everything else ranking[:LEADERS]
    if listed and (everything or not state.objective.others):
        text += ["", *standings.trial_table(state, listed)]

    bad = [trial for trial in state.trials if trial.ended_badly]
    explained = bad if everything else bad[-FAILURES:]
    if explained:
        text += ["", *(line for t in explained for line in lines.ending(folder, state, t))]
    if not everything and (hidden := max(len(ranking) - LEADERS, 0) + len(bad) - len(explained)):
        text += [
            "",
            f"{count(hidden, 'more trial')}: {command('status', folder.location, '--all')}",
        ]
    waiting = (r for name, r in requests.pending(folder).items() if name not in state.requests)
    text += [
        f"Queued: {params_text(r.params) if r.kind == 'add' else f'the end of trial {r.trial}'}"
        for r in waiting
        if not r.ends_sweep
    ]
    text += [
        line
        for question in state.questions.values()
        for line in map(printable, question.splitlines())
    ]
    if state.state == "interrupted":
        text += ["", f"Continue it with: {resume_command(folder.location)}"]
    return text


def watch(folder: Folder) -> SweepState:
    """Show what the driver shows, until the sweep stops or its driver dies."""
    from sweep.views.display import Display

    if holds_sweep(folder) and is_held(folder):
        follower = Follower(folder)
        follower.poll()
        with Display(folder) as display:
            if not sys.stdout.isatty():
                print("\n".join(status_lines(folder, follower.state)), flush=True)
            while follower.state.state == "running" and is_held(folder):
                display.tick(follower.state)
                time.sleep(0.25 if folder.is_local else 2)
                for event in follower.poll():
                    display.event(event, follower.state)
    return load_state(folder)
