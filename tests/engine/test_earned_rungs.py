"""`pruner.grace=auto`, through the engine."""

import math

import pytest

from sweep.policy.earned_rungs import EarnedRungs, agreement

either_way = pytest.mark.parametrize("progress", [True, False])


@pytest.fixture
def start(drive):
    def start(pruner="auto", space=None, slots=1, name="sweep", **options):
        space, options = space or {"x": "interval(0, 1)"}, {"trials": 999} | options
        options = {"metric": "loss", "baseline": False} | options
        return drive(slots, name, textbook=False, pruner=pruner, space=space, sweep=options)

    return start


def falling(floor, steps=27):
    return [floor + 0.5**step for step in range(1, steps + 1)]


def train(sweep, curve, progress=False, untrained=0, **metrics):
    """Run the next trial, whose curve may follow its point. Gives the step of its cut, if any."""
    work = sweep.begin()
    curve = curve(work.params) if callable(curve) else curve
    for step, loss in enumerate(curve, 1):
        share = (step - untrained) / (len(curve) - untrained) if progress else None
        if not sweep.report(work.number, step, {"loss": loss} | metrics, False, progress=share):
            sweep.end(work.number, "stopped")
            return step
    sweep.end(work.number)
    return None


def earn(sweep, steps=27, **how):
    assert [train(sweep, falling(floor, steps), **how) for floor in (1, 2, 3)] == [None] * 3


@either_way
@pytest.mark.parametrize(("steps", "cut"), [(27, 3), (36, 4), (4, 2)])
def test_the_fourth_trial_is_the_first_to_be_cut_at_a_ninth(start, progress, steps, cut):
    earn(sweep := start(), steps, progress=progress)
    assert train(sweep, falling(4, steps), progress) == cut


def test_a_trial_that_falls_behind_later_is_cut_at_a_third(start):
    earn(sweep := start())
    assert train(sweep, falling(2)) == 3
    assert train(sweep, [1.9] * 27) == 9


def test_running_trials_earn_nothing(start):
    sweep = start(slots=4)
    train(sweep, falling(1))
    for floor in (2, 3, 4):
        number = sweep.begin().number
        assert all(sweep.report(number, s, {"loss": v}) for s, v in enumerate(falling(floor), 1))


def test_a_rung_that_misorders_the_finished_cuts_nobody(start):
    sweep = start()
    for early, end in (2, 1), (1.5, 1.4), (1.4, 1.3):
        train(sweep, [early] * 4 + [end] * 23)
    assert train(sweep, [5] * 27) == 9


def test_a_rung_stops_cutting_once_it_misorders(start):
    earn(sweep := start(score="last"))
    assert train(sweep, [9] * 27) == 3
    assert train(sweep, [0.9] * 26 + [20]) is None
    assert train(sweep, [9] * 27) is None


def test_a_trial_that_gains_fast_enough_to_pass_the_leader_is_spared(start):
    earn(sweep := start())
    assert train(sweep, [9, 6, 4.5, *falling(0, 24)]) == 3
    assert train(sweep, [9, 7, 4.5, *falling(0, 24)]) is None


def test_a_trial_that_stands_as_the_leader_did_is_spared(start):
    sweep = start()
    for floor in 1, 2, 3:
        train(sweep, [floor + 1] * 26 + [floor])
    for _ in range(4):  # ahead at the rung, and then no better
        assert train(sweep, [1.5] * 27) is None
    assert train(sweep, [2] * 27) is None
    assert train(sweep, [2.1] * 27) == 3


def test_one_bad_report_at_a_rung_cuts_nobody(start):
    earn(sweep := start())
    assert train(sweep, [0.9, 0.8, 9, *[0.5] * 24]) is None


@either_way
def test_nobody_is_cut_before_training(start, progress):
    sweep = start()
    for floor in 1, 2, 3:
        train(sweep, [4 + floor / 100, *falling(floor, 5)], progress, untrained=1)
    assert train(sweep, [4.5, *falling(0, 5)], progress, untrained=1) is None
    assert train(sweep, [4.5] * 6, progress, untrained=1) == 2


@either_way
def test_a_swept_length_has_its_own_ninth(start, progress):
    lengths = [{"epochs": epochs} for epochs in (18, 18, 18, 36, 27)]
    space = {"x": "interval(0, 1)", "epochs": [18, 27, 36]}
    earn(sweep := start(space=space, first_points=lengths), 18, progress=progress)
    assert [train(sweep, falling(4, steps), progress) for steps in (36, 27)] == [4, 3]


@pytest.mark.parametrize("ending", ["infeasible", "diverged"])
def test_a_point_that_cannot_win_is_no_rival(start, ending):
    sweep = start(constraints=["size <= 1"])
    for floor in 1, 2, 3:  # the size changes, so a large one is not hopeless
        work = sweep.begin()
        for step, loss in enumerate(falling(floor), 1):
            sweep.report(work.number, step, {"loss": loss, "size": 1 / step})
        sweep.end(work.number)
    for _ in range(4):
        infeasible = ending == "infeasible"
        train(sweep, falling(0) if infeasible else [*falling(0, 12), None], size=2 * infeasible)
    assert train(sweep, falling(1.2), size=0) is None
    assert train(sweep, falling(4), size=0) == 3


