"""Writes the summary that a sweep prints when it ends."""

import math

from sweep.config.job import Job
from sweep.record import budget
from sweep.record.checkpoints import best_checkpoint
from sweep.record.folder import Folder, trial_path
from sweep.record.state import SweepState
from sweep.text import printable, resume_command
from sweep.views import lines, standings
from sweep.views.advice import advise
from sweep.views.failed_ahead import failed_ahead
from sweep.views.gaining import recent_gain
from sweep.views.model import files_of
from sweep.views.progress import Progress
from sweep.views.pruning import pruning_notes
from sweep.views.winner import command_text, overrides_line


def summary(folder: Folder, state: SweepState) -> str:
    progress, now = Progress().update(state), state.updated
    tally = [lines.counts_text(progress), lines.usage_text(progress, now)]
    text = failed_ahead(folder, state)
    text.append(f"{lines.headline(state)}: {lines.clock_text(progress, now)}")
    if any(tally):
        text.append(f"  {'; '.join(filter(None, tally))}")
    text += [f"  {note}" for note in lines.time_notes(progress, now) + lines.pause_notes(state)]
    text += [f"  {note}" for note in pruning_notes(state)]
    facts = {}
    if best := state.best:
        notes = lines.score_notes(state, best) + lines.baseline_notes(state, best)
        text += standings.front_lines(state)
        text += [lines.best_text(progress), *(f"  {note}" for note in notes)]
        facts["final"] = lines.final_text(best)
        facts["overrides"] = overrides_line(state, best)
        facts["command"] = command_text(folder, state, best)
        facts["config"] = folder.uri(f"{trial_path(best.number)}/config.yaml")
        files = files_of(folder, best) or ""
        facts["checkpoint"] = best_checkpoint(folder, best) or ("" if files else "none kept")
        facts["files"] = files
    else:
        text += standings.no_winner_lines(state) or [
            lines.best_text(progress) if state.questions else "No trial has a score."
        ]
    if folder.exists("report.html"):
        facts["report"] = folder.uri("report.html")
    facts["folder"] = folder.location
    text += [f"  {name + ':':<12}{printable(fact)}" for name, fact in facts.items() if fact]
    text += lines.warning_lines(state)
    if state.state == "finished":
        job = Job.from_dict(state.driver.job)
        text += _gain_lines(folder, state, job) + _ways_on(folder, state, job)
    if state.state == "interrupted":
        text.append(f"Continue it with: {resume_command(folder.location)}")
    return "\n".join(text)


def _gain_lines(folder: Folder, state: SweepState, job: Job) -> list[str]:
    """Say whether more of the same search looks worth its cost, where there is more to search."""
    whole = len(state.study.members) >= (job.space.size or math.inf)
    if whole or budget.target_reached(state) or not (gain := recent_gain(state)):
        return []
    if not gain.gaining:
        return [f"The search was no longer gaining: {gain.text}."]
    resume = resume_command(folder.location, *budget.extension(state))
    return [f"The search was still gaining: {gain.text}. To extend it:\n  {resume}"]


def _ways_on(folder: Folder, state: SweepState, job: Job) -> list[str]:
    """Give the advice that a resume can follow. The report has the rest."""
    return [
        f"{each.title} To go on with another range:\n  "
        + resume_command(folder.location, *each.resume)
        for each in advise(state, job.space, job.settings.sweep.concurrency)
        if each.resume
    ]
