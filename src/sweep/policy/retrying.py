"""Decides whether a trial whose attempt has failed gets another, and from where."""

import re
from dataclasses import dataclass

from sweep.record.state import Trial

SHORT = 60.0  # seconds of training that a retry may do again from the start


@dataclass(frozen=True)
class Restart:
    """What an attempt does differently, since those before it could not go on."""

    set_aside: str | None = None  # an output folder that the task may want to find empty
    passed_over: frozenset[str] = frozenset()  # checkpoints that are damaged, or do not load
    afresh: bool = False  # it gets no checkpoint, and none of its files


def is_worth_a_retry(trial: Trial, cause: str, most: int) -> bool:
    """Say whether an error in training may be a passing one: it is new, and struck further on."""
    step = trial.reports[-1].step if trial.reports else 0
    further = all(step > earlier.step for earlier in trial.errors)
    return step > 0 and len(trial.errors) < most and further and not _came_back(trial, cause)


def may_spoil_its_model(trial: Trial, worked: float, peers_steps: int) -> bool:
    """Say whether a retry could overwrite the only model of a long training that may be whole."""
    may_be_whole = not peers_steps and trial.reports[-1].progress is None
    return may_be_whole and worked > SHORT and not trial.resume_point


def is_the_trainings(trial: Trial, cause: str) -> bool:
    """Say whether an error has struck in training too, so that no checkpoint is to blame."""
    return _came_back(trial, cause) or error_pattern(cause) == (
        trial.failed_with and error_pattern(trial.failed_with)
    )


def _came_back(trial: Trial, cause: str) -> bool:
    """Say whether the trial has been retried for this error. Its numbers may differ."""
    return any(error_pattern(earlier.cause) == error_pattern(cause) for earlier in trial.errors)


def after_failed_start(
    before: Restart | None, checkpoint: str | None, used_output: str | None
) -> Restart | None:
    """Choose the next try for an attempt that failed before its first report, if there is one.

    A checkpoint is passed over only once it has failed twice. None is removed, as the fault may be
    the environment's.
    """
    if before is None:
        return Restart(used_output) if checkpoint or used_output else None
    if checkpoint:
        return Restart(used_output, before.passed_over | {checkpoint})
    return (
        Restart(used_output, before.passed_over) if used_output and not before.set_aside else None
    )


def is_retry(trial: Trial) -> bool:
    """Say whether the trial stands where it met its last error."""
    return bool(trial.errors and trial.reports) and trial.errors[-1].step == trial.reports[-1].step


def repeats_too_much(trial: Trial, step: int, had_checkpoint: bool) -> bool:
    """Say whether a retry's first report shows that the task does a long training again."""
    ours_were_unusable = trial.resume_point and not had_checkpoint
    starts_over = is_retry(trial) and step == 1 < trial.reports[-1].step
    return starts_over and trial.worked > SHORT and not ours_were_unusable


def error_pattern(cause: str) -> str:
    return re.sub(r"0x[0-9a-f]+|[\d.]+", "", cause.partition("\n")[0])
