"""Says what pruning has saved, or why it held back."""

from statistics import median

from sweep.config.settings import PrunerSettings
from sweep.policy.earned_rungs import FEWEST_FINISHED, EarnedRungs
from sweep.record.state import SweepState, Trial
from sweep.text import count


def pruning_notes(state: SweepState) -> list[str]:
    settings, repeats = PrunerSettings(**state.driver.pruner), state.objective.repeats
    cut = [
        trial for trial in state.trials if trial.status == "pruned" and trial.reason != "stopped"
    ]
    if settings.name == "none" or not state.trials:
        return []
    # Where a resume gave only the leaders more runs, it was not pruning that left the others out.
    raced = not state.study.confirmed
    dropped = [count(len(state.study.dropped), "point")] if raced and state.study.dropped else []
    if cut or dropped:
        what = " and dropped ".join([f"cut {count(len(cut), 'trial')} short", *dropped])
        saved = _share_saved(state, cut, raced) if state.completed else None
        return [f"Pruning {what}{'' if saved is None else f', saving {saved:.0%} of the steps'}."]
    if settings.grace != "auto" or not state.longest > 1:
        return []
    rungs = EarnedRungs(settings)
    evidence = [rungs.evidence(state, share) for share in rungs.shares if rungs.steps(state, 1)]
    why = "no trial was clearly behind at a rung, once that had been checked"
    if all(each.finished < FEWEST_FINISHED for each in evidence):
        why = f"it waits for {FEWEST_FINISHED} finished {'points' if repeats > 1 else 'trials'}"
    elif not any(each.is_earned for each in evidence):
        why = "early values did not order the finished trials as their ends did"
    return [f"Pruning held back: {why}."]


def _share_saved(state: SweepState, cut: list[Trial], raced: bool) -> float | None:
    """Estimate the share of all planned steps that were not trained."""
    usual = median(_steps(state.trials[number]) for number in state.completed)

    def planned(trial: Trial) -> float:
        progress = trial.reports[-1].progress if trial.reports and not state.most_fits else None
        return _steps(trial) / progress if progress else max(usual, _steps(trial))

    members, repeats = state.study.members, state.objective.repeats
    unrun = (n for n in members if raced and not state.study.missing_repeats(n))
    saved = sum(planned(trial) - _steps(trial) for trial in cut)
    saved += usual * sum(max(repeats - len(members[number]), 0) for number in unrun)
    return saved / (saved + sum(map(_steps, state.trials))) if saved else None


def _steps(trial: Trial) -> int:
    return trial.reports[-1].step if trial.reports else 0
