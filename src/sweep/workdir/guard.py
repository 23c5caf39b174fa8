"""Acts before a trial touches a file: detaches a link, shares a folder, or refuses."""

import errno
import fcntl
import json
import os
import re
import shlex
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, NoReturn

from sweep.config import paths
from sweep.workdir.claims import COMMON, Claims
from sweep.workdir.copy import WorkingCopy
from sweep.workdir.snapshot import is_below

# The first three follow a link at the path's end. `put` makes a file there, as a rename does.
# `write` opens a file without emptying it, as `touch` does for a marker.
Act = Literal["replace", "write", "change", "put", "remove", "mkdir", "link"]

_SYSTEM = re.compile(r"/(proc|sys|run/(user|lock)|dev(?!/shm/[^/]+/))/")
_A_COPY = re.compile(r"/trials/\d+/work/")
_HARMLESS = re.compile(
    r"(?i)cache[^/]*$|caches?(?![a-z])|(^|[/._-])lock(file)?$|(^|/)\.?locks/|\.(log|pid)$"
    r"|-(journal|wal|shm)$|(^|/)(triton|torchinductor\w*|torch_extensions|ray|site-packages)/"
    r"|\.pyc(\.\d+)?$"  # under PYTHONPYCACHEPREFIX, no folder's name says that it is a cache
)


def act_of_open(flags: int) -> Act:
    """Say what an open for writing does. A database is changed in place, and a log added to."""
    if flags & (os.O_TRUNC | os.O_EXCL):
        return "replace" if flags & os.O_TRUNC else "put"
    return "change" if flags & (os.O_APPEND | os.O_RDWR) or not flags & os.O_WRONLY else "write"


def _is_locked(path: str) -> bool:
    """Say whether a file has a lock file of its name, or lies beside one that is held."""
    folder = os.path.dirname(path)
    if any(os.path.exists(f"{each}.lock") for each in (path, os.path.splitext(path)[0], folder)):
        return True
    with suppress(OSError), os.scandir(folder) as entries:
        held = set(map(int, re.findall(r":(\d+) \d+ ", Path("/proc/locks").read_text())))
        return any(each.inode() in held and "lock" in each.name.lower() for each in entries)
    return False


@dataclass(frozen=True)
class Refusal:
    text: str
    key: str | None = None  # that names the path, and so can give each trial its own


