"""The sentences about a sweep and its trials that all terminal views share."""

from collections import Counter
from typing import get_args

from sweep.placement.sharing import gpu_use
from sweep.placement.wording import size
from sweep.record.events import Ending, Worker
from sweep.record.folder import Folder, log_path
from sweep.record.state import SweepState, Trial
from sweep.study.scores import kind_of_score
from sweep.text import clip, count, duration, number, printable, status_text
from sweep.views.gpu_use import room_to_share, sharing_override
from sweep.views.progress import Progress

STATUSES = (*get_args(Ending), "running", "paused", "interrupted", "pending")
LAST_CHECKPOINT = "No kept checkpoint has that score, so the checkpoint is the last one."
_PARTS = {
    "starts": "starts",
    "checkpoints": "checkpoints",
    "verdicts": "waits for a verdict",
    "idle": "idle",
}


def sweep_name(folder: Folder) -> str:
    return printable(folder.location.rstrip("/").rpartition("/")[2])


def node_names(state: SweepState) -> dict[str, str]:
    """Give a name for each node id. Nodes that share one at a time get a part of their id too."""
    nodes = {node.id: node.name for cluster in state.clusters for node in cluster.nodes}
    counts = (Counter(node.name for node in cluster.nodes) for cluster in state.clusters)
    shared = {name for each in counts for name, times in each.items() if times > 1}
    return {key: f"{name}/{key[:6]}" if name in shared else name for key, name in nodes.items()}


def place(workers: list[Worker], names: dict[str, str]) -> tuple[str, str]:
    """Name the nodes and the GPUs of an attempt."""
    nodes = dict.fromkeys(names.get(w.node) or w.host or w.node[:8] for w in workers)
    gpus = dict.fromkeys((w.node, gpu) for w in workers for gpu in w.gpus)
    return printable(",".join(nodes)), printable(",".join(gpu for _, gpu in gpus))


def last_step(trial: Trial) -> int:
    return trial.reports[-1].step if trial.reports else 0


def score_text(state: SweepState, trial: Trial) -> str:
    if trial.best_report is None:
        return "no score"
    objective, result = state.objective, state.study.point(trial.point)
    values = result.values if trial.runs else trial.values()
    shown = [f"{printable(name)} {number(values.get(name))}" for name in objective.measured]
    if not trial.runs:
        folds = len(trial.scored.reports) if trial.scored else 1
        where = f"over {folds} folds" if folds > 1 else f"at step {trial.best_report.step}"
        return f"{', '.join(shown)} {where}"
    shown[0] += f" ± {result.error or 0:.2g}"
    return f"{', '.join(shown)} over {count(len(result.by_repeat), 'repeat')}"


def status_word(trial: Trial) -> str:
    return "stopped" if trial.reason == "stopped" else status_text(trial.status)


def trial_name(state: SweepState, trial: Trial) -> str:
    if state.objective.repeats == 1 or trial.first is None:
        return f"Trial {trial.number}"
    return f"Trial {trial.number} (repeat {trial.repeat} of trial {trial.first})"


def ending(folder: Folder, state: SweepState, trial: Trial) -> list[str]:
    """Say how a trial ended: if badly, with its cause and its log."""
    head = f"{trial_name(state, trial)} {status_word(trial)}"
    if trial.ended_badly:
        return [
            f"{head}: {clip(printable(trial.cause or 'no cause was recorded'), 400)}",
            f"  log: {printable(folder.uri(log_path(trial.number)))}",
        ]
    head += f" at step {last_step(trial)}"
    if trial.score is None:
        return [head]
    head += f", {trial.rule} {score_text(state, trial)}"
    broken = state.study.point(trial.point).broken
    return [f"{head}; it breaks {printable(' and '.join(broken))}" if broken else head]


def score_notes(state: SweepState, best: Trial) -> list[str]:
    """Say in words what the winner's score is, and which checkpoint goes with it."""
    notes, objective = _run_notes(state, state.trials[best.number]), state.objective
    if best.runs:
        runs = ", ".join(str(run.number) for run in best.runs if run.repeat >= 0)
        notes[0] = notes[0].replace("The score is", "A run's score is")
        notes.insert(0, f"The score is the mean, with its standard error, of trials {runs}.")
    for run in (run for run in best.runs or [best] if run.reason == "bad_exit"):
        notes.append(f"Trial {run.number} failed after its last step: {printable(run.cause or '')}")
    if tied := state.study.tied():
        others = ", ".join(map(str, tied[:10])) + f" and {len(tied) - 10} more" * (len(tied) > 10)
        level = state.study.point(tied[0]).place[2] == state.study.point(best.point).place[2]
        why = "came first" if level else "did better over its last reports"
        notes.append(f"It ties with trial{'s' * (len(tied) > 1)} {others}, and {why}.")
    if objective.constraints:
        broken = sum(bool(result.broken) for result in state.study.points())
        texts = printable(" and ".join(each.text for each in objective.constraints))
        notes.insert(
            0, f"It meets {texts}" + (f"; {count(broken, 'other')} did not." if broken else ".")
        )
    return notes


