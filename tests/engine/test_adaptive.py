"""`pruner=adaptive`, through the real engine and planner."""

import math
import random
from statistics import fmean

import pytest

from sweep.policy.history import observe

SPACE = {"x": "interval(0, 1)", "y": "interval(0, 1)"}


def bowl(params, steps=27):
    level = (params["x"] - 0.3) ** 2 + (params["y"] - 0.7) ** 2
    return [level + 0.3 / step for step in range(1, steps + 1)]


def adaptive(drive, space=SPACE, searcher="gp", pause="auto", name="sweep", **options):
    pruner = {"name": "adaptive", "pause": pause}
    return drive(name=name, searcher=searcher, pruner=pruner, space=space, sweep=options)


def steps_of(state):
    return sum(len(trial.reports) for trial in state.trials)


@pytest.mark.parametrize("pause", [True, False])
@pytest.mark.parametrize("direction", ["min", "max"])
def test_it_finds_the_optimum_and_finishes_it(drive, pause, direction):
    sign = 1 if direction == "min" else -1
    driver = adaptive(drive, pause=pause, trials=25, direction=direction)
    driver.sweep(lambda params: [sign * loss for loss in bowl(params)])
    best = driver.state.best
    assert best.status == "completed" and driver.checkpoint_step(best) == 27
    assert math.dist(best.params.values(), (0.3, 0.7)) < 0.12
    assert len(driver.state.trials) == 25 and all(t.finished for t in driver.state.trials)
    assert steps_of(driver.state) < 25 * 27 / 2


def test_it_beats_random_search_with_asha_in_the_same_time(drive):
    space = SPACE | {f"z{index}": "interval(0, 1)" for index in range(2)}

    def score(searcher, pruner, seed):
        options = {"trials": 1000, "max_time": 200, "seed": seed}
        config = {"searcher": searcher, "pruner": pruner, "space": space, "sweep": options}
        driver = drive(name=f"{pruner}{seed}", **config)
        driver.sweep(lambda p: [loss + (p["z0"] - p["z1"]) ** 2 for loss in bowl(p)])
        return driver.state.best.score

    ours = fmean(score("gp", "adaptive", seed) for seed in range(3))
    assert ours < fmean(score("random", "asha", seed) for seed in range(3))


@pytest.mark.parametrize("seed", range(2))
def test_under_a_time_limit_it_starts_no_whole_run_that_cannot_finish(drive, seed):
    driver = adaptive(drive, trials=1000, max_time=150, seed=seed, score="last")
    driver.sweep(bowl)
    assert driver.state.best.status == "completed" and 115 < driver.state.time_used <= 150
    assert all(trial.finished for trial in driver.state.trials)


@pytest.mark.parametrize("seed", range(2))
def test_where_a_best_report_can_win_it_starts_what_has_time_for_half(drive, seed):
    driver = adaptive(drive, trials=1000, max_time=150, seed=seed)
    driver.sweep(bowl)
    assert driver.state.time_used > 150 - 27 * 0.6
    assert all(trial.finished or len(trial.reports) >= 13 for trial in driver.state.trials)


def test_a_limit_too_short_for_any_trial_is_used_up_all_the_same(drive):
    driver = adaptive(drive, trials=1000, max_time=20)
    driver.sweep(bowl)
    assert driver.engine.out_of_time


def test_it_copes_with_conditions_choices_failures_nan_and_unequal_lengths(drive):
    space = SPACE | {
        "kind": "choice(a, b, c)",
        "epochs": "choice(4, 12)",
        "beta": {"low": 0, "high": 1, "when": {"kind": "b"}},
    }

    def curve(params):
        if params["kind"] == "a":
            return [ValueError()] if params["x"] > 0.5 else [5.0, None]
        return [loss + params.get("beta", 2) for loss in bowl(params, params["epochs"])]

    driver = adaptive(drive, space, trials=40, max_initial_failures=0)
    driver.sweep(curve)
    best, later = driver.state.best, driver.state.trials[20:]
    assert (best.status, best.params["kind"]) == ("completed", "b") and best.params["beta"] < 0.2
    assert sum(trial.params["kind"] == "a" for trial in later) < len(later) / 3


