import json
import socket
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from support.tasks import wait_for
from sweep.config.compose.build import job_from_dict
from sweep.errors import SweepError
from sweep.launch import ranks
from sweep.launch.detect import Rank
from sweep.launch.rendezvous import Channel, Rendezvous
from sweep.record.folder import Folder


def rendezvous(folder, rank, size=2, patience=60):
    return Rendezvous(Folder(folder), Rank("mpirun", rank, size, rank, size, "run"), patience)


def follow(folder):
    with rendezvous(folder, 1).attend({"rank": 1}) as (channel, token):
        return token, channel.receive(), channel.receive()


def test_ranks_meet_despite_the_file_of_an_earlier_launch(tmp_path):
    with socket.socket() as closed, ThreadPoolExecutor() as pool:
        closed.bind(("127.0.0.1", 0))
        port = closed.getsockname()[1]
        rendezvous(tmp_path, 0)._invite(ip="127.0.0.1", port=port, secret="old", token="old")
        follower = pool.submit(follow, tmp_path)
        with rendezvous(tmp_path, 0).host("127.0.0.1", "secret") as lobby:
            [peer] = lobby.wait(60)
            peer.channel.send(address="here")
            assert not list(tmp_path.iterdir())
        assert follower.result() == ("secret", {"address": "here"}, {})


def test_only_readers_of_the_private_file_get_in(tmp_path):
    def lead():
        with rendezvous(tmp_path, 0).host("127.0.0.1", "secret") as lobby:
            return [peer.offer.get("stranger") for peer in lobby.wait(60)]

    with ThreadPoolExecutor() as pool:
        leader = pool.submit(lead)
        wait_for(lambda: list(tmp_path.glob(".ranks-*")))
        [file] = tmp_path.glob(".ranks-*")
        assert file.stat().st_mode & 0o077 == 0
        channel = Channel(
            socket.create_connection(("127.0.0.1", json.loads(file.read_text())["port"]))
        )
        channel.send(secret="guess", rank=1, stranger=True)
        follow(tmp_path)
        assert leader.result() == [None]
        assert channel.receive() == {}
        channel.close()


def test_on_a_running_cluster_rank_0_needs_no_other_rank(tmp_path, monkeypatch):
    monkeypatch.setattr(ranks, "detect", lambda _: Rank("srun", 0, 2, 0, 2, "run"))
    monkeypatch.setattr(ranks, "_LATE_SECONDS", 0)
    config = {"sweep": {"dir": str(tmp_path / "a")}, "cluster": {"address": "auto"}}
    read = []
    assert ranks.under_launcher(job_from_dict(config).settings, lambda: 0, read.append) == 0
    assert read == [str(tmp_path / "a")]
    assert not list(tmp_path.iterdir())


def test_a_late_rank_never_joins_the_next_sweep(tmp_path):
    with (
        replace(rendezvous(tmp_path, 0), turn=1).host("127.0.0.1", "secret"),
        pytest.raises(SweepError, match="left no word"),
        rendezvous(tmp_path, 1, patience=0.01).attend({"rank": 1}),
    ):
        pass


def test_missing_ranks_are_named(tmp_path):
    leader = rendezvous(tmp_path, 0, size=3, patience=0.01)
    with (
        pytest.raises(SweepError, match=r"(?s)did not join.*: rank 1, rank 2.*meeting_dir"),
        leader.host("127.0.0.1", "secret") as lobby,
    ):
        leader.everyone(lobby)
    assert not list(tmp_path.iterdir())
    with (
        pytest.raises(SweepError, match="did not reach rank 0"),
        rendezvous(tmp_path, 1, patience=0.01).attend({}),
    ):
        pass