def test_a_steady_broken_constraint_is_cut_once_three_have_shown_that(start):
    sweep = start(constraints=["size <= 1"])
    assert [train(sweep, falling(1), size=size) for size in (0, 2, 2, 2)] == [None, None, None, 3]
    assert sweep.state.trials[3].reason == "constraint"


def test_with_two_objectives_only_a_trial_behind_on_both_is_cut(start):
    sweep = start(metric=["loss", "latency"])
    for floor in 1, 2, 3:
        train(sweep, falling(floor), latency=10 - floor)
    assert train(sweep, falling(4), latency=1) is None
    assert train(sweep, falling(5), latency=20) == 3


def test_with_repeats_it_waits_for_three_whole_points(start):
    sweep = start(repeats=2, equal_repeats=True)
    assert [train(sweep, falling(floor)) for floor in (1, 1, 2, 2, 3, 3, 4)] == [None] * 6 + [3]


def test_a_trial_that_is_behind_can_be_paused_instead(start):
    earn(sweep := start({"pause": True}))
    number = sweep.begin().number
    going_on = [sweep.report(number, step, {"loss": 9}) for step in (1, 2, 3)]
    assert (going_on, sweep.state.trials[number].status) == ([True, True, False], "paused")


def test_adaptive_cuts_only_after_three_have_finished(start):
    sweep = start("adaptive", trials=12)
    sweep.sweep(lambda point: [{"loss": loss} for loss in falling(9 * point["x"])])
    statuses = [trial.status for trial in sweep.state.trials]
    assert statuses[:3] == ["completed"] * 3 and "pruned" in statuses
    assert sweep.state.best.params["x"] == min(trial.params["x"] for trial in sweep.state.trials)


def test_a_decision_reads_no_more_trials_in_a_longer_sweep(start, monkeypatch):
    for limit in "_MOST_FINISHED", "_MOST_RIVALS", "_MOST_RUNS":
        monkeypatch.setattr(f"sweep.policy.earned_rungs.{limit}", 5)
    sweep, reads, counts, real = start(), [], [], EarnedRungs._losses_at
    monkeypatch.setattr(EarnedRungs, "_losses_at", lambda *args: reads.append(1) or real(*args))
    for number in range(30):
        reads.clear()
        assert train(sweep, falling(-number, 4)) is None
        counts.append(len(reads))
    assert counts[-1] == counts[10] > 0


def test_a_pair_counts_by_its_final_gap():
    assert agreement([(2, 0.0), (1, 0.1), (3, 10.0)]) == pytest.approx(0.99)
    assert agreement([(1, 5), (2, 5)]) == agreement([(1, 5), (1, 6)]) == 0


def boosting(point):
    """A low rate starts slowly and ends lowest."""
    rate = 0.05 ** point["x"]
    return [2.5 + 4.5 * rate + 22 * (1 - 0.7 * rate) ** rounds for rounds in range(1, 121)]


def warming_up(point):
    warmup, gap = 4 * point["x"], 1.0
    gaps = [gap := gap * (1 - 0.3 * min(1, epoch / (warmup + 1))) for epoch in range(1, 13)]
    return [0.3 - 0.05 * warmup + each * (0.7 + 0.05 * warmup) for each in gaps]


def evaluated_first(point):
    """A wider model is worse only before its training."""
    return [1 + (3.42 + point["x"] / 100) * (0.9 - 0.2 * point["x"]) ** n for n in range(6)]


def four_epochs(point):
    """A higher rate is behind after one epoch only."""
    return [1 + point["x"], *(math.exp(-epoch * point["x"] / 4) for epoch in (1, 2, 3))]


@either_way
@pytest.mark.parametrize("curve", [boosting, warming_up, evaluated_first, four_epochs])
def test_a_slow_starter_wins_which_textbook_asha_cuts(start, curve, progress):
    points = [{"x": x} for x in (0.0, 0.2, 0.4, 0.1, 0.75, 0.3)]
    for grace, wins in ("auto", True), (1, False):
        sweep = start({"grace": grace}, name=str(grace), first_points=points)
        for _ in points:
            train(sweep, curve, progress, untrained=curve is evaluated_first)
        assert (sweep.state.best.number == 4) == wins


def test_a_lucky_first_fold_does_not_cut_a_steady_point(start):
    sweep = start(repeats=3, trials=4)
    for folds in (0.1, 0.9, 0.9), (0.15, 0.8, 0.8), (0.2, 0.7, 0.7), (0.3, 0.3, 0.3):
        assert [train(sweep, falling(fold), progress=True) for fold in folds] == [None] * 3
    assert sweep.state.best.score == pytest.approx(0.3)
