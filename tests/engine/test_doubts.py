"""The warnings that stand beside the winner: when each is given, and when it is not."""

import pytest

from sweep.trial import messages as m

FILE = ("", "/project/best.pt")


@pytest.mark.parametrize(
    ("options", "warned"),
    [
        ({"metric": "val/f1"}, True),
        ({"metric": None}, True),
        ({"metric": "val/f1", "direction": "min"}, False),
        ({"metric": "val/loss"}, False),
    ],
)
def test_a_name_that_suggests_the_other_direction(drive, options, warned):
    driver = drive(sweep=options)
    driver.run({"val/f1": 0.7, "val/loss": 0.4}, returned=0.7)
    assert ("sweep.direction=max" in driver.warnings().get("direction", "")) == warned


def test_a_returned_mean_or_test_result_is_traced_to_its_metric(drive):
    folds, tested = (drive(name=name, sweep={"metric": None}) for name in "ab")
    folds.fit(*([{"loss": 1 - x, "acc": x}] for x in (0.2, 0.6)), returned=0.4 + 1e-9)
    tested.run(0.3, returned=0.7, final={"test/f1": 0.7})
    assert "comes from test/f1" in tested.warnings()["direction"]
    assert folds.state.best.returned.source == "loss"  # which had this very value
    folds.fit(*([{"loss": 1 - x, "acc": x}] for x in (0.1, 0.4)), returned=0.25)
    assert "comes from acc" in folds.warnings()["direction"]


def test_evidence_that_comes_after_a_score_only_warns(drive):
    driver = drive(pruner="none")
    driver.run(0.5)
    assert driver.report(driver.begin().number, 1, 0.4, maximised={"val/loss": "EarlyStopping"})
    assert driver.warnings()["direction"].startswith("EarlyStopping says")


@pytest.mark.parametrize(
    ("fits", "returned", "said"),
    [
        ([[0.1, 0.9, 0.9]], 0.63, "sweep.score=returned"),  # folds that we cannot see
        ([[0.1, 0.5, 0.9]], 0.5, "sweep.score=returned"),
        ([[0.1, 0.5, 0.9]], 1.3, "sweep.score=returned"),
        ([[0.9, 0.5, 0.1]], 0.95, None),
        ([[0.1, 0.9, 0.8]], 0.8, None),
        ([[0.1, 0.9]], 97.5, None),
        ([[0.0, 0.9]], 0.0, None),
        ([[0.9], [0.1]], None, None),
        ([[0.1], [0.9]], 97.5, "another quantity"),
        ([[]], 0.0, "as an exit code would"),
        ([[]], 0.5, None),
    ],
)
def test_a_score_that_may_be_the_wrong_number(drive, fits, returned, said):
    driver = drive(pruner="none")
    driver.fit(*fits, returned=returned)
    if not fits[0]:
        driver.fit(*fits, returned=returned)
    warnings = driver.warnings()
    assert said in warnings["score"] if said else warnings == {}


def test_pooled_fits_are_doubted_once_their_mean_names_another_winner(drive):
    driver = drive(pruner="none")
    driver.fit([0.1], [0.9])
    driver.fit([0.2], [0.9])
    assert driver.warnings() == {}
    driver.fit([0.3], [0.3])
    assert "luckiest one wins" in driver.warnings()["score"]


def test_early_stopping_is_no_unequal_plan(drive):
    driver = drive()
    driver.run(0.3, 0.2, 0.25, 0.25)
    driver.run(0.3, 0.2, 0.15, 0.1, 0.2, 0.2)
    assert driver.run(0.9, 0.9).status == "pruned"
    assert driver.warnings() == {}


def test_a_lone_finisher_among_ten_is_doubted_until_another_finishes(drive):
    driver = drive()
    driver.run(*[0.1] * 8)
    driver.end(driver.begin().number, "failed")
    for _ in range(8):
        assert driver.warnings() == {}
        driver.run(*[0.9 + len(driver.state.trials)] * 8)
    assert driver.warnings()["early_ranks"].endswith("pruner.grace=4")
    driver.run(*[0.0] * 8)
    assert driver.warnings() == {}


@pytest.mark.parametrize(
    ("key", "lengths", "said"),
    [
        ("train.num_epochs", [4], "train.num_epochs is swept"),
        ("budget", [2], "budget is swept"),
        ("batch_size", [4], "batch_size is swept"),
        ("batch_size", [4, 4], None),
        ("interval", [4, 7], "from 4 to 7 steps"),
        ("warmup_steps", [4, 4], None),
    ],
)
def test_unequal_lengths_without_progress(drive, key, lengths, said):
    driver = drive(searcher="grid", space={key: [2, 20, 200]})
    driver.run(*(0.1 / step for step in range(1, lengths[0] + 1)))
    driver.run(0.9, 0.9)
    if len(lengths) > 1:
        driver.run(*(0.05 / step for step in range(1, lengths[1] + 1)))
    warnings = driver.warnings()
    assert said in warnings["unequal_lengths"] if said else warnings == {}


def test_a_hard_exit_ends_well_unless_the_trial_is_known_to_be_short(drive):
    driver = drive(pruner="none")
    assert driver.run(0.1, cause="exited").status == "completed"
    assert driver.warnings() == {}
    assert driver.run(0.5, 0.4, cause="exited").status == "completed"
    assert "after step 1, and another trial ran for 2" in driver.warnings()["early_exit"]
    assert driver.run(0.0, cause="exited").status == "failed"


def test_a_grid_runs_whole_or_says_what_it_left_out(drive):
    space = {"a": "range(0, 5)", "b": "range(0, 5)"}
    assert drive(name="whole", searcher="grid", space=space).state.driver.trials == 25
    driver = drive(searcher="grid", space=space, sweep={"trials": 2})
    for _ in range(2):
        assert driver.warnings() == {}
        driver.run(0.5)
    assert "leaving out 23 of 25 points" in driver.warnings()["grid_cut_short"]


def test_a_file_is_shared_only_by_trials_that_overlap_on_one_disk(drive):
    driver = drive(slots=2, pruner="none")
    driver.begin()
    driver.engine.hear(0, m.Wrote([FILE]))
    driver.end(0, returned=0.5)
    driver.begin(), driver.begin()
    driver.engine.hear(1, m.Wrote([FILE, ("a", "/tmp/x")]))
    driver.engine.hear(2, m.Wrote([("b", "/tmp/x")]))
    driver.end(1, returned=0.4)
    assert driver.warnings() == {}
    driver.engine.hear(2, m.Wrote([FILE]))
    assert "Trials 1 and 2 both wrote /project/best.pt" in driver.warnings()["shared_file"]


def test_what_trials_warn_of_outlives_the_driver_and_is_said_once(drive):
    driver = drive()
    driver.begin()
    for text in ["a", "a", *"bcdefgh"]:
        driver.engine.hear(0, m.Warned("resume", text))
    driver.kill()
    assert [doubt["text"] for doubt in drive().state.warnings] == list("abcde")
