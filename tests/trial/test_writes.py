"""Which of a process's writes are noticed. An audit hook is for good, so each test forks."""

import ctypes
import multiprocessing
import os
import sqlite3
import subprocess
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest

from sweep.trial.fanotify import Fanotify
from sweep.trial.writes import Writes


def in_c(path, mode=b"w"):
    libc = ctypes.CDLL(None)
    libc.fopen.restype = ctypes.c_void_p
    file = ctypes.c_void_p(libc.fopen(os.fsencode(path), mode))
    libc.fputs(b"text", file)
    libc.fclose(file)


def watched(action, root):
    os.chdir(root / "home")
    writes = Writes(os.getcwd(), root)
    writes.start([str(root / "named/model.bin"), 3, "relative"])
    action()
    first = writes.take()
    action()
    assert writes.take() == []
    return sorted(os.path.relpath(path) for _, path in first)


def noticed(action, root):
    for folder in ("home/old/deep", "named", "elsewhere"):
        (root / folder).mkdir(parents=True)
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(watched, action, root).result()


def by_python():
    import safetensors.torch
    import torch

    safetensors.torch.save_file({"w": torch.ones(1)}, "../elsewhere/best.safetensors")
    Path("best.json").write_text("1")
    torch.save(1, "../elsewhere/best.pt")
    Path("../elsewhere/draft").write_text("1")
    os.replace("../elsewhere/draft", "../elsewhere/whole")


def by_c():
    os.makedirs("new/deep", exist_ok=True)
    for path in (
        "é.h5",
        "log_mel_lock.bin",
        "old/deep/a.bin",
        "new/deep/b.bin",
        "../named/model.bin",
    ):
        in_c(path)


def harmless():
    for folder in ("cache", ".cache/hub"):
        os.makedirs(folder, exist_ok=True)
        Path(folder, "x").write_text("1")
    Path("data.lock").write_text("pid")
    with tempfile.TemporaryFile() as file:
        file.write(b"1")
    Path("done").write_text("")
    Path(os.devnull).write_text("1")
    with open("results.csv", "a") as file:
        file.write("1\n")
    in_c("train.log", b"a")
    with sqlite3.connect("runs.db") as database:
        database.execute("create table if not exists runs (x)")
    subprocess.run("echo 1 > another-process", shell=True, check=True)


@pytest.mark.slow
def test_pythons_and_torchs_writes_are_noticed_anywhere(tmp_path):
    import torch  # noqa: F401  # once, and not in the fork

    others = [f"../elsewhere/{name}" for name in ("best.pt", "best.safetensors", "draft", "whole")]
    assert noticed(by_python, tmp_path) == [*others, "best.json"]


def test_a_c_librarys_writes_are_noticed_in_the_launch_folder_and_in_named_ones(tmp_path):
    if not Fanotify().works:
        pytest.skip("needs a kernel that allows fanotify")
    expected = [
        "../named/model.bin",
        "log_mel_lock.bin",
        "new/deep/b.bin",
        "old/deep/a.bin",
        "é.h5",
    ]
    assert noticed(by_c, tmp_path) == expected


def test_caches_locks_and_appended_logs_are_not(tmp_path):
    assert noticed(harmless, tmp_path) == []
