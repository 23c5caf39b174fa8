"""A checkpoint's way between a trial and the sweep's folder makes no needless copy."""

import errno
import os
import tempfile
from types import SimpleNamespace

import pytest

from sweep.trial.workspace import Workspace


@pytest.fixture(autouse=True)
def node_local(tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    return tmp_path / "tmp"


def opened(folder, checkpoint=None):
    folder.write_bytes("journal.jsonl", b"")
    work = {"probe": False, "number": 0, "key": 0, "attempt": 1, "checksum": None}
    workspace = Workspace(SimpleNamespace(location=folder.location, checkpoint=checkpoint, **work))
    workspace.open(0)
    return workspace


@pytest.mark.parametrize("links", [True, False])
def test_it_is_written_beside_the_kept_ones_if_links_work(disk, node_local, monkeypatch, links):
    def refuse(*_):
        raise OSError(errno.EPERM, "no links here")

    monkeypatch.setattr(os, "link", os.link if links else refuse)
    workspace = opened(disk)
    assert workspace.staging.is_relative_to(disk.location if links else node_local)
    (source := workspace.staging / "bundle").mkdir(parents=True)
    (source / "weights").write_text("1")
    kept = workspace.keep_checkpoint(source, 1).checkpoint
    assert (source / "weights").samefile(disk.uri(f"{kept}/weights")) == links
    workspace.close()
    assert (disk.files(""), os.listdir(node_local)) == (["journal.jsonl", f"{kept}/weights"], [])


@pytest.mark.slow
def test_a_nodes_ranks_share_one_download(bucket, node_local):
    bucket.write_bytes("saved/weights", b"1")
    fetched = [opened(bucket, "saved").fetch_checkpoint(rank) for rank in range(2)]
    assert [folder / "weights" for folder in fetched] == [*node_local.rglob("weights")] * 2
