"""How a tracker's calls, of one value each, are put together into reports."""

import pytest

from sweep.integrations.logs import Logs
from sweep.trial.session import CurrentTrial, Session

BOTH = [{"loss": epoch, "acc": epoch} for epoch in range(3)]


def reports(names, numbered, metric="loss", others=("acc",)):
    sent = []

    def submit(step, metrics, *_):
        sent.append(metrics)
        return True

    logs = Logs(Session(CurrentTrial(), submit, metric, other_metrics=others))
    for epoch in range(3):
        for name in names:
            for source in ("tensorboard", "wandb"):
                with logs.recording(source, {name: epoch}, epoch if numbered else None):
                    pass
    return sent


@pytest.mark.parametrize("numbered", [True, False])
@pytest.mark.parametrize("names", [("loss", "acc"), ("acc", "loss")])
def test_a_report_has_its_own_steps_values_in_either_order(names, numbered):
    assert reports(names, numbered) == BOTH


def test_a_metric_that_never_comes_costs_no_report():
    assert reports(["loss"], True) == [{"loss": epoch} for epoch in range(3)]


def test_no_report_waits_for_a_metric_that_the_meter_offers():
    assert reports(["loss", "acc"], True, "parameters", ("loss", "acc")) == BOTH
