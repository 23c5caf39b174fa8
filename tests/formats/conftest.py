import socket

import pytest

from support.project import python_path


@pytest.fixture(autouse=True)
def same_host(tmp_path_factory, monkeypatch):
    """Take the stored sweeps' host name, as a resume on another host first waits for its trials."""
    site = tmp_path_factory.mktemp("site")
    (site / "sitecustomize.py").write_text(
        "import socket\nsocket.gethostname = lambda: 'localhost'"
    )
    monkeypatch.setenv("PYTHONPATH", python_path(site))
    monkeypatch.setattr(socket, "gethostname", lambda: "localhost")
