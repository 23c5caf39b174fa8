"""A real S3 server on loopback, and an environment that points every client at it alone.

With a proxy that fails on request:

    with serve() as server, flaky(server) as store, store.environment():
        store.fail(seconds=4)
        outage = store.fail(methods="PUT", path="checkpoints/")
        outage.wait(hits=3)
        outage.end()
"""

import http.client
import math
import os
import re
import subprocess
import sys
import threading
import time
import urllib.request
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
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


@dataclass
class Outage:
    """Requests that the proxy fails, until `end` or for a number of `seconds` or `times`."""

    methods: str = ""  # such as "PUT POST"; all if empty
    path: str = ""  # a regular expression, searched for in the path and query
    # An HTTP status, or: "reset" closes the connection, "hang" does so when the outage ends,
    # "unanswered" once the store has acted, and "cut" halfway through the answer's body.
    how: int | str = 503
    seconds: float = math.inf
    times: float = math.inf
    hits: int = 0
    _began: float = field(default_factory=time.monotonic)
    _changed: threading.Condition = field(default_factory=threading.Condition)

    def wait(self, hits: int = 1) -> None:
        """Wait until so many requests have been failed."""
        with self._changed:
            assert self._changed.wait_for(lambda: self.hits >= hits, 120), f"{self.hits} hits"

    def end(self) -> None:
        with self._changed:
            self.seconds = 0
            self._changed.notify_all()

    def takes(self, method: str, path: str) -> bool:
        with self._changed:
            chosen = method in (self.methods or method) and re.search(self.path, path)
            if taken := bool(chosen and self._left() > 0 and self.hits < self.times):
                self.hits += 1
                self._changed.notify_all()
            return taken

    def sit_out(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._left() <= 0, min(self._left(), 3600))

    def _left(self) -> float:
        return self._began + self.seconds - time.monotonic()


@dataclass(frozen=True)
class FlakyS3(S3Server):
    requests: list[tuple[str, str]] = field(default_factory=list)  # each one's method and path
    outages: list[Outage] = field(default_factory=list)

    def fail(self, **fields) -> Outage:
        """Begin an `Outage` with these fields."""
        self.outages.append(outage := Outage(**fields))
        return outage


class _Relay(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):  # a client that was killed, or gave up
            super().handle()

    def log_message(self, *_):
        pass

    def relay(self):
        store, body = self.server.store, self._body()
        store.requests.append((self.command, self.path))
        outage = next((o for o in store.outages if o.takes(self.command, self.path)), None)
        how = outage.how if outage else None
        self.close_connection = isinstance(how, str)
        if isinstance(how, int):
            code = {500: "InternalError", 503: "SlowDown"}.get(how)
            data = f"<Error><Code>{code}</Code><Message>Later.</Message></Error>" if code else ""
            self._answer(how, {"Content-Length": len(data)}, data.encode())
        elif how == "hang":
            outage.sit_out()
        elif how != "reset":
            status, headers, data = self._forward(body)
            if how != "unanswered":
                self._answer(status, headers, data[: len(data) // 2] if how == "cut" else data)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def _body(self):
        if "chunked" not in self.headers.get("Transfer-Encoding", ""):
            size = int(self.headers.get("Content-Length", 0))
            if len(body := self.rfile.read(size)) < size:
                raise ConnectionError
            return body
        del self.headers["Transfer-Encoding"]
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:size])
        self.rfile.readline()
        return b"".join(chunks)

    def _forward(self, body):
        del self.headers["Expect"]
        upstream = http.client.HTTPConnection(self.server.upstream)
        try:
            upstream.request(self.command, self.path, body, dict(self.headers))
            answer = upstream.getresponse()
            data = answer.read()
        finally:
            upstream.close()
        headers = {key.title(): value for key, value in answer.getheaders()}
        for key in ("Connection", "Transfer-Encoding"):
            headers.pop(key, None)
        return answer.status, {"Content-Length": len(data)} | headers, data

    def _answer(self, status, headers, data):
        self.send_response_only(status)
        for key, value in headers.items():
            self.send_header(key, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)


@contextmanager
def flaky(server: S3Server, variable: str = "AWS_ENDPOINT_URL") -> Iterator[FlakyS3]:
    """The same store behind a proxy in this process, which counts requests and fails some."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Relay) as proxy:
        proxy.upstream = server.env[variable].removeprefix("http://")
        endpoint = f"http://127.0.0.1:{proxy.server_port}"
        proxy.store = FlakyS3(server.env | {variable: endpoint})
        threading.Thread(target=proxy.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield proxy.store
        finally:
            for outage in proxy.store.outages:
                outage.end()
            proxy.shutdown()
