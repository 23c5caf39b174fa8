"""The launch folder as it was at a run's start: its small files, and a list of the rest."""

import hashlib
import io
import json
import os
import tarfile
import zlib
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from sweep.config.paths import SOURCES
from sweep.errors import UsageError
from sweep.record.folder import Folder

FOLDER = "code"


@dataclass
class Snapshot:
    """All paths are absolute, as on the driver's machine."""

    launch: str
    patterns: list[str]  # of `sweep.shared`: names, and absolute paths
    fingerprints: dict[str, str]  # of the code that is run, by file
    code: list[str] = field(default_factory=list)  # the folders on the way to code that is run
    folders: list[str] = field(default_factory=list)  # parents first
    files: dict[str, list[int]] = field(default_factory=dict)  # offset, size, mode, mtime, CRC-32
    links: dict[str, str] = field(default_factory=dict)  # to what; "": to the original
    shared: list[str] = field(default_factory=list)
    emptied: list[str] = field(default_factory=list)  # output folders, which trials start without
    path: list[str] = field(default_factory=list)  # where Python finds the code
    reads_step: bool = False  # the code names SWEEP_STEP or SWEEP_CHECKPOINT
    tunes_cuda: bool = False  # it names a variable that NCCL or torch's allocator reads
    private: bool = False  # the code holds a secret

    def shares(self, path: str) -> bool:
        """Say whether `sweep.shared` covers a path."""
        if any(is_below(path, each) for each in self.patterns if each.startswith("/")):
            return True
        if path.endswith(SOURCES) or path in self.code or os.path.exists(f"{path}/__init__.py"):
            return False
        # A disk that is called data holds more than data, and so does a folder above the project.
        while not (is_below(self.launch, path) or os.path.ismount(path)):
            path, name = os.path.split(path)
            named = any(fnmatchcase(name, each) for each in self.patterns)
            if named and (path in self.code or not is_below(path, self.launch)):
                return True
        return False

    def to_json(self) -> bytes:
        return json.dumps(vars(self)).encode()

    @classmethod
    def from_json(cls, data: bytes) -> "Snapshot":
        return cls(**json.loads(data))

    def moved_to(self, launch: str) -> "Snapshot":
        """Give the snapshot of the same launch folder at another place."""
        if launch == self.launch:
            return self
        old, new, text = json.dumps(self.launch)[:-1], json.dumps(launch)[:-1], self.to_json()
        for end in '/"':
            text = text.replace((old + end).encode(), (new + end).encode())
        return self.from_json(text)


@dataclass(frozen=True)
class Code:
    """A snapshot with the contents of its files."""

    snapshot: Snapshot
    archive: bytes

    @classmethod
    def pack(cls, snapshot: Snapshot, files: list[str]) -> "Code":
        buffer = io.BytesIO()
        with tarfile.open(fileobj=buffer, mode="w") as archive:
            for path in files:
                try:
                    data, stat = Path(path).read_bytes(), os.stat(path)
                except OSError:  # it has gone since, or a trial could not read it either
                    continue
                member = tarfile.TarInfo(path.removeprefix(snapshot.launch + "/").lstrip("/"))
                member.size, member.mtime = len(data), int(stat.st_mtime)
                member.mode = stat.st_mode & 0o777
                archive.addfile(member, io.BytesIO(data))
                offset = archive.offset - len(data) - -len(data) % tarfile.BLOCKSIZE
                entry = [offset, len(data), member.mode, stat.st_mtime_ns, zlib.crc32(data)]
                snapshot.files[path] = entry
        return cls(snapshot, buffer.getvalue())

    def store(self, folder: Folder) -> str:
        """Keep it in a sweep's folder, and give its name there."""
        index = self.snapshot.to_json()
        name = _name(index, self.archive)
        if not folder.exists(f"{FOLDER}/{name}.json"):
            write = folder.write_private if self.snapshot.private else folder.write_bytes
            write(f"{FOLDER}/{name}.tar", self.archive)
            folder.write_bytes(f"{FOLDER}/{name}.json", index)
        return name

    @classmethod
    def load(cls, folder: Folder, name: str) -> "Code":
        try:
            index, archive = (folder.read_bytes(f"{FOLDER}/{name}.{x}") for x in ("json", "tar"))
            if _name(index, archive) == name:
                return cls(Snapshot.from_json(index), archive)
        except FileNotFoundError:
            pass
        raise UsageError(
            f"The sweep's copy of the code, {folder.uri(FOLDER)}/{name}.*, is gone or damaged.\n"
            "Remove those files and resume, or replay with --current-code."
        )

    def is_in(self, launch: str) -> bool:
        """Say whether a node's folder holds this code, or later edits, and is no stale copy."""
        try:
            for path, (offset, size, _, mtime, _) in self.snapshot.moved_to(launch).files.items():
                older = path.endswith(SOURCES) and os.stat(path).st_mtime_ns < mtime
                if older and Path(path).read_bytes() != self.archive[offset : offset + size]:
                    return False
        except OSError:
            return False
        return os.path.isdir(launch)


def _name(index: bytes, archive: bytes) -> str:
    """Each trial checks it, and a CRC of the archive is much quicker than a hash."""
    return hashlib.sha256(index + b"%d" % zlib.crc32(archive)).hexdigest()[:12]


def is_below(path: str, folder: str) -> bool:
    """Say whether a path is a folder or lies in it. Both are normalised."""
    return path == folder or path.startswith(folder.rstrip("/") + "/")
