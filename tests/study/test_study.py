"""The ranking that is kept up to date, and the lists of names."""

import random

import pytest

from support.records import reported
from sweep.space import Constraint
from sweep.study.curve import noise_window
from sweep.study.names import listed_direction, pattern_name
from sweep.study.objective import Objective
from sweep.study.point import dominates
from sweep.study.reports import Reported
from sweep.study.run import Run
from sweep.study.study import Study

LOWEST, HIGHEST = Objective("loss", "min"), Objective("loss", "max")


def run(number, values, status="completed", objective=LOWEST):
    reports = [reported(number, step, x) for step, x in enumerate(values, 1)]
    return Run(number, {}, objective=objective, status=status, reports=reports)


def test_the_best_report_is_the_first_to_reach_the_best_finite_value():
    values = [None, 2, 1, 3, 1, 3]
    assert [run(0, values, objective=o).best_report.step for o in (LOWEST, HIGHEST)] == [3, 4]
    assert run(0, values[:1]).best_report is None


def test_only_a_scored_run_that_did_not_end_badly_can_win():
    study = Study(LOWEST)
    statuses = ["completed", "completed", "running", "pruned", "diverged", "failed", "timed_out"]
    for number, value in enumerate([None, 0.0, -1.0, 0.0, -9, -9, -9]):
        study.add(run(number, [value], statuses[number]))
    assert [each.number for each in study.ranking()] == [2, 1, 3]
    study.rescore(HIGHEST)
    assert [each.number for each in study.ranking()] == [1, 3, 2]


@pytest.mark.parametrize("others", [0, 1, 2])
@pytest.mark.parametrize("seed", range(3))
def test_after_every_change_it_ranks_as_a_sort_of_everything_would(seed, others):
    names, rng = ["loss", "b", "c"][: others + 1], random.Random(seed)
    further = tuple((name, "min") for name in names[1:])
    objective = Objective("loss", others=further, constraints=(Constraint("size < 4"),))
    study, rows = Study(objective), {}
    for _ in range(150):
        number = rng.randrange(len(study.runs) + 1) if rng.random() < 0.7 else len(study.runs)
        if number == len(study.runs):
            study.add(Run(number, {}, objective=objective))
        rows[number] = {name: float(rng.randrange(5)) for name in (*names, "size")}
        study.runs[number].add_report(Reported(number, 1, rows[number], time=0))
        study.runs[number].status = rng.choice(["running", "completed", "completed", "failed"])
        study.changed(number)
        able = {
            n: [row[name] for name in names]
            for n, row in rows.items()
            if row["size"] < 4 and study.runs[n].status != "failed"
        }
        order = sorted(able, key=lambda n: (able[n], n))
        assert [each.number for each in study.ranking()] == order
        front = [n for n in order if not any(dominates(each, able[n]) for each in able.values())]
        assert [each.number for each in study.front()] == (front if others else [])
        assert study.is_on_front(number) == (bool(others) and number in front)


def test_an_absent_metric_is_no_divergence():
    assert LOWEST.divergence(reported(0, 4, None)) == "loss is NaN or infinite at step 4"
    assert Objective("other").divergence(reported(0, 4, None)) is None


def test_the_window_follows_the_noise():
    rng, smooth = random.Random(0), [1 + 5 / step + step / 400 for step in range(1, 401)]

    def window(noise):
        return noise_window([value + rng.gauss(0, noise) for value in smooth])

    assert window(0) == window(0.001) == noise_window([1.0] * 400) == 1
    assert 1 < window(0.03) < window(1) == 100
    assert noise_window([rng.random() for _ in range(39)]) == 1


def test_a_huge_first_value_does_not_spoil_later_means():
    objective = Objective("loss", smooth=2)
    assert run(0, [1e30, 0.5, 0.25, 0.75], objective=objective).score == 0.375


@pytest.mark.parametrize(
    ("direction", "names"),
    [
        ("max", "val/acc valAccuracy eval_f1 macroF1 AUROC sacrebleu rougeL mAP@50 top5 r2 mIoU"),
        ("max", "episode_return val_acc.max neg_log_loss test_neg_mean_squared_error"),
        ("min", "val/loss top1_error dice_loss eval_wer latency_ms validation-logloss"),
        (None, "score accumulated grad_accum heatmap r f auction step"),
        (None, "neg_acc neg_loss accuracy_drop one_minus_acc error_reduction time_to_accuracy"),
    ],
)
def test_what_the_list_says_of_a_name(direction, names):
    found = {name: listed_direction(name) for name in names.split()}
    assert found == dict.fromkeys(names.split(), direction)


@pytest.mark.parametrize(
    ("pattern", "direction"),
    [
        (r"val loss (\S+)", "min"),
        (r"loss: \S+\s+acc: ([\d.]+)", "max"),
        (r"\bval_acc\b.*?(\d+\.\d+)", "max"),
        (r"(?i)(?:val|test) accuracy=(\S+), loss=(?P<loss>\S+)", "max"),
        (r"(\d+)% accuracy", "max"),
        (r"^(?P<wer>\S+)$", "min"),
        (r"Accuracy: \d+/\d+ \((\d+)%\)", "max"),
        (r"loss \S+ quality (\S+)", None),
    ],
)
def test_a_patterns_own_words_are_its_name(pattern, direction):
    assert listed_direction(pattern_name(pattern)) == direction
