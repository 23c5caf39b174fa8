"""The warnings that stand beside the winner: when each is given, and when it is not."""

from sweep.trial import messages as m


def test_a_grid_runs_whole_or_says_what_it_left_out(drive):
    space = {"a": "range(0, 5)", "b": "range(0, 5)"}
    assert drive(name="whole", searcher="grid", space=space).state.driver.trials == 25
    driver = drive(searcher="grid", space=space, sweep={"trials": 2})
    for _ in range(2):
        assert driver.warnings() == {}
        driver.run(0.5)
    assert "leaving out 23 of 25 points" in driver.warnings()["grid_cut_short"]


def test_what_trials_warn_of_outlives_the_driver_and_is_said_once(drive):
    driver = drive()
    driver.begin()
    for text in ["a", "a", *"bcdefgh"]:
        driver.engine.hear(0, m.Warned("no_gpu", text))
    driver.kill()
    assert [each["text"] for each in drive().state.warnings] == list("abcde")
