"""An emulator of Google Cloud Storage on loopback. A client of it looks for no credentials."""

import subprocess
import sys
from contextlib import contextmanager

import pytest

BUCKET, VARIABLE = "sweeps", "STORAGE_EMULATOR_HOST"
_SERVE = f"""
import http.server, sys
from gcp_storage_emulator.server import create_server

class Server(http.server.ThreadingHTTPServer):  # pyarrow holds two downloads open at once
    def server_activate(self):
        super().server_activate()
        print(self.server_port, flush=True)

    def handle_error(self, *_):  # and drops them halfway
        pass

http.server.HTTPServer = Server
create_server("127.0.0.1", 0, in_memory=True, default_bucket="{BUCKET}").start()
sys.stdin.read()  # ends with the test's process, however that ends
import os; os._exit(0)
"""


@contextmanager
def serve():
    """Yield the value for `VARIABLE`."""
    pytest.importorskip("gcp_storage_emulator")
    command = [sys.executable, "-c", _SERVE]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        try:
            yield f"http://127.0.0.1:{int(server.stdout.readline())}"
        finally:
            server.kill()
