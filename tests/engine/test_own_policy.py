"""The engine applies whatever a scheduler answers, within the sweep's own rules."""

from sweep.policy.base import Continue, Pause, Start, Wait


class TakingTurns:
    """Starts two points, then gives each one step in turn."""

    def demand(self, state):
        return len(state.waiting) + 2 - len(state.record.trials)

    def next(self, state):
        if len(state.record.trials) < 2:
            return Start({"x": len(state.record.trials) / 2})
        return Continue(state.waiting[-1]) if state.waiting else Wait()

    def judge(self, state, report):
        return Pause(1, "stop")


def test_a_paused_trial_gives_up_its_slot_and_goes_on_from_its_checkpoint(drive):
    driver, turns = drive(scheduler=TakingTurns(), pruner={"pause": True}), []
    while not driver.engine.over:
        work = driver.begin()
        turns.append((work.number, work.step, work.checkpoint is not None))
        last = work.step == 1
        assert driver.report(work.number, work.step + 1, 1 / (work.step + 1), last=last) == last
        driver.end(work.number, "returned" if last else "stopped")
    assert turns == [(0, 0, False), (1, 0, False), (0, 1, True), (1, 1, True)]
    assert [(t.status, t.score) for t in driver.state.trials] == [("completed", 0.5)] * 2
    assert driver.engine.exhausted


class Harsh(TakingTurns):
    def judge(self, state, report):
        return "stop"


def test_no_scheduler_prunes_a_trial_at_its_last_step(drive):
    driver = drive(scheduler=Harsh(), pruner={"max_steps": 1})
    assert driver.report(driver.begin().number, 1, 0.5, last=True)
    driver.end(0)
    assert driver.run(0.5, 0.4).status == driver.state.trials[0].status == "completed"
