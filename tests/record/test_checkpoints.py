import random
from pathlib import Path

import pytest

from support.records import begun, reported, started
from sweep.engine.cleaner import CheckpointCleaner
from sweep.record import events as ev
from sweep.record.checkpoints import best_checkpoint
from sweep.record.folder import checkpoint_path
from sweep.record.state import SweepState


class Run:
    def __init__(self, folder, **settings):
        self.folder, self.state, self.cleaner = folder, SweepState(), CheckpointCleaner(folder)
        self.state.apply(started(**settings))

    def happen(self, *events):
        for event in events:
            self.state.apply(event)
            self.cleaner.tidy(self.state, event)

    def save(self, trial, step, attempt=0):
        self.folder.write_bytes(path := checkpoint_path(trial, step, attempt), b"%d" % step)
        return path

    def report(self, trial, step, loss, attempt=0):
        self.happen(reported(trial, step, loss, self.save(trial, step, attempt)))

    def end(self, trial, status="completed"):
        self.happen(
            ev.TrialEnded(time=3.0, trial=trial, status=status),
            ev.AttemptEnded(time=3.0, trial=trial),
        )

    def kept(self):
        self.cleaner.wait()
        return set(self.folder.files("trials"))


def test_the_winner_keeps_the_checkpoint_of_its_best_step(folder):
    run = Run(folder, keep_best=1)
    for trial, curve in enumerate([[0.5, 0.1, 0.9], [0.4, 0.3, 0.3]]):
        run.happen(*begun(trial))
        for step, loss in enumerate(curve, 1):
            run.report(trial, step, loss)
        run.end(trial)
    assert run.kept() == {checkpoint_path(0, 2, 0)}
    assert best_checkpoint(folder, run.state.best) == folder.uri(checkpoint_path(0, 2, 0))
    assert best_checkpoint(folder, run.state.trials[1]) is None


@pytest.mark.parametrize(("direction", "keep_best"), [("min", 2), ("max", 3), ("min", 0)])
def test_after_every_event_exactly_the_promised_checkpoints_exist(disk, direction, keep_best):
    rng, run = random.Random(keep_best), Run(disk, direction=direction, keep_best=keep_best)
    sign = 1 if direction == "min" else -1
    curves, running, able = {}, [], []

    def best(trial):
        loss, step = min((sign * loss, step) for step, loss in enumerate(curves[trial], 1))
        return loss, trial, step

    while len(curves) < 12 or running:
        if len(curves) < 12 and len(running) < 3:
            running.append(trial := len(curves))
            curves[trial] = []
            run.happen(*begun(trial))
        elif rng.random() < 0.35:
            trial = running.pop(rng.randrange(len(running)))
            run.end(trial, status := rng.choice(["completed", "pruned", "pruned", "failed"]))
            able += [trial] * (status != "failed")
            trial = None
        else:
            trial = rng.choice(running)
        if trial is not None:
            curves[trial].append(rng.randrange(8) / 8)
            run.report(trial, len(curves[trial]), curves[trial][-1])
        wanted = [row[1:] for row in [*sorted(map(best, able))[:keep_best], *map(best, running)]]
        wanted += [(trial, len(curves[trial])) for trial in running]
        assert run.kept() == {checkpoint_path(trial, step, 0) for trial, step in wanted}
    assert len(run.kept()) == keep_best


def test_what_a_trial_is_writing_is_removed_only_when_no_trial_runs(folder):
    run = Run(folder)
    run.happen(*begun(0))
    run.report(0, 1, 0.5)
    second, third = run.save(0, 2), run.save(0, 3)
    home = Path(third).parent
    half, theirs = f"{home}/.step-4.0.0123abcd.partial/weights", f"{home}/epoch=1.ckpt"
    for path in (half, theirs):
        folder.write_bytes(path, b"")
    run.happen(reported(0, 2, 0.4, second))
    assert run.kept() == {second, third, half, theirs}
    CheckpointCleaner(folder).tidy_all(run.state)
    assert run.kept() == {second, theirs}


def test_the_best_before_the_resume_point_outlives_a_better_step_that_may_be_repeated(disk):
    run = Run(disk)
    run.happen(*begun(0))
    run.report(0, 1, 0.2)
    run.report(0, 2, 0.5)
    run.happen(reported(0, 3, 0.1))
    run.report(0, 3, 0.9, attempt=1)
    run.end(0)
    assert run.kept() == {checkpoint_path(0, 1, 0)}
