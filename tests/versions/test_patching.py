import os
import platform
import re
import sys
from queue import Queue
from types import ModuleType, SimpleNamespace

import pytest

from sweep import patching
from sweep.errors import SweepError


class Loop:
    __module__ = "library.loops"

    def run(self):
        return "ran"


@pytest.fixture(autouse=True)
def library(monkeypatch):
    module = ModuleType("library")
    module.__version__, module.limit = "9.1", 1
    monkeypatch.setitem(sys.modules, "library", module)
    return module


def override_gone(base):
    @patching.overrides
    class Ours(base):
        def run(self): ...

        @property
        def gone(self): ...


@pytest.mark.parametrize(
    "patch",
    [
        lambda: patching.require(Loop, "gone"),
        lambda: patching.replace(Loop, "gone", None),
        lambda: patching.replace(type("UsersLoop", (Loop,), {})(), "gone", None),
        lambda: patching.replaced(Loop, "gone", None).__enter__(),
        lambda: patching.wrap(Loop, "gone", print),
        lambda: override_gone(Loop),
    ],
    ids=["require", "replace", "replace on an object", "replaced", "wrap", "overrides"],
)
def test_a_missing_target_is_named_with_the_librarys_version(patch):
    with pytest.raises(SweepError, match=r"library\.loops\.Loop\.gone, but library 9\.1 does not"):
        patch()
    assert not hasattr(Loop, "gone")


def test_the_standard_library_has_pythons_version():
    words = re.escape(f"os.gone, but Python {platform.python_version()} ")
    with pytest.raises(SweepError, match=words):
        patching.replace(os, "gone", None)


def test_a_temporary_patch_is_undone_after_an_error(library):
    with pytest.raises(ZeroDivisionError), patching.replaced(library, "limit", 0):
        print(1 / library.limit)
    assert library.limit == 1


def test_a_wrapper_gets_the_original():
    kind = type("Kind", (Loop,), {})
    patching.wrap(kind, "run", lambda wrapped, *_: wrapped().upper())
    assert kind().run() == "RAN"


@pytest.mark.slow
def test_a_train_that_cannot_be_patched_stops_the_sweep_and_is_not_retried(monkeypatch):
    import ray
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    from sweep.execute.torch_trainer import TrainLauncher

    monkeypatch.delattr(DataParallelTrainer, "_initialize_and_run_controller")
    monkeypatch.setattr(DataParallelTrainer, "fit", lambda _: pytest.fail("it was not checked"))
    monkeypatch.setattr(ray.util, "get_current_placement_group", lambda: None)
    monkeypatch.setattr("sweep.execute.torch_trainer.TRAIN_VARIABLES", {})
    monkeypatch.setattr("sweep.execute.torch_trainer.own_lease", lambda: None)
    launcher, outcomes = TrainLauncher({"CPU": 1}, False, None), Queue()
    launcher.launch(SimpleNamespace(workers=1, gpus=0, number=0), None, None, outcomes.put)
    outcome = outcomes.get(timeout=120)
    launcher.close()
    assert outcome.kind == "misconfigured"
    assert f"_initialize_and_run_controller, but ray {ray.__version__} " in outcome.cause
