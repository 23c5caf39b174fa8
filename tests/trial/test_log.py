"""The limit of a trial's log."""

import os

from sweep.config.secrets.mask import Mask
from sweep.trial import log


def test_a_long_log_keeps_its_start_its_end_and_its_attempt(tmp_path, monkeypatch):
    monkeypatch.setattr(log, "LIMIT", 2**19)
    monkeypatch.setattr(log, "KEPT", 2**17)
    path, lines = tmp_path / "output.log", b"".join(b"%9d\n" % n for n in range(200_000))
    for attempt in b"attempt 1\n", b"attempt 2\n":
        with (pipe := log.LogPipe()).copying(path, Mask()):
            os.write(pipe._input, attempt + lines + b"\xff no end")
    start, end = path.read_bytes().split(log.GAP)
    assert path.stat().st_size <= 2**19 and start == (b"attempt 1\n" + lines)[: 2**17]
    heading, rest = end.split(b"\n", 1)
    assert heading == b"attempt 2" and len(rest) >= 2**17
    assert (lines + b"\xff no end").endswith(rest)
