import os
import shutil
import zipfile

import pytest

from sweep.cluster import code
from sweep.errors import UsageError


def make(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def selected(root, sweep_dir=""):
    return {path.relative_to(root).as_posix() for path in code.select(root, sweep_dir)}


def test_code_is_sent_and_the_rest_is_not(tmp_path):
    kept = {
        ".gitignore": "\ufeff*.log\r\nbuild/\r\n!\r\n!wanted.npy\r\n",
        "pkg/.gitignore": "!kept.log\n/local.py\n",
    } | dict.fromkeys(
        ["train.py", "local.py", "wanted.npy", "pkg/kept.log", "data/sets/loader.py", "x.csv"], ""
    )
    left = ["a.log", "build/x.py", "pkg/local.py", "data/sets/a.csv", "clips/a.wav", "m.ckpt"]
    left += [".git/HEAD", ".env", "env/pyvenv.cfg", "env/x.py", "old/journal.jsonl", "new/x.py"]
    make(tmp_path, kept | dict.fromkeys(left, ""))
    (tmp_path / "pkg/loop").symlink_to(tmp_path)
    (tmp_path / "dangling").symlink_to("nowhere")
    assert selected(tmp_path, str(tmp_path / "new")) == set(kept)


def test_ignore_files_above_the_launch_folder_count(tmp_path):
    make(tmp_path, {".git/HEAD": "", ".gitignore": "*.bin\nscratch/\n"})
    make(tmp_path, dict.fromkeys(["app/a.py", "app/b.bin", "scratch/try/a.py"], ""))
    assert selected(tmp_path / "app") == {"a.py"}
    assert selected(tmp_path / "scratch/try") == {"a.py"}


def test_the_size_limit_names_the_largest_files(tmp_path):
    make(tmp_path / "app", {"small.py": "x", "large.txt": "x" * 2**21})
    with pytest.raises(UsageError, match=r"(?s)2.0 MB  large.txt.*small.py.*max_code_size=2097153"):
        code.pack(tmp_path / "app", tmp_path / "code.zip", 2**20)


def test_a_node_uses_its_own_folder_unless_that_is_stale(tmp_path):
    app, shipped, copy = (tmp_path / name for name in ("app", "shipped", "copy"))
    make(app, {"train.py": "new"})
    code.pack(app, tmp_path / "code.zip", 2**20)
    with zipfile.ZipFile(tmp_path / "code.zip") as archive:
        archive.extractall(shipped)
    assert code.holds_same_code(app, shipped)
    assert not code.holds_same_code(copy, shipped)
    copy.mkdir()
    assert not code.holds_same_code(copy, shipped)
    shutil.copy(app / "train.py", copy)
    os.utime(copy / "train.py", (1, 1))
    assert code.holds_same_code(copy, shipped)
    (copy / "train.py").write_text("old")
    os.utime(copy / "train.py", (1, 1))
    assert not code.holds_same_code(copy, shipped)
    os.utime(copy / "train.py", (2**32, 2**32))  # edited while the sweep runs
    assert code.holds_same_code(copy, shipped)