@pytest.mark.parametrize("losses", [[1.0], [1.0] * 5, [1e300, -1e300, 0.0]])
def test_curves_that_teach_nothing_do_no_harm(drive, losses):
    driver = adaptive(drive, trials=14)
    driver.sweep(lambda params: losses)
    assert len(driver.state.trials) == 14 and driver.state.best.score == min(losses)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_clock_that_jumps_back_gives_no_trial_a_negative_pace(drive):
    driver = adaptive(drive, trials=14, max_time=10**5)

    def pace(params):
        driver.slept -= 1000 * (len(driver.state.trials) < 4)
        return 1.0

    driver.sweep(bowl, pace=pace)
    assert driver.state.best.status == "completed"
    assert min(observe(driver.state, trial).seconds for trial in driver.state.trials) >= 0


@pytest.mark.parametrize("score", ["last", "returned"])
def test_a_score_that_needs_a_whole_run_gets_one(drive, score):
    driver = adaptive(drive, trials=15, score=score)
    while not driver.engine.over:
        work = driver.begin()
        losses = bowl(work.params, 9)
        steps = range(work.step + 1, 10)
        if all(driver.report(work.number, n, losses[n - 1], last=n == 9) for n in steps):
            driver.end(work.number, returned=losses[-1])
        else:
            driver.end(work.number, "stopped")
    assert driver.state.best.status == "completed" and driver.state.best.score < 0.1


@pytest.mark.parametrize("searcher", ["gp", "grid", "random", "tpe"])
def test_a_finite_space_is_tried_once_whoever_proposes(drive, searcher):
    space = {"x": "range(0, 1, 0.3)", "y": "range(0.1, 1, 0.3)"}
    driver = adaptive(drive, space, searcher, trials=30)
    driver.sweep(bowl)
    assert len({tuple(t.params.values()) for t in driver.state.trials}) == 12
    assert (driver.state.best.params, len(driver.state.trials)) == ({"x": 0.3, "y": 0.7}, 12)


def test_first_points_come_first_even_past_the_warm_up(drive):
    points = [{"x": index / 10, "y": 0.5} for index in range(10)]
    driver = adaptive(drive, trials=12, first_points=points)
    driver.sweep(bowl)
    assert [trial.params for trial in driver.state.trials[:10]] == points


def test_no_report_waits_for_the_model(drive):
    driver = adaptive(drive, pause=False, trials=20)
    driver.sweep(bowl, until=lambda: len(driver.state.trials) == 10)
    work = driver.begin()
    driver.searcher.busy, asked = True, driver.searcher.asked
    assert work.step == 0 and not driver.report(work.number, 1, 9.0)
    assert driver.searcher.asked == asked
    driver.end(work.number, "stopped")
    assert driver.engine.assign() is None and not driver.engine.over


def test_it_hedges_with_random_points_once_the_model_has_stopped_gaining(drive):
    """A narrow well that a smooth model cannot foresee, beside a plateau that it settles on."""

    def curve(params):
        level = -1 if abs(params["x"] - 0.85) < 0.03 else max(params["x"] - 0.3, 0)
        return [level + 0.1 / step for step in range(1, 10)]

    found = 0
    for seed in range(3):
        driver = adaptive(drive, name=str(seed), trials=100, seed=seed)
        driver.sweep(curve, until=lambda: driver.state.best and driver.state.best.score < 0)  # noqa: B023
        found += driver.state.best.score < 0
    assert found == 3


def test_a_resumed_and_a_warm_started_sweep_know_the_earlier_trials(drive, tmp_path):
    first = adaptive(drive, trials=20)
    first.sweep(bowl, until=lambda: len(first.state.trials) == 14)
    first.kill()
    again = adaptive(drive, trials=20)
    again.sweep(bowl)
    assert len(again.state.trials) == 20 and again.state.best.status == "completed"
    warm = adaptive(drive, name="warm", trials=4, seed=1, warm_start=str(tmp_path / "sweep"))
    warm.sweep(bowl)
    assert warm.state.best.status == "completed" and warm.state.best.score < 0.1


