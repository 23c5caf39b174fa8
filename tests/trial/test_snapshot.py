import threading

import pytest
import torch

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
    torch.testing.assert_close({k: v.detach().to_dense() for k, v in saved.items()}, expected)
    assert saved["tied"].data_ptr() == saved["large"].data_ptr()
    assert type(saved["parameter"]) is torch.nn.Parameter
    assert not torch.load(tmp_path / "second")["large"].any()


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
