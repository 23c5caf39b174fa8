"""Addresses that cannot work are refused before Ray spends minutes on them."""

import socket
import threading
from contextlib import contextmanager

import pytest

from sweep.cluster.connection import connect
from sweep.config.compose.build import job_from_dict
from sweep.errors import UsageError


def refusal(address, folder):
    job = job_from_dict({"cluster": {"address": address}})
    with pytest.raises(UsageError) as caught, connect(job.settings, folder):
        pass
    return str(caught.value)


@contextmanager
def port():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield bound, f"127.0.0.1:{bound.getsockname()[1]}"


def test_a_closed_port(tmp_path):
    with port() as (_, address):
        assert f"Nothing answers at cluster.address={address}" in refusal(address, tmp_path)


def test_a_server_that_is_not_ray(tmp_path):
    def answer():
        with server.accept()[0] as connection:
            connection.recv(100)
            connection.sendall(b"HTTP/1.0 400 Bad Request\r\n\r\n")

    with port() as (server, address):
        server.listen()
        threading.Thread(target=answer, daemon=True).start()
        assert "it is not a Ray head" in refusal(address, tmp_path)


def test_a_client_address_gets_the_command_to_use(tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "ray://127.0.0.1:10001")
    assert "ray job submit --address http://127.0.0.1:8265" in refusal("auto", tmp_path)
