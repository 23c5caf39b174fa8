"""Checks that the trials give the metrics which the objectives and constraints name."""

from sweep.config.job import Job
from sweep.errors import SweepError, UsageError, did_you_mean
from sweep.record import budget
from sweep.record.state import SweepState, Trial


def never_given(state: SweepState) -> list[str]:
    """List the names that a trial has ended without, and that no other has given."""
    objective = state.objective
    constants = {name for each in objective.constraints for name, _ in each.constants}
    names = [n for n in objective.measured[1:] if n in objective.metrics or n not in constants]
    if not names or not any(_ran_to_its_end(trial) for trial in state.trials):
        return []
    return [name for name in names if not any(name in _logged(trial) for trial in state.trials)]


def check_names(job: Job, state: SweepState) -> None:
    """Stop the sweep, in which no trial could win, if a name is never given."""
    if not (missing := never_given(state)):
        return
    name, logged = missing[0], sorted({n for trial in state.trials for n in _logged(trial)})
    setting = job.setting_name(
        "sweep.metric" if name in state.objective.metrics else "sweep.constraints"
    )
    raise UsageError(
        f"{setting} names {name}, which is neither swept nor a metric that the task gave. It gave: "
        f"{', '.join(logged)[:500]}.{did_you_mean(name, [*logged, *job.spec])}\n"
        f"Correct {setting} as you resume. The trials so far are kept."
    )


def why_no_winner(state: SweepState) -> SweepError:
    objective = state.objective
    near = list(state.study.nearest())
    if near and not near[0].feasible:
        texts = ", ".join(each.text for each in objective.constraints)
        return SweepError(
            f"No trial is feasible: none meets {texts}. The nearest is trial "
            f"{near[0].trial.number}. Ease sweep.constraints, or raise sweep.trials."
        )
    if objective.repeats > 1 and state.study.scored and not (near and near[0].whole):
        return SweepError(f"No point has a score from all {objective.repeats} of its repeats.")
    return SweepError(f"No trial ended with a finite {' and '.join(objective.metrics)}.")


def way_to_a_winner(state: SweepState) -> list[str]:
    """Give the overrides of a resume that has something to run, in a sweep with no winner."""
    points = len(state.study.members)
    more = [f"sweep.trials={2 * points}"] * (points >= state.driver.trials)
    if budget.out_of_patience(state):
        more.append(f"sweep.patience={2 * budget.points_without_gain(state)}")
    return ["sweep.retry_failed=true"] if state.failed else more


def _ran_to_its_end(trial: Trial) -> bool:
    return trial.status == "completed" and trial.reason in (None, "step_limit")


def _logged(trial: Trial) -> set[str]:
    return {*trial.final, *trial.curve.names}
