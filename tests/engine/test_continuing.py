import pytest


def play(driver, reports=None):
    """Run one slot on fixed curves, to the end or until `reports` more have been made."""
    while not driver.engine.over:
        work, going = driver.begin(), True
        for step in range(work.step + 1, 5):
            if reports == 0:
                return driver.kill()
            reports = reports and reports - 1
            loss = (work.params["x"] - 0.3) ** 2 + 1 / step
            if not (going := driver.report(work.number, step, loss, checkpoint=step % 2 == 0)):
                break
        driver.end(work.number, "returned" if going else "stopped")
    return [(t.params, t.seed, t.status, [r.step for r in t.reports]) for t in driver.state.trials]


@pytest.mark.parametrize(
    "searcher", ["random", *(pytest.param(s, marks=pytest.mark.slow) for s in ("gp", "hebo"))]
)
def test_a_killed_sweep_tries_and_prunes_as_an_unbroken_one(drive, searcher):
    config = {"searcher": searcher, "sweep": {"trials": 16}}
    unbroken = play(drive(name="unbroken", **config))
    kills = 0
    while not (resumed := play(drive(name="killed", **config), reports=5)):
        kills += 1
    assert resumed == unbroken
    assert kills >= 3
    assert {status for _, _, status, _ in unbroken} == {"completed", "pruned"}


def test_time_is_counted_only_while_a_driver_runs(drive):
    driver = drive(sweep={"max_time": 100})
    driver.now += 60
    driver.engine.tick()
    driver.kill()
    driver = drive(sweep={"max_time": 100})
    driver.now += 39
    assert not driver.engine.over
    driver.now += 2
    assert driver.engine.over


def test_a_finite_space_ends_the_sweep(drive):
    driver = drive(slots=2, space={"a": [1, 2], "b": [3, 4]}, sweep={"trials": 10})
    tried = {tuple(driver.run(0.5).params.values()) for _ in range(4)}
    assert driver.engine.assign() is None
    assert (len(tried), driver.engine.over) == (4, True)


def test_a_thinking_searcher_delays_no_verdict(drive):
    driver = drive(slots=2)
    driver.begin()
    driver.searcher.busy = True
    assert driver.engine.assign() is None
    assert driver.report(0, 1, 0.5)
    driver.searcher.busy = False
    assert driver.begin().number == 1


def test_a_suggestion_made_ahead_is_made_again_once_stale(drive):
    driver = drive(slots=2)
    driver.run(0.5)
    assert driver.searcher.history[0].losses == []
    driver.now += 3600
    driver.begin()
    assert driver.searcher.asked == 4
    assert driver.searcher.history[0].status == "completed"


@pytest.mark.parametrize(("asked", "again"), [(False, 2), (True, 1)])
def test_failed_trials_run_again_on_request(drive, asked, again):
    driver = drive()
    driver.run(0.5)
    driver.end(driver.begin().number, "failed", cause="bug")
    driver.kill()
    driver = drive(sweep={"retry_failed": asked})
    assert driver.begin().number == again
