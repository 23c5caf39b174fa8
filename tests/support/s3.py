"""A real S3 server on loopback, and an environment that points every client at it alone."""

import os
import re
import subprocess
import sys
import urllib.request
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from unittest import mock

BUCKET = "sweeps"
_SERVE = """
import logging, sys
from moto.server import ThreadedMotoServer
logging.getLogger("werkzeug").setLevel(logging.ERROR)
server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
server.start()
print(server.get_host_and_port()[1], flush=True)
sys.stdin.read()  # ends with the test's process, however that ends
"""


@dataclass(frozen=True)
class S3Server:
    env: dict[str, str]

    def environment(self) -> AbstractContextManager:
        """Puts `env` in os.environ, in place of every AWS variable there."""
        return mock.patch.dict(os.environ, _without_aws() | self.env, clear=True)

    def url(self, name: str) -> str:
        return f"s3://{BUCKET}/{re.sub(r'[^A-Za-z0-9]+', '-', name)}"


def _without_aws() -> dict[str, str]:
    return {key: value for key, value in os.environ.items() if not key.startswith("AWS_")}


@contextmanager
def s3_server() -> Iterator[S3Server]:
    """A server, with os.environ pointing at it meanwhile."""
    with serve() as server, server.environment():
        yield server


@contextmanager
def serve() -> Iterator[S3Server]:
    env = {
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing",
        "AWS_REGION": "us-east-1",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "NO_PROXY": "127.0.0.1,localhost",
        "no_proxy": "127.0.0.1,localhost",
    }
    with subprocess.Popen(
        [sys.executable, "-c", _SERVE],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=_without_aws() | env,
    ) as server:
        try:
            env["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{int(server.stdout.readline())}"
            create = urllib.request.Request(f"{env['AWS_ENDPOINT_URL']}/{BUCKET}", method="PUT")
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(create).close()
            yield S3Server(env)
        finally:
            server.kill()
