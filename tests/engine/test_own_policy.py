"""The engine applies whatever a policy answers, within the sweep's own rules."""

from sweep.policy.base import Continue, Pause, Policy, Start, Stop, Wait


class TakingTurns(Policy):
    """Starts two points, then gives each one step in turn."""

    def demand(self, view):
        return len(view.waiting) + 2 - len(view.record.trials)

    def next(self, view):
        if len(view.record.trials) < 2:
            return Start({"x": len(view.record.trials) / 2})
        return Continue(view.waiting[-1]) if view.waiting else Wait()

    def judge(self, view, report):
        return Pause(1, Stop())


def test_a_paused_trial_gives_up_its_slot_and_goes_on_from_its_checkpoint(drive):
    driver, turns = drive(policy=TakingTurns(), pruner={"pause": True}), []
    while not driver.engine.over:
        work = driver.begin()
        turns.append((work.number, work.step, work.checkpoint is not None))
        last = work.step == 1
        assert driver.report(work.number, work.step + 1, 1 / (work.step + 1), last=last) == last
        driver.end(work.number, "returned" if last else "stopped")
    assert turns == [(0, 0, False), (1, 0, False), (0, 1, True), (1, 1, True)]
    assert [(t.status, t.score) for t in driver.state.trials] == [("completed", 0.5)] * 2
    assert driver.engine.end.reason == "budget"


class Harsh(TakingTurns):
    def judge(self, view, report):
        return Stop()


def test_no_policy_prunes_a_trial_at_its_last_step(drive):
    driver = drive(policy=Harsh(), pruner={"max_steps": 1})
    assert driver.report(driver.begin().number, 1, 0.5, last=True)
    driver.end(0)
    assert driver.run(0.5, 0.4).status == driver.state.trials[0].status == "completed"
