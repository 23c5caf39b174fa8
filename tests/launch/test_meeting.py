import json
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.tasks import wait_for
from sweep.errors import SweepError
from sweep.launch.detect import Rank
from sweep.launch.meeting import Line, Meeting
from sweep.record.folder import Folder


def meeting(folder, rank, size=2, patience=60):
    return Meeting(Folder(folder), Rank("mpirun", rank, size, rank, size, "run"), patience)


def follow(folder):
    with meeting(folder, 1).attend({"rank": 1}) as (line, token):
        return token, line.receive(), line.receive()


def test_ranks_meet_despite_the_file_of_an_earlier_launch(tmp_path):
    with socket.socket() as closed, ThreadPoolExecutor() as pool:
        closed.bind(("127.0.0.1", 0))
        port = closed.getsockname()[1]
        meeting(tmp_path, 0)._invite(ip="127.0.0.1", port=port, ticket="old", token="old")
        follower = pool.submit(follow, tmp_path)
        with meeting(tmp_path, 0).host("127.0.0.1", "secret") as [guest]:
            guest.line.send(address="here")
            assert not list(tmp_path.iterdir())
        assert follower.result() == ("secret", {"address": "here"}, {})


def test_only_readers_of_the_private_file_get_in(tmp_path):
    def lead():
        with meeting(tmp_path, 0).host("127.0.0.1", "secret") as guests:
            return [guest.offer.get("stranger") for guest in guests]

    with ThreadPoolExecutor() as pool:
        leader = pool.submit(lead)
        wait_for(lambda: list(tmp_path.glob(".ranks-*")))
        [file] = tmp_path.glob(".ranks-*")
        assert file.stat().st_mode & 0o077 == 0
        line = Line(socket.create_connection(("127.0.0.1", json.loads(file.read_text())["port"])))
        line.send(ticket="guess", rank=1, stranger=True)
        follow(tmp_path)
        assert leader.result() == [None]
        assert line.receive() == {}
        line.close()


def test_missing_ranks_are_named(tmp_path):
    with (
        pytest.raises(SweepError, match=r"(?s)did not join.*: rank 1, rank 2.*meeting_dir"),
        meeting(tmp_path, 0, size=3, patience=0.01).host("127.0.0.1", "secret"),
    ):
        pass
    with (
        pytest.raises(SweepError, match="did not reach rank 0"),
        meeting(tmp_path, 1, patience=0.01).attend({}),
    ):
        pass
