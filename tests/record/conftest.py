import pytest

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


@pytest.fixture(params=["disk", pytest.param("bucket", marks=pytest.mark.slow)])
def folder(request):
    """Both kinds of storage make the same promises."""
    return request.getfixturevalue(request.param)
