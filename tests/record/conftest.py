from uuid import uuid4

import pytest

from support import gcs as gcs_support
from support.s3 import serve
from sweep.record.folder import Folder
from sweep.record.location import open_folder


@pytest.fixture(scope="session")
def server():
    with serve() as running:
        yield running


@pytest.fixture
def s3(server):
    with server.environment():
        yield server


@pytest.fixture
def disk(tmp_path):
    return Folder(tmp_path / "sweep")


@pytest.fixture
def bucket(s3, request):
    return open_folder(s3.url(request.node.name))


@pytest.fixture(scope="session")
def gcs_server():
    with gcs_support.serve() as address:
        yield address


@pytest.fixture
def google(gcs_server, monkeypatch):
    monkeypatch.setenv(gcs_support.VARIABLE, gcs_server)
    return open_folder(f"gs://{gcs_support.BUCKET}/{uuid4().hex}")


_LONG = [pytest.mark.slow, pytest.mark.cluster, pytest.mark.long]


@pytest.fixture(
    params=[
        "disk",
        pytest.param("bucket", marks=pytest.mark.slow),
        pytest.param("google", marks=_LONG),
    ]
)
def folder(request):
    """All kinds of storage make the same promises."""
    return request.getfixturevalue(request.param)