@dataclass(frozen=True)
class Guard:
    """It has no state of its own, so that each process of a trial can have one."""

    copy: WorkingCopy
    claims: Claims
    trial: str
    scratch: Path  # the attempt's folder on this node
    sweep_dir: str
    since: float  # when the sweep began
    own_keys: Collection[str] = ()  # besides those that are outputs by their names

    def own_path(self, key: str, text: str) -> str:
        """Give the trial its own place for an absolute path that it writes to, or note the path."""
        path = os.path.expanduser(text)
        if not (os.path.isabs(path) and paths.may_be_path(path)):
            return text
        path, snapshot = os.path.realpath(path), self.copy.snapshot
        if key == paths.CODE:
            return self.copy.own(path) if path in snapshot.files else text
        if self._is_ours(path) or _SYSTEM.match(path + "/") or snapshot.shares(path):
            return text
        below = any(is_below(path, other) for other, (_, own) in self._named().items() if own)
        own = below or paths.is_output(key) or key in self.own_keys
        with self._lock(), (self.scratch / "named").open("a") as file:
            print(json.dumps([path, [key, own]]), file=file)
            if own and not below:
                self._mirror(path, empty=paths.is_output(key))
        return self.copy.own(path) + "/" * text.endswith("/") if own else text

    def before(self, act: Act, path: str) -> bool:
        """Make way for an act, or raise PermissionError. True: that has made the folder."""
        if _SYSTEM.match(path) or is_below(path, str(self.scratch)):
            return False
        if re.search(r"/site-packages/.*__pycache__", path):  # an environment beside the code
            return False
        if not os.path.isdir(self.sweep_dir):  # a dying trial would make it again
            raise PermissionError(f"{self.sweep_dir} was moved or removed.")
        path = self._resolved(path, act)
        if is_below(path, self.copy.root):
            return act != "remove" and not os.path.lexists(path) and self._share(act, path)
        if act == "remove" and os.path.isdir(path) and not os.path.islink(path):
            for folder, _, names in () if self._is_free(path) else os.walk(path):
                for name in names:
                    self._outside(act, os.path.join(folder, name))
        else:
            self._outside(act, path)
        return False

    def before_reading(self, path: str) -> bool:
        """Refuse another trial's file. Says whether it is this trial's, outside its copy."""
        try:
            found = os.stat(path)
        except OSError:
            return False
        if found.st_mtime < self.since or not found.st_size or self._is_ours(path):
            return False
        owner = self.claims.owner(path := os.path.realpath(path))
        if owner not in (None, COMMON, self.trial) and not (
            self._is_free(path) or _is_locked(path)
        ):
            self._refuse(f"read {path}, which {owner} wrote", path)
        return owner == self.trial

    def refusal(self) -> Refusal | None:
        with suppress(FileNotFoundError):
            return Refusal(*json.loads((self.scratch / "refused").read_text().splitlines()[0]))
        return None

    def begin(self) -> None:
        """Forget an attempt that was killed on this node."""
        for name in ("named", "refused"):
            (self.scratch / name).unlink(missing_ok=True)

    def _resolved(self, path: str, act: Act, depth: int = 0) -> str:
        """Follow a path as the system will, and detach the copy's links to what is not shared."""
        here, parts = "/", [part for part in path.split("/") if part not in ("", ".")]
        for index, part in enumerate(parts, start=1):
            here, last = os.path.normpath(os.path.join(here, part)), index == len(parts)
            if (last and act not in ("replace", "write", "change")) or not os.path.islink(here):
                continue
            target = os.path.realpath(here)
            ours = is_below(here, self.copy.root) and not self._is_ours(target)
            if ours and not _SYSTEM.match(target) and not self._is_shared(here, target):
                with self._lock():
                    if os.path.islink(here):
                        self.copy.detach(here, emptied=last and act == "replace")
            elif depth < 40:
                link = os.path.join(os.path.dirname(here), os.readlink(here))
                return self._resolved(os.path.join(link, *parts[index:]), act, depth + 1)
        return here

    def _is_shared(self, link: str, target: str) -> bool:
        return any(map(self.copy.snapshot.shares, (self.copy.original(link), target)))

    def _share(self, act: Act, path: str) -> bool:
        """Make a shared path that did not exist in the original's place, and link it."""
        original, snapshot = self.copy.original(path), self.copy.snapshot
        parent = os.path.dirname(original)
        if act in ("put", "link") or parent not in snapshot.code or not snapshot.shares(original):
            return False
        if not os.access(parent, os.W_OK):
            return False
        if act == "mkdir":
            os.makedirs(original, exist_ok=True)
        else:
            Path(original).touch()
        self.claims.add_shared(original)
        with suppress(FileExistsError):
            os.symlink(original, path)
        return act == "mkdir"

    def _outside(self, act: Act, path: str) -> None:
        if _A_COPY.match(path.removeprefix(self.sweep_dir)):  # a shared file has recorded its path
            self._refuse(f"write {path}, in another trial's copy", path)
        if self._is_ours(path) or _SYSTEM.match(path):
            return
        owner, exists = self.claims.owner(path), os.path.lexists(path)
        if self._is_free(path):
            named = self._key_of(path) or self.copy.snapshot.shares(path)
            if named and owner is None and os.path.isfile(path):
                self.claims.set(path, COMMON)  # so that a resume takes it for no input
        elif act == "change":
            if owner not in (self.trial, COMMON) and not os.path.isdir(path):
                self.claims.set(path, COMMON)
        elif act in ("mkdir", "link") and exists:
            return
        elif act != "write" and is_below(path, self.copy.snapshot.launch) and self._key_of(path):
            self._refuse(f"write {path}, in the launch folder", path)
        elif act != "mkdir":
            self._take(act, path, owner, exists)

    def _take(self, act: Act, path: str, owner: str | None, exists: bool) -> None:
        """Let a trial replace or remove only what it has made, and empty files."""
        if exists and owner != self.trial:
            found = os.lstat(path)
            if (
                not found.st_size
                or not (os.path.isfile(path) or os.path.islink(path))
                or _is_locked(path)
            ):
                return
            # A file with no claim may have come with a folder that the trial renamed.
            if owner or found.st_mtime < self.copy.made:
                whose = f"{owner} wrote" if owner not in (None, COMMON) else "is not its own"
                verb = "remove" if act == "remove" else "overwrite"
                self._refuse(f"{verb} {path}, which {whose}", path)
        if act == "remove":
            self.claims.drop(path)
        elif owner != self.trial:
            self.claims.set(path, self.trial)
            if self._key_of(path):  # it then counts among the files that the trial wrote
                with self._lock(), suppress(FileExistsError):
                    self.copy.make_folder(os.path.dirname(self.copy.own(path)))
                    os.symlink(path, self.copy.own(path))

    def _is_ours(self, path: str) -> bool:
        return is_below(path, self.copy.root) or (
            is_below(path, self.sweep_dir)
            and not is_below(self.copy.snapshot.launch, self.sweep_dir)
        )

    def _is_free(self, path: str) -> bool:
        """Say whether trials may do as they like there: it is shared, or a cache."""
        snapshot = self.copy.snapshot
        return bool(
            _HARMLESS.search(os.path.relpath(path, snapshot.launch))
            or (path.startswith(self._tools) and not is_below(path, snapshot.launch))
            or snapshot.shares(path)
            or paths.is_data(self._key_of(path) or "")
        )

    @cached_property
    def _tools(self) -> tuple[str, ...]:
        """Where libraries keep their own files."""
        return os.path.join(os.path.realpath(Path.home()), "."), f"{sys.prefix}/lib"

    def _mirror(self, path: str, empty: bool) -> None:
        """Give the copy what a path held before any trial wrote to it."""
        own = self.copy.own(path)
        if is_below(self.copy.snapshot.launch, path):
            return
        if os.path.isdir(os.path.dirname(path)):
            self.copy.make_folder(os.path.dirname(own))
        if os.path.isdir(path) and (empty or self.claims.any_below(path)):
            if os.path.islink(own):
                os.unlink(own)
            os.makedirs(own, exist_ok=True)
            for name in () if empty else os.listdir(path):
                self._mirror(os.path.join(path, name), empty)
        elif self.claims.owner(path) not in (None, COMMON, self.trial):
            if os.path.islink(own):
                os.unlink(own)
        elif os.path.exists(path) and not os.path.lexists(own):
            os.symlink(path, own)

    def _named(self) -> dict[str, tuple[str, bool]]:
        """By path: its key, and whether the trial has its own."""
        with suppress(FileNotFoundError, ValueError):  # another rank may be writing a line
            return dict(map(json.loads, (self.scratch / "named").read_text().splitlines()))
        return {}

    def _key_of(self, path: str) -> str | None:
        found = [
            (len(place), key)
            for place, (key, own) in self._named().items()
            if path.startswith(place) and not own
        ]
        return max(found)[1] if found else None

    def _refuse(self, deed: str, path: str) -> NoReturn:
        patterns = json.dumps([*self.copy.snapshot.patterns, path], ensure_ascii=False)
        text = (
            f"{self.trial.capitalize()} was about to {deed}. Nothing has been changed.\n"
            "Give each trial its own: use a relative path, or name this one in an argument or in "
            "the config.\nIf trials are meant to share it, or its folder:  "
            + shlex.quote(f"sweep.shared={patterns}")
        )
        with (self.scratch / "refused").open("a") as file:
            print(json.dumps([text, self._key_of(path)]), file=file)
        raise PermissionError(errno.EACCES, "Not this trial's own file", path)

    @contextmanager
    def _lock(self) -> Iterator[None]:
        with (self.scratch / "detaching").open("a") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield
