"""The journal's bytes: one JSON object a line, each ending in a checksum of all before it."""

import math
import re
from collections.abc import Sequence
from typing import Any
from zlib import crc32

import msgspec

from sweep.record import events as ev

_SEAL = b',"crc":"'
_MORE = b',"more":true'
_END = len(b'00000000"}\n')
_FLOAT = "$float"
_OPENING = b'{"journal":"sweep","format":'

_WithParams = ev.TrialCreated | ev.WarmStarted | ev.Filled
_encoder = msgspec.json.Encoder()
_decoder: msgspec.json.Decoder[ev.Event] = msgspec.json.Decoder(ev.Event)


class BadLine(Exception):
    def __init__(self, offset: int, reason: str) -> None:
        self.offset, self.reason = offset, reason


def _seal(body: bytes, crc: int) -> bytes:
    return b'%b%08x"}\n' % (body + _SEAL, crc32(body + _SEAL, crc))


HEADERS = [_seal(b"%b%d" % (_OPENING, version), 0) for version in range(1, ev.FORMAT + 1)]
HEADER = HEADERS[-1]


def upgraded(journal: bytes) -> bytes:
    """Give an older journal today's header and new checksums. Its events stay as they are."""
    sealed, crc = [HEADER], crc32(HEADER)
    for line in journal.split(b"\n")[1:-1]:
        sealed.append(_seal(line[: 1 - _END - len(_SEAL)], crc))
        crc = crc32(sealed[-1], crc)
    return b"".join(sealed)


def format_of(start: bytes) -> int | None:
    """Read the version that a journal's first bytes declare, however they are spaced."""
    found = re.match(rb'\{\s*"journal":\s*"sweep",\s*"format":\s*(\d{1,9})', start)
    return int(found[1]) if found else None


def encode(events: Sequence[ev.Event], crc: int) -> bytes:
    """Encode events as lines that count only together, after bytes whose checksum is `crc`."""
    lines = []
    for left, event in zip(reversed(range(len(events))), events, strict=True):
        fields = msgspec.to_builtins(event)
        escape = isinstance(event, ev.DriverStarted | _WithParams)
        fields = {k: _plain(v, escape and k in ("job", "params")) for k, v in fields.items()}
        lines.append(_seal(_encoder.encode(fields)[:-1] + (_MORE if left else b""), crc))
        crc = crc32(lines[-1], crc)
    return b"".join(lines)


def whole_length(data: bytes) -> int:
    """Count how many of these bytes are complete appends."""
    end = data.rfind(b"\n") + 1
    while end and data.endswith(_MORE + _SEAL, 0, max(end - _END, 0)):
        end = data.rfind(b"\n", 0, end - 1) + 1
    return end


def is_sealed(data: bytes, crc: int) -> bool:
    """Say whether the last line's checksum holds, and with it every byte before."""
    return data[-_END:] == b'%08x"}\n' % crc32(memoryview(data)[:-_END], crc)


def decode(data: bytes, crc: int) -> list[ev.Event]:
    """Decode whole lines. Raises BadLine at the first that is not as it was written."""
    if data and not is_sealed(data, crc):
        raise _first_bad_line(data, crc)
    try:
        events = _decoder.decode_lines(data)
    except msgspec.DecodeError:
        raise _first_bad_line(data, crc) from None
    if b"$" in data and _FLOAT.encode() in data:  # one byte is found ten times faster
        for event in events:
            if isinstance(event, ev.DriverStarted):
                event.job = _unescaped(event.job)
            elif isinstance(event, _WithParams):
                event.params = _unescaped(event.params)
    return events


def _first_bad_line(data: bytes, crc: int) -> BadLine:
    offset = 0
    for text in data.split(b"\n")[:-1]:
        line = text + b"\n"
        if not is_sealed(line, crc):
            return BadLine(offset, "the line was changed, or one before it is missing")
        try:
            _decoder.decode(line)
        except msgspec.DecodeError as error:
            return BadLine(offset, f"it is no record of this format ({error})")
        offset, crc = offset + len(line), crc32(line, crc)
    return BadLine(offset, "the line is incomplete")


def _plain(value: Any, escape_floats: bool) -> Any:
    """Make a value fit for JSON.

    JSON has no infinity, which a config may hold, and no undecodable bytes, which a log may.
    """
    if isinstance(value, dict):
        return {_plain(k, False): _plain(v, escape_floats) for k, v in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, escape_floats) for item in value]
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    if escape_floats and isinstance(value, float) and not math.isfinite(value):
        return {_FLOAT: str(value)}
    return value


def _unescaped(value: Any) -> Any:
    if isinstance(value, dict):
        if len(value) == 1 and value.get(_FLOAT) in ("inf", "-inf", "nan"):
            return float(value[_FLOAT])
        return {key: _unescaped(item) for key, item in value.items()}
    return [_unescaped(item) for item in value] if isinstance(value, list) else value
