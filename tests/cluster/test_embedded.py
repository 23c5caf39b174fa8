"""The embedded Ray, started by a driver of its own, which the tests then mistreat."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from support.network import own_network, require
from support.project import is_gone
from support.tasks import wait_for

pytestmark = pytest.mark.ray

DRIVER = """
import json, os, signal, sys
from pathlib import Path
import ray  # before the product, which must cope
from sweep.config.compose.build import job_from_dict
from sweep.cluster.connection import connect
from sweep.cluster.connection import on_node

def look():
    return {"nice": os.nice(0), **os.environ}

def note(number, frame):
    print(number, flush=True)

for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
    signal.signal(number, note)
before = dict(os.environ)
settings = job_from_dict({"cluster": {"cpus": 3, "gpus": 2}}).settings
with connect(settings, Path("logs")) as cluster:
    [node] = cluster.nodes()
    while sys.stdin.readline():
        facts = {"size": [node.cpus, node.gpus, cluster.logical_gpus, cluster.guesses_nodes]}
        print(json.dumps(facts | on_node(node.id, look, timeout=200)), flush=True)
assert all(os.environ.get(name) == before.get(name) for name in ("RAY_ADDRESS", "RAY_AUTH_TOKEN"))
"""


@contextmanager
def driver(folder, *wrapper, **env):
    with subprocess.Popen(
        [*wrapper, sys.executable, "-c", DRIVER],
        cwd=folder,
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""} | env,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def look(process):
    print(file=process.stdin, flush=True)
    line = process.stdout.readline()
    assert line.startswith("{"), line + process.communicate()[0]
    return json.loads(line)


def test_it_is_private_quiet_and_outlasts_the_signals_that_stop_a_sweep(tmp_path):
    home, long_temp = tmp_path / "home", tmp_path / ("long" * 30)
    home.mkdir()
    long_temp.mkdir()
    with socket.create_server(("127.0.0.1", 0)) as other:
        elsewhere = f"127.0.0.1:{other.getsockname()[1]}"
        with driver(tmp_path, HOME=home, TMPDIR=long_temp, RAY_ADDRESS=elsewhere) as process:
            seen = look(process)
            assert seen["size"] == [3, 2, True, False]
            assert (seen["HOME"], seen["nice"]) == (str(home), os.nice(0))
            assert seen["RAY_ADDRESS"] != elsewhere
            assert seen["RAY_AUTH_MODE"] == "token"
            family = psutil.Process(process.pid).children(recursive=True)
            sockets = [s for p in family if not is_gone(p) for s in p.net_connections()]
            assert {s.laddr.ip.removeprefix("::ffff:") for s in sockets} == {"127.0.0.1"}
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
                os.killpg(process.pid, number)
                assert process.stdout.readline() == f"{number:d}\n"
            assert look(process)["RAY_ADDRESS"] == seen["RAY_ADDRESS"]
            assert (process.communicate()[0], process.returncode) == ("", 0)
        other.setblocking(False)
        with pytest.raises(BlockingIOError):
            other.accept()
    assert all(map(is_gone, family))
    assert not Path(seen["RAY_TMPDIR"]).exists()
    assert not [*home.iterdir(), *long_temp.iterdir()]


def test_sigkill_leaves_nothing_behind(tmp_path):
    with driver(tmp_path) as process:
        temp_dir = Path(look(process)["RAY_TMPDIR"])
        family = psutil.Process(process.pid).children(recursive=True)
        assert temp_dir.exists()
        assert {"raylet", "gcs_server"} <= {member.name() for member in family}
        process.kill()
        wait_for(lambda: all(map(is_gone, family)) and not temp_dir.exists())


@pytest.mark.cluster
def test_it_addresses_nothing_outside(tmp_path):
    require("strace")
    trace = tmp_path / "trace"
    calls = "trace=connect,sendto,sendmsg,sendmmsg,bind"
    # Unset, so that only the product's own guard is at work.
    bare = ["env", "-u", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "-u", "RAY_USAGE_STATS_ENABLED"]
    strace = ["strace", "-f", "--seccomp-bpf", "-s", "0", "-e", calls, "-o", trace]
    with own_network(), driver(tmp_path, *bare, *strace) as process:
        look(process)
        process.communicate()
    text = trace.read_text()
    addresses = set(re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', text))
    assert "127.0.0.1" in {address.removeprefix("::ffff:") for address in addresses}
    assert addresses <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    assert "htons(53)" not in text
