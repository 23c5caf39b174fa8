"""Optuna names the same winner as the sweep, wherever its own rules would name another."""

import optuna
import pytest
from optuna.storages.journal import JournalFileBackend, JournalStorage

from support.sweeps import SPACE, recording
from sweep.record import events as ev
from sweep.space import parse_space
from sweep.views.optuna_study import write_storage

FRONT = {"metric": ["val/loss", "size"], "direction": ["min", "min"]}


@pytest.fixture
def export(tmp_path):
    """Records trials as (status, curve, other metrics, point), and gives the state and study."""

    def run(trials, **options):
        with recording(tmp_path / "sweep", sweep=options) as sweep:
            for status, curve, *rest in trials:
                metrics, point = (*rest, None)[:2] if rest else ({}, None)
                number = len(sweep.state.trials)
                repeat = len(sweep.state.study.members.get(point, ()))
                params = {"x": (number if point is None else point) / 10}
                sweep.add(
                    ev.TrialCreated, trial=number, params=params, seed=0, point=point, repeat=repeat
                )
                sweep.attempt(number, 0)
                for step, value in enumerate(curve, 1):
                    sweep.report(number, step, value, **metrics)
                if status != "running":
                    sweep.end(number, status)
        return sweep.state, study_of(sweep.state, tmp_path / "study.log")

    return run


def study_of(state, path):
    write_storage(state, parse_space(SPACE), "name", path)
    return optuna.load_study(study_name=None, storage=JournalStorage(JournalFileBackend(str(path))))


@pytest.mark.parametrize(
    ("options", "trials", "winner", "value"),
    [
        pytest.param(
            {"score": "best"}, [("completed", [3, 2]), ("pruned", [1, 5])], 1, 1, id="pruned winner"
        ),
        pytest.param(
            {"score": "best"}, [("completed", [3, 2]), ("running", [1])], 1, 1, id="running winner"
        ),
        pytest.param(
            {"score": "last"},
            [("pruned", [1]), ("running", [1]), ("completed", [0, 2])],
            2,
            2,
            id="last, with trials cut short",
        ),
        pytest.param(
            {"score": "last"}, [("pruned", [2]), ("pruned", [1])], 1, 1, id="last, none completed"
        ),
        pytest.param({}, [("failed", [1]), ("completed", [2])], 1, 2, id="failed leader"),
        pytest.param(
            {"constraints": ["size < 5"]},
            [("completed", [1], {"size": 5}), ("completed", [1]), ("pruned", [2], {"size": 4})],
            2,
            2,
            id="infeasible and unmeasured leaders",
        ),
        pytest.param(
            {"repeats": 2},
            [("completed", [1]), ("completed", [2]), ("completed", [4], {}, 1)],
            1,
            3,
            id="incomplete point",
        ),
    ],
)
def test_the_best_trial_is_ours(export, options, trials, winner, value):
    state, study = export(trials, **options)
    assert study.best_trial.number == state.best.number == winner
    assert study.best_value == value
    assert [t.user_attrs["status"] for t in study.trials] == [trial[0] for trial in trials]


@pytest.mark.parametrize("direction", ["min", "max"])
@pytest.mark.parametrize("score", [0.0, 0.9])
def test_a_tie_follows_the_ranking(export, tmp_path, monkeypatch, direction, score):
    state, _ = export([("completed", [score])] * 3, direction=direction)
    monkeypatch.setattr(state.study, "ranking", lambda: [state.trials[n] for n in (1, 2, 0)])
    study = study_of(state, tmp_path / "tie.log")
    assert (study.best_trial.number, study.best_value) == (1, score)
    assert [t.state.name for t in study.trials] == ["COMPLETE"] * 3
    assert [t.value for t in study.trials] == pytest.approx([score] * 3, rel=1e-15)
    assert [t.user_attrs["score"] for t in study.trials] == [score] * 3


def test_a_trial_that_ranks_lower_with_a_better_value_does_not_win(export, tmp_path, monkeypatch):
    state, _ = export([("completed", [1]), ("completed", [2])])
    monkeypatch.setattr(state.study, "ranking", lambda: state.trials[::-1])
    assert study_of(state, tmp_path / "other.log").best_trial.number == 1


@pytest.mark.parametrize(
    ("options", "trials"),
    [
        ({"constraints": ["size < 5"]}, [("completed", [1], {"size": 9})]),
        ({"repeats": 2}, [("completed", [1])]),
    ],
)
def test_there_is_no_best_trial_without_a_winner(export, options, trials):
    state, study = export(trials, **options)
    assert state.best is None
    with pytest.raises(ValueError, match="No (feasible )?trials are completed"):
        _ = study.best_trial


@pytest.mark.parametrize(
    ("options", "trials", "front"),
    [
        pytest.param(
            {"score": "best", "constraints": ["size > 0"]},
            [
                ("completed", [0], {"size": 0}),
                ("pruned", [1], {"size": 9}),
                ("running", [5], {"size": 1}),
                ("completed", [5], {"size": 2}),
                ("completed", [3], {"size": 3}),
                ("completed", [3], {"size": 3}),
            ],
            {1, 2, 4, 5},
            id="pruned, running, infeasible and equal",
        ),
        pytest.param(
            {"repeats": 2},
            [
                ("completed", [1], {"size": 9}),
                ("completed", [3], {"size": 9}, 0),
                ("completed", [5], {"size": 1}),
                ("completed", [5], {"size": 1}, 2),
                ("completed", [0], {"size": 0}),
            ],
            {0, 2},
            id="one run stands for each whole point",
        ),
        pytest.param(
            {"score": "last"},
            [("pruned", [1], {"size": 1}), ("completed", [2], {"size": 2})],
            {1},
            id="last, with a trial cut short",
        ),
    ],
)
def test_the_best_trials_are_our_front(export, options, trials, front):
    state, study = export(trials, **FRONT, **options)
    assert {t.number for t in study.best_trials} == {t.number for t in state.study.front()} == front
