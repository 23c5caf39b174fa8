"""A new integration is one module and one line of the table."""

import sys
from types import ModuleType

import wrapt

import sweep
from support.steps import recorded
from sweep import integrations
from sweep.trial.session import Precedence, active_session


def test_a_registered_integration_reports_at_its_precedence(tmp_path, monkeypatch):
    toy, ours = ModuleType("toy"), ModuleType("sweep.integrations.toy")
    toy.on_epoch_end = []
    ours.apply = lambda library: library.on_epoch_end.append(
        lambda metrics: active_session().report(metrics, source="toy")
    )
    monkeypatch.setitem(sys.modules, ours.__name__, ours)
    monkeypatch.setitem(integrations.INTEGRATIONS, "toy", ("toy", Precedence.TRAINER))
    with recorded(tmp_path, "loss") as (session, steps):
        wrapt.notify_module_loaded(toy)
        session.report({"loss": 1}, source="accelerate")
        toy.on_epoch_end[0]({"loss": 2})
        session.report({"loss": 3}, source="accelerate")
        assert [step.value for step in steps] == [2]
        sweep.report({"loss": 4})
        toy.on_epoch_end[0]({"loss": 5})
    assert [step.value for step in steps] == [4]
