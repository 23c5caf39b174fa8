import errno
import os
import pickle

import pytest

from sweep.errors import SweepError, UsageError
from sweep.record.folder import Folder
from sweep.record.location import open_folder


def make_tree(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def test_files_are_written_listed_and_removed(folder):
    assert folder.list("a") == []
    folder.write_bytes("a/b/one", b"old")
    folder.write_bytes("a/b/one", b"new")
    folder.write_bytes("a/two", b"")
    assert pickle.loads(pickle.dumps(folder)).read_bytes("a/b/one") == b"new"
    assert folder.read_bytes("a/two") == b""
    assert folder.list("a") == ["b", "two"]
    assert folder.files("a") == ["a/b/one", "a/two"]

    folder.remove("a/b")
    folder.remove("a/b")
    assert (folder.exists("a/b"), folder.exists("a/two")) == (False, True)
    with pytest.raises(FileNotFoundError):
        folder.read_bytes("a/b/one")


def test_put_replaces_a_folder_and_fetch_returns_it(folder, tmp_path):
    folder.put(make_tree(tmp_path / "old", {"stale": "0"}), "saved")
    files = {"weights.gz": "not compressed", "more/state": "2"}
    folder.put(make_tree(tmp_path / "new", files), "saved")

    assert folder.list() == ["saved"]
    assert folder.read_bytes("saved/weights.gz") == b"not compressed"
    local = folder.fetch("saved", tmp_path / "scratch")
    found = {str(p.relative_to(local)): p.read_text() for p in local.rglob("*") if p.is_file()}
    assert found == files
    assert folder.fetch("saved/more/state", tmp_path / "again").read_text() == "2"
    with pytest.raises(FileNotFoundError):
        folder.fetch("absent", tmp_path / "scratch")


def test_a_put_that_fails_leaves_what_was_there(disk, tmp_path):
    disk.put(make_tree(tmp_path / "old", {"weights": "old"}), "saved")
    broken = make_tree(tmp_path / "new", {"weights": "new"})
    (broken / "link").symlink_to("nowhere")
    with pytest.raises(FileNotFoundError):
        disk.put(broken, "saved")
    assert disk.files("") == ["saved/weights"]
    assert disk.read_bytes("saved/weights") == b"old"


@pytest.mark.parametrize("location", ["az://bucket/a", "s3://", "s3://key:secret@bucket/a"])
def test_other_urls_are_refused(location):
    with pytest.raises(UsageError, match="s3://"):
        open_folder(location)


def test_a_url_is_never_taken_for_a_path():
    with pytest.raises(ValueError, match="open_folder"):
        Folder("s3://bucket/a")


def test_a_file_in_place_of_the_folder_is_named(tmp_path):
    (tmp_path / "file").write_text("mine")
    with pytest.raises(UsageError, match="file is not a folder"):
        Folder(tmp_path / "file").write_bytes("a/b", b"")


def test_size_is_that_of_what_was_put(folder, tmp_path):
    source = tmp_path / "source"
    (source / "empty").mkdir(parents=True)
    (source / "shards").mkdir()
    (source / "shards/0").write_bytes(b"12345")
    (source / "blank").touch()
    (source / "linked-file").symlink_to(source / "shards/0")
    (source / "linked-folder").symlink_to(source / "shards")
    folder.put(source, "step-1")
    folder.put(source / "linked-file", "step-10")
    assert (folder.size("step-1"), Folder(source).size("")) == ((4, 15), (3, 10))
    assert folder.size("step-10") == Folder(source / "linked-file").size("") == (1, 5)
    assert folder.size("step-2") == folder.size("step-10/below") == (0, 0)


@pytest.fixture
def nfs(monkeypatch):
    """Files named `open-*` cannot be removed, like NFS's stand-ins for files in use."""
    unlink = os.unlink

    def refuse(path, **options):
        if os.path.basename(path).startswith("open-"):
            raise OSError(errno.EBUSY, os.strerror(errno.EBUSY))
        unlink(path, **options)

    monkeypatch.setattr(os, "unlink", refuse)


def test_a_file_that_cannot_be_removed_fails_no_write(disk, tmp_path, nfs):
    disk.put(make_tree(tmp_path / "old", {"open-1": "old"}), "saved")
    disk.put(make_tree(tmp_path / "new", {"weights": "new"}), "saved")
    assert disk.files("saved") == ["saved/weights"]


def test_remove_takes_all_that_it_can_before_it_fails(disk, tmp_path, nfs):
    files = {f"{part}/{name}": "" for part in "ab" for name in ("open-1", "weights")}
    disk.put(make_tree(tmp_path / "old", files), "saved")
    with pytest.raises(SweepError, match="Cannot remove .*saved: .*busy"):
        disk.remove("saved")
    assert disk.files("") == ["saved/a/open-1", "saved/b/open-1"]


@pytest.mark.slow
@pytest.mark.parametrize("size", [4, 8, 11])
def test_a_file_may_be_larger_than_an_object(bucket, tmp_path, monkeypatch, size):
    monkeypatch.setattr(type(bucket), "largest_object", 4)
    data = "0123456789a"[:size]
    bucket.put(make_tree(tmp_path / "old", {"weights": "x" * 14}) / "weights", "saved/weights")
    bucket.put(make_tree(tmp_path / "new", {"weights": data}) / "weights", "saved/weights")
    assert max(each.size for each in bucket._listing("saved", True)) == 4
    assert bucket.list("saved") == ["weights"]
    assert bucket.sizes("saved") == bucket.sizes("saved/weights") == {"saved/weights": size}
    assert [file.read_text() for file in bucket.fetch("saved", tmp_path).iterdir()] == [data]
    bucket.remove("saved/weights")
    assert bucket.files("saved") == []


@pytest.mark.parametrize("path", ["report.html", "trials/0001/output.log"])
def test_no_write_makes_a_moved_folder_again(tmp_path, path):
    maker = Folder(tmp_path / "old")
    maker.write_bytes("journal.jsonl", b"")
    reader = Folder(tmp_path / "old")
    (tmp_path / "old").rename(tmp_path / "new")
    for folder in maker, reader:
        with pytest.raises(SweepError, match="moved or removed"):
            folder.write_bytes(path, b"")
    assert not (tmp_path / "old").exists()
