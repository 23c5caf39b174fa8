import re
import sys
import threading
from pathlib import Path

import pytest
import torch

from support.lightning_trials import forked
from sweep.processes.memory import available
from sweep.trial import snapshot
from sweep.trial.snapshot import Snapshot, reserve
from sweep.trial.writer import Writer


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_it_saves_each_kind_of_value_as_it_was(tmp_path, device):
    large, layer = torch.rand(5_000_000, device=device), torch.nn.Linear(2, 2).to(device)
    value = {
        "large": large,
        "tied": large.detach(),
        "view": large[:12].view(3, 4).T,
        "scalar": torch.tensor(3, device=device),
        "half": torch.ones(3, dtype=torch.bfloat16, device=device),
        "mask": torch.tensor([True, False]),
        "conjugate": torch.tensor([1j], device=device).conj(),
        "empty": torch.empty(0, 2),
        "sparse": torch.eye(3).to_sparse(),
        "parameter": layer.weight,
    }
    expected = {name: each.detach().cpu().to_dense().clone() for name, each in value.items()}
    reserve(large.nbytes)
    history = [1]
    first = Snapshot(value | {"history": history})
    large.zero_(), layer.weight.data.zero_(), history.append(2)
    second = Snapshot(value)
    first.save(tmp_path / "first"), second.save(tmp_path / "second")
    saved = torch.load(tmp_path / "first", weights_only=True)
    assert saved.pop("history") == [1]
    torch.testing.assert_close({k: v.detach().cpu().to_dense() for k, v in saved.items()}, expected)
    assert saved["tied"].data_ptr() == saved["large"].data_ptr()
    assert (saved["view"].data_ptr(), saved["view"].stride()) == (saved["large"].data_ptr(), (1, 4))
    assert saved["large"].is_cpu
    assert type(saved["parameter"]) is torch.nn.Parameter
    assert not torch.load(tmp_path / "second")["large"].any()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_snapshot_takes_no_memory_that_its_cgroup_lacks_or_a_fork_would_keep(
    tmp_path, monkeypatch
):
    def anonymous():
        return int(re.search(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024

    def growth(limit):
        for name, text in {"max": limit, "current": 0, "stat": ""}.items():
            (group / f"memory.{name}").write_text(str(text))
        monkeypatch.setattr(snapshot, "_spare", [])
        before = anonymous()
        reserve(weights.nbytes)
        held.append(Snapshot(weights))
        held[-1].save(tmp_path / "saved")
        return round((anonymous() - before) / weights.nbytes)

    (group := tmp_path / "sys/fs/cgroup").mkdir(parents=True)
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/self/cgroup").write_text("0::/")
    monkeypatch.setattr(snapshot, "available", lambda: available(tmp_path))
    weights, held = torch.ones(10_000_000), []
    assert growth(weights.nbytes) == 0
    assert torch.equal(torch.load(tmp_path / "saved"), weights)
    assert growth(4 * weights.nbytes) == 1
    assert anonymous() - forked([anonymous], tmp_path)[0] > weights.nbytes / 2


def test_a_snapshot_waits_for_no_other_memory_to_be_touched(tmp_path, monkeypatch):
    monkeypatch.setattr(snapshot, "_spare", [])
    monkeypatch.setattr(threading.Thread, "start", lambda thread: touchers.append(thread))
    touchers, weights = [], torch.ones(5_000_000)
    reserve(weights.nbytes)
    second, first = snapshot._spare
    with snapshot._touching[id(second)]:
        taken = Snapshot(weights)
    touchers[0].run()  # which must leave the snapshot's memory alone
    taken.save(tmp_path / "saved")
    assert torch.equal(torch.load(tmp_path / "saved"), weights)
    del taken
    assert snapshot._memory(weights.nbytes) is first


def test_a_waiting_write_gives_way_unless_it_is_needed_and_errors_are_raised():
    writer, gate, written = Writer(), threading.Event(), []
    writer.add(1, gate.wait)
    assert writer.make_room({2}) is None
    writer.add(2, lambda: written.append(2))
    assert writer.make_room({3}) == 2
    writer.add(3, lambda: written.append(3))
    gate.set()
    assert writer.make_room({3, 4}) is None
    writer.add(4, lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        writer.wait()
    assert written == [3]
