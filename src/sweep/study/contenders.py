"""Compares a point that has not run to its end with the leader, at the steps that it reached."""

from collections.abc import Iterator

from sweep.study.point import T
from sweep.study.run import Run
from sweep.study.study import Study


def is_ahead(study: Study[T], point: int) -> bool:
    """Say whether a point leads, or did better than the leader as far as it has come."""
    own, leader = study.point(point), next(study.ranked(), None)
    if leader is None or leader is own:
        return leader is own or any(run.curve.fits for run in own.runs)
    rivals = {run.repeat: run for run in leader.runs}
    gaps = [gap for run in own.runs for gap in _gap(run, rivals.get(run.repeat, leader.runs[0]))]
    return not own.broken and sum(gaps) < 0


def _gap(run: Run, rival: Run) -> Iterator[float]:
    """Give by how much a run is worse than its rival, at its last step or at the rival's end."""
    loss, by_last = run.objective.loss, run.rule == "last"
    if not (own := run.smoothed.last() if by_last else run.smoothed.best()):
        return
    step = run.reports[-1].step
    then = rival.smoothed.last(step) if by_last else rival.smoothed.best(step)
    theirs = (then.value if then else None, rival.score)
    if marks := [loss(value) for value in theirs if value is not None]:
        yield loss(own.value) - max(marks)
