"""Checkpoints that a trial offers, and stores in the background."""

from pathlib import Path
from random import Random

import pytest

from sweep.record.folder import checkpoint_path
from sweep.record.journal import load_state
from sweep.trial import messages as m


class Rank:
    """Does as `trial.reporting` does, but its writes end only when the test says so."""

    def __init__(self, driver, cost=2.0):
        self.driver, self.cost, self.work = driver, cost, driver.begin()
        self.number, self.step, self.writing, self.taken = self.work.number, self.work.step, [], []

    def offer(self, loss, seconds=1.0, last=False):
        self.step += 1
        self.driver.work(self.number, seconds)
        verdict = m.Verdict(True, save=True, again=True)
        if not last:
            offer = m.Step(self.step, {"val/loss": loss}, None, False, offered=True)
            verdict = self.driver.engine.hear(self.number, offer)
        self.taken += [self.step] * bool(verdict and verdict.save)
        if verdict and verdict.again:
            self.store()
            more = {"again": not last, "cost": self.cost}
            return self.driver.report(self.number, self.step, loss, verdict.save, last, **more)
        if verdict and verdict.save:
            if self.writing[1:] and self.writing[1] not in verdict.needed:
                self.driver.engine.hear(self.number, m.Stored(self.writing.pop()))
            self.writing.append(self.step)
        return verdict and verdict.go_on

    def store(self, most=9):
        folder = self.driver.journal.folder
        for step in self.writing[:most]:
            path = checkpoint_path(self.number, step, self.work.attempt)
            folder.write_bytes(f"{path}/step", str(step).encode())
            self.driver.engine.hear(self.number, m.Stored(step, path, folder.size(path), self.cost))
        del self.writing[:most]

    def train(self, losses):
        for step, loss in enumerate(losses, 1):
            if not self.offer(loss, last=step == len(losses)):
                return self.driver.end(self.number, "stopped")
            self.store()
        return self.driver.end(self.number)


def test_checkpoints_that_only_guard_are_spaced_by_their_cost(drive):
    driver = drive(pruner="none")
    rank = Rank(driver, cost=2)
    rank.train([5, 3, *[4] * 48])
    assert rank.taken == [1, 2, 22, 42, 50]
    assert driver.checkpoint_step(driver.state.best) == 2


def test_a_trial_outside_the_best_takes_none_for_its_score(drive):
    driver = drive(pruner="none", sweep={"keep_best": 1})
    driver.run(3)
    rank = Rank(driver)
    rank.train([9, 8, 7, 2, 6, 7])
    assert rank.taken == [1, 4, 6]
    assert driver.checkpoint_step(driver.state.best) == 4


def test_a_kill_before_it_is_durable_falls_back_to_the_one_before(drive):
    driver = drive(pruner="none")
    rank = Rank(driver)
    rank.offer(3), rank.store(), rank.offer(2)
    reports = load_state(driver.journal.folder).trials[0].reports
    assert [bool(report.checkpoint) for report in reports] == [True, False]
    driver.kill()
    assert drive(pruner="none").begin().step == 1


def test_a_pruned_trial_ends_only_once_its_kept_checkpoint_is_stored(drive):
    driver = drive(pruner={"name": "asha", "grace": 2})
    driver.run(5, 4, 3)
    rank = Rank(driver)
    assert rank.offer(1)
    again = driver.engine.hear(1, m.Step(2, {"val/loss": 9}, None, False, offered=True))
    assert (again.again, again.save, len(driver.state.trials[1].reports)) == (True, False, 1)
    assert not rank.offer(9)
    assert (driver.state.best.status, driver.checkpoint_step(driver.state.best)) == ("pruned", 1)


def test_a_pause_takes_the_checkpoint_of_its_step(drive):
    driver = drive(pruner={"name": "asha", "pause": True}, sweep={"keep_best": 1})
    driver.run(5, 4, 3)
    assert not Rank(driver).offer(9)
    paused = driver.state.trials[1]
    assert (paused.status, paused.resume_point.step) == ("paused", 1)


def test_the_time_limit_waits_for_a_checkpoint_and_takes_no_new_step(drive):
    driver = drive(pruner="none", sweep={"max_time": 10})
    rank = Rank(driver)
    rank.offer(3, seconds=9)
    driver.now += 2
    assert (driver.engine.over, rank.offer(2)) == (False, None)
    rank.store()
    assert (driver.engine.over, driver.checkpoint_step(driver.state.best)) == (True, 1)


def test_it_does_not_wait_for_ever(drive):
    driver = drive(pruner="none", sweep={"max_time": 10})
    Rank(driver).offer(3, seconds=9)
    driver.now += 2
    assert not driver.engine.over
    driver.now += 61
    assert driver.engine.over


@pytest.mark.parametrize("seed", range(40))
def test_the_best_keep_their_scored_step_through_slow_writes_and_kills(drive, seed):
    rng = Random(seed)
    pruner = {"name": "asha", "pause": rng.random() < 0.4, "max_steps": rng.choice([None, 6])}
    options = {"trials": 8, "keep_best": rng.choice([1, 3]), "score": rng.choice(["best", "last"])}
    settings = {"slots": 2, "pruner": pruner, "sweep": options}
    driver, ranks = drive(**settings), []
    while not driver.engine.over:
        if len(ranks) < min(2, driver.engine.slots_wanted):
            ranks.append(Rank(driver, rng.choice([0.6, 5])))
        rank = rng.choice(ranks)
        if rng.random() < 0.03:
            driver.kill()
            driver, ranks = drive(**settings), []
        elif rng.random() < 0.3:
            rank.store(1)
        elif rank.step == 8 or not rank.offer(rng.random(), last=rank.step == 7):
            driver.end(rank.number, "returned" if rank.step == 8 else "stopped")
            ranks.remove(rank)
    driver.engine.conclude()
    for trial in driver.state.study.ranking()[: options["keep_best"]]:
        assert driver.checkpoint_step(trial) == trial.best_report.step
        assert Path(driver.job.dir, trial.best_report.checkpoint).is_dir()


@pytest.mark.parametrize(("size", "taken"), [(0.5, [1]), (2.0, [1, 2, 3])])
def test_under_a_constraint_only_what_could_be_kept_is_taken(drive, size, taken):
    driver = drive(pruner="none", sweep={"keep_best": 1, "constraints": ["size < 1"]})
    driver.run({"val/loss": 0.1, "size": size})
    rank = Rank(driver, cost=100)
    for loss in (0.9, 0.8, 0.7):
        rank.offer(loss)
        rank.store()
    assert rank.taken == taken
