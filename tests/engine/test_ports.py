"""Trials that find a port taken."""

TAKEN = {"kind": "failed", "cause": "DistNetworkError: port: 23456, name: EADDRINUSE"}


def test_it_runs_again_once_its_neighbour_has_ended(drive):
    driver = drive(slots=2, sweep={"trials": 2})
    driver.begin(), driver.begin()
    driver.end(1, **TAKEN)
    assert driver.engine.assign() is None
    driver.report(0, 1, 0.5)
    driver.end(0)
    assert (driver.run(0.4).number, driver.state.best.number) == (1, 1)


def test_so_it_does_if_the_neighbour_has_only_just_left(drive):
    driver = drive(slots=2, sweep={"trials": 2})
    driver.begin(), driver.begin()
    driver.now += 1
    driver.report(0, 1, 0.5)
    driver.end(0)
    driver.end(1, **TAKEN)
    assert driver.run(0.4).number == 1


def test_a_port_that_no_trial_holds_fails_them(drive):
    driver = drive(slots=2, sweep={"trials": 2})
    driver.begin(), driver.begin()
    driver.end(1, **TAKEN)
    driver.now += 1
    driver.end(0, **TAKEN)
    driver.run(**TAKEN)
    assert [trial.status for trial in driver.state.trials] == ["failed", "failed"]
