from types import SimpleNamespace

import pytest

from support.records import reported
from sweep.study.names import likely_direction
from sweep.study.objective import Objective

LOWEST, HIGHEST = Objective("loss", "min"), Objective("loss", "max")


def trial(number, score, status="completed"):
    return SimpleNamespace(number=number, score=score, status=status)


def test_the_best_report_is_the_first_to_reach_the_best_finite_value():
    reports = [reported(0, step, x) for step, x in enumerate([None, 2, 1, 3, 1, 3], 1)]
    assert [r.step for r in LOWEST.records(reports)] == [2, 3]
    assert (LOWEST.best_report(reports).step, HIGHEST.best_report(reports).step) == (3, 4)
    assert LOWEST.curve(reports[:3]) == [(2, 2), (3, 1)]
    assert LOWEST.best_report(reports[:1]) is None


def test_only_a_scored_trial_that_did_not_end_badly_can_win_and_the_earlier_wins_a_tie():
    bad = [trial(9, 0.0, status) for status in ("diverged", "failed", "timed_out")]
    trials = [trial(3, 0.0, "pruned"), trial(2, -1.0, "running"), trial(1, 0.0), trial(0, None)]
    assert [t.number for t in LOWEST.ranking(trials + bad)] == [2, 1, 3]
    assert [t.number for t in HIGHEST.ranking(trials + bad)] == [1, 3, 2]
    assert LOWEST.winner(bad) is None


def test_an_absent_metric_is_no_divergence():
    assert LOWEST.divergence(reported(0, 4, None)) == "loss is NaN or infinite at step 4"
    assert Objective("other").divergence(reported(0, 4, None)) is None


@pytest.mark.parametrize(
    ("direction", "names"),
    [
        ("max", "val/acc valAccuracy eval_f1 macroF1 AUROC sacrebleu rougeL mAP@50 top5 r2 mIoU"),
        ("min", "val/loss top1_error neg_acc dice_loss eval_wer accuracy_drop"),
        (None, "score accumulated grad_accum heatmap r f auction step"),
    ],
)
def test_what_a_name_suggests(direction, names):
    assert {name: likely_direction(name) for name in names.split()} == dict.fromkeys(
        names.split(), direction
    )