def _run_notes(state: SweepState, best: Trial) -> list[str]:
    objective, metric = state.objective, printable(state.objective.metric)
    if not (returned := best.scored_return):
        if len(best.reports) == 1:
            return [f"The score is the trial's one value of {metric}."]
        rule = printable(kind_of_score(best.rule).describe(objective))
        fits = " in any of its fits" * (best.rule == "best" and len(best.curve.fits) > 1)
        notes = [f"The score is {rule}{fits}."]
        if best.window > 1:
            notes.append(f"Each value is the mean of {best.window} reports (sweep.smooth).")
        if best.stand_in:
            notes.append(LAST_CHECKPOINT)
        elif best.rule == "mean" and best.best_report and best.resume_point:
            notes.append(f"The checkpoint is the last fold's, from step {best.best_report.step}.")
        return notes
    notes = ["The score is what the task returned."]
    if not returned.alone:
        notes = [
            f"The score is what the task returned. It overrides the reports of {metric}, and a "
            "pruned trial cannot win."
        ]
    elif returned.named:
        notes = [f"The score is the {metric} that the task returned or logged after training."]
    if returned.step is None and best.resume_point:
        notes.append(LAST_CHECKPOINT)
    return notes


def baseline_notes(state: SweepState, best: Trial) -> list[str]:
    """Say what the sweep has gained over the config's own values."""
    if not (own := state.baseline) or not own.finished:
        return []
    name = f"The config's own values (trial {own.number})"
    result = state.study.point(own.number)
    if own.number == best.number:
        return [f"{name} are the best: no other point beat them."]
    if result.broken:
        return [f"{name} break {printable(' and '.join(result.broken))}."]
    if state.objective.others or (
        own.score is not None and not own.ended_badly and not result.whole
    ):
        return []
    own = result.trial
    if own.score is None or best.score is None or own.ended_badly:
        return [f"{name} have no score: the baseline {status_text(own.status)}."]
    gain = state.objective.loss(own.score) - state.objective.loss(best.score)
    return [f"{name} scored {number(own.score)}: the sweep gained {number(gain)} on that baseline."]


def pause_notes(state: SweepState) -> list[str]:
    """Say how much was paused, and why not more."""
    paused = [trial for trial in state.trials if any(a.paused for a in trial.attempts)]
    again = sum(any(a.paused for a in trial.attempts[:-1]) for trial in paused)
    notes = (
        [f"Paused {count(len(paused), 'trial')}, and took up {again:,} again."] if paused else []
    )
    reasons = state.refused_pauses.values()
    return notes + [f"Not paused, but stopped or left to go on: {printable(r)}." for r in reasons]


def final_weights(trial: Trial, name: str) -> str:
    """Say whose weights a final metric describes, unless they are those of the trial's score."""
    step, own = trial.final_steps.get(name, last_step(trial)), trial.best_report
    if own and step == own.step:
        return ""
    return f"at step {step}" if step else "on other weights"


def final_text(trial: Trial, most: int = 8) -> str:
    """List the metrics that came after training, and mark those of other weights."""
    groups: dict[str, list[str]] = {}
    for name, value in list(trial.final.items())[:most]:
        shown = f"{printable(name)} {number(value)}"
        groups.setdefault(final_weights(trial, name), []).append(shown)
    parts = (
        f"{', '.join(shown)} ({where}, not the scored step)" if where else ", ".join(shown)
        for where, shown in groups.items()
    )
    return "; ".join(parts) + ", ..." * (len(trial.final) > most)


def warning_lines(state: SweepState) -> list[str]:
    return [f"Warning: {printable(each['text'])}" for each in state.warnings]


def counts_text(progress: Progress) -> str:
    counts = progress.counts
    return ", ".join(f"{counts[s]:,} {status_text(s)}" for s in STATUSES if counts[s])


def clock_text(progress: Progress, now: float) -> str:
    unit = "points" if progress.state.objective.repeats > 1 else "trials"
    planned = f"/{progress.planned:,}" if progress.planned else ""
    text = f"{progress.done:,}{planned} {unit}"
    text += f" in {duration(progress.time_used(now))}"
    left = progress.time_left(now) if progress.state.state == "running" else None
    return f"{text}, about {duration(left)} left" if left else text


def usage_text(progress: Progress, now: float) -> str:
    share = progress.share_in_use(now)
    return "" if share is None else f"{'GPU' if progress.gpus else 'slot'} time {share:.0%} busy"


def time_notes(progress: Progress, now: float) -> list[str]:
    """Say where the time went in which the user's code did not run, and what NVML showed."""
    shares, state = progress.shares(now), progress.state
    rest = [f"{shares[part]:.0%} {words}" for part, words in _PARTS.items() if shares]
    notes = [f"The rest: {', '.join(rest)}."] if rest else []
    if use := gpu_use(attempt for trial in state.trials for attempt in trial.attempts):
        memory = (
            f", and a trial held up to {size(use.peak)} of {size(use.total)}" if use.peak else ""
        )
        rate = "of unknown use" if use.utilisation is None else f"{use.utilisation:.0%} utilised"
        notes.append(f"While busy, the GPUs were {rate}{memory}.")
    if each := room_to_share(state):
        notes.append(f"{each} trials would fit on each GPU:  {sharing_override(each)}")
    return notes


def headline(state: SweepState) -> str:
    return "Sweep stopped to ask" if state.questions else f"Sweep {state.state}"


def best_text(progress: Progress) -> str:
    best = progress.state.best
    if progress.state.questions:
        return f"Nothing is ranked until {' and '.join(progress.state.questions)} is given."
    if best is None:
        return (
            "No trial can win yet." if progress.state.study.scored else "No trial has a score yet."
        )
    objective = progress.state.objective
    lead = f"Best in {printable(objective.metric)}" if objective.others else "Best"
    return f"{lead}: trial {best.number}, {score_text(progress.state, best)}"
