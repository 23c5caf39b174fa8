"""Checkpoints that cannot be read, or cannot be removed."""

import errno
import os
import zipfile
from pathlib import Path

import pytest

from support.records import begun, reported, started
from sweep.engine.cleaner import CheckpointCleaner
from sweep.record.checkpoints import damage
from sweep.record.state import SweepState


@pytest.mark.parametrize(
    ("kept", "fault"), [(None, None), (60, "is cut short"), (0, "is cut short")]
)
def test_a_checkpoint_whose_size_was_not_journalled_is_checked_as_an_archive(disk, kept, fault):
    disk.write_bytes("saved/notes.txt", b"some")
    with zipfile.ZipFile(file := Path(disk.uri("saved/model.ckpt")), "w") as archive:
        archive.writestr("data.pkl", "weights" * 20)
    file.write_bytes(file.read_bytes()[:kept])
    assert damage(disk, reported(0, 1, 0.5, "saved")) == fault


def test_checkpoints_that_cannot_be_removed_give_one_warning(disk, monkeypatch):
    def busy(*_, **__):
        raise OSError(errno.EBUSY, os.strerror(errno.EBUSY))

    state, notices = SweepState(), []
    cleaner = CheckpointCleaner(disk, notices.append)
    for event in (started(), *begun(0)):
        state.apply(event)
    for step in (1, 2, 3):
        path = f"trials/0000/checkpoints/step-{step}.1"
        disk.write_bytes(f"{path}/weights", b"1")
        state.apply(report := reported(0, step, 1 / step, path))
        with monkeypatch.context() as patch:
            patch.setattr(os, "unlink", busy)
            cleaner.tidy(state, report)
    assert len(notices) == 1 and "Cannot remove" in notices[0]
    cleaner.tidy_all(state)
    assert disk.list("trials/0000/checkpoints") == ["step-3.1"]