def by_default(drive, space=SPACE, **options):
    """Start a sweep whose budget is a time, with every other default."""
    options = {"metric": "val/loss", "trials": None, "baseline": False} | options
    return drive(searcher="gp", textbook=False, pruner="auto", space=space, sweep=options)


def lengths(driver):
    return [len(trial.reports) for trial in driver.state.trials]


def scattered(params):
    """A number from 0 to 1 that no model can tell from the point."""
    return random.Random(str(params)).random()


def test_under_a_time_it_cuts_early_and_pauses_none(drive):
    driver = by_default(drive, max_time=450)
    driver.sweep(bowl)
    trials = driver.state.trials
    assert lengths(driver)[:3].count(2) == 1 and len(trials) > 1.5 * 450 / 27
    assert not any(attempt.paused for trial in trials for attempt in trial.attempts)
    assert driver.state.best.status == "completed" and driver.state.best.score < 0.03


def test_a_time_that_outlasts_the_trials_leaves_the_rungs_to_be_earned(drive):
    options = {"metric": "val/loss", "trials": 10, "max_time": 10_000}
    driver = drive(searcher="gp", textbook=False, pruner="adaptive", space=SPACE, sweep=options)
    driver.sweep(bowl)
    assert lengths(driver)[:3] == [27] * 3 and 3 <= min(lengths(driver)) < 27


@pytest.mark.parametrize("seed", range(2))
def test_it_finds_out_that_slow_starters_win(drive, seed):
    def curve(params):
        floor = scattered(params)
        return [floor + 3 * (1 - floor) * (1 - step / 9) for step in range(1, 10)]

    driver = by_default(drive, max_time=200, seed=seed)
    driver.sweep(curve)
    assert lengths(driver)[-10:].count(9) >= 6 and driver.state.best.score < 0.2


def test_it_stops_cutting_where_the_first_reports_are_noise(drive):
    def curve(params):
        noise = 1 + 0.01 * scattered([params])
        return [noise] * 6 + [scattered(params)] * 3

    driver = by_default(drive, max_time=200)
    driver.sweep(curve)
    assert sum(lengths(driver)[-10:]) > 60


def test_it_spends_its_points_where_a_constraint_holds(drive):
    driver = by_default(drive, max_time=150, constraints=["size <= 1.5"])
    driver.sweep(lambda p: [{"val/loss": loss, "size": 2 - p["x"]} for loss in bowl(p, 9)])
    best = driver.state.best
    assert 0.5 <= best.params["x"] < 0.6 and abs(best.params["y"] - 0.7) < 0.12


def test_it_fills_a_front(drive):
    objectives = {"metric": ["val/loss", "size"], "direction": ["min", "min"]}
    driver = by_default(drive, max_time=250, **objectives)
    driver.sweep(lambda p: [{"val/loss": loss, "size": 2 - p["x"]} for loss in bowl(p, 9)])
    front = [trial.params for trial in driver.state.study.front()]
    close = [point["x"] for point in front if abs(point["y"] - 0.7) < 0.15]
    assert len(close) >= 6 and min(close) < 0.5 and max(close) > 0.85


def test_it_cuts_first_runs_and_gives_its_winner_every_repeat(drive):
    driver = by_default(drive, max_time=400, repeats=3, repeat_key="fold")
    driver.sweep(lambda p: [loss + p["fold"] + 0.01 * scattered(p) for loss in bowl(p, 9)])
    best = driver.state.best
    assert [run.status for run in best.runs] == ["completed"] * 3 and best.score < 1.06
    assert len(driver.state.study.members) > 1.3 * 400 / 27
    assert all(trial.finished for trial in driver.state.trials)


def test_a_swept_length_tells_it_what_can_finish_in_time(drive):
    driver = by_default(drive, SPACE | {"epochs": "choice(4, 40)"}, max_time=300, score="last")
    driver.sweep(lambda params: bowl(params, params["epochs"]))
    assert driver.state.time_used > 280 and all(t.finished for t in driver.state.trials)
