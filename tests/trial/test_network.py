"""The interface that gloo and NCCL are told to use."""

import os
from types import SimpleNamespace

import psutil
import pytest

from sweep.trial.network import choose_interface

GLOO, NCCL = "GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"
ADDRESSES = {"lo": "127.0.0.1", "docker0": "172.17.0.1", "eth1": "10.0.0.7"}


@pytest.fixture(autouse=True)
def host(monkeypatch, tmp_path):
    found = {name: [SimpleNamespace(address=ip)] for name, ip in ADDRESSES.items()}
    monkeypatch.setattr(psutil, "net_if_addrs", lambda: found)
    monkeypatch.setattr(os, "environ", {"HOME": str(tmp_path)})


@pytest.mark.parametrize(
    ("setting", "own", "address", "expected"),
    [
        (None, {}, "10.0.0.7", ("eth1", "=eth1")),
        (None, {}, "127.0.0.1", ("lo", None)),
        (None, {}, "203.0.113.9", (None, None)),
        (None, {GLOO: "ib0"}, "10.0.0.7", ("ib0", "=eth1")),
        (None, {NCCL: "^docker"}, "10.0.0.7", ("eth1", "^docker")),
        ("ib1", {GLOO: "ib0"}, "10.0.0.7", ("ib1", "ib1")),
    ],
)
def test_it_is_the_nodes_own_unless_the_user_chose(setting, own, address, expected):
    os.environ.update(own)
    choose_interface(setting, address)
    assert (os.environ.get(GLOO), os.environ.get(NCCL)) == expected


def test_a_choice_in_nccls_file_stands(tmp_path):
    (tmp_path / ".nccl.conf").write_text(f"NCCL_DEBUG=WARN\n{NCCL}=ib0\n")
    choose_interface(None, "10.0.0.7")
    assert (os.environ[GLOO], os.environ.get(NCCL)) == ("eth1", None)
