"""Decides what of the launch folder is copied, linked or shared."""

import os
import re
import stat
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from sweep.config import paths
from sweep.config.job import Job
from sweep.config.secrets.in_files import has_secret
from sweep.config.secrets.mask import mask_of
from sweep.errors import UsageError
from sweep.placement.wording import size
from sweep.record.storage import JOURNAL
from sweep.workdir.ignored import Ignored
from sweep.workdir.snapshot import FOLDER, Code, Snapshot, is_below
from sweep.workdir.source_files import users_code

SMALL = 2**20  # bytes of a file that is copied
MOST_BYTES = 16 * 2**20  # of all of them, but for the code that is run
MOST_ENTRIES = 5000
MOST_DATA = 1000  # entries of a folder that are not source files
LEVELS = 3  # above the launch folder that `..` reaches, outside a repository

_NEVER = {"__pycache__", ".ssh", ".aws", ".gnupg", ".kube"}
_OF_A_SWEEP = (JOURNAL, FOLDER, "trials", "replays", "requests", "report.html", ".lock")
_MARKERS = {".env", ".project-root"}  # that libraries look for in the folders above
_OF_GIT = ("HEAD", "index")  # through a link, git refuses the one and rewrites the other
_BY_OTHERS = stat.S_IRGRP | stat.S_IROTH
# The start of a text, a part of a path or an imported name; or a pattern for the folder above.
_MENTION = re.compile(r"""(?:["'/=]|\b(?:import|from) +)(\.\./\*[\w.]*|[\w-]+(?:\.\w+)*)""")


def freeze(job: Job) -> Code:
    """Take a snapshot of the launch folder, and of the code that the job imports from elsewhere."""
    code = users_code(job)
    return _Scan(job, code.files, code.fingerprints).run(code.path)


class _Scan:
    def __init__(self, job: Job, sources: Collection[Path], hashes: dict[str, str]) -> None:
        self._job, self._launch = job, Path(job.launch_dir).resolve()
        launch, options = self._launch, job.settings.sweep
        self._repository = next(
            (p for p in (launch, *launch.parents) if (p / ".git").exists()), launch
        )
        self._ignored = Ignored(launch, self._repository)
        patterns = [self._absolute(e) if "/" in e or e[0] == "~" else e for e in options.shared]
        self._snapshot = Snapshot(str(launch), patterns, hashes)
        self._named = [(each.key, self._absolute(each.text)) for each in paths.in_job(job)]
        self._sources = {
            file.resolve() if file.is_symlink() else Path(os.path.abspath(file)) for file in sources
        }
        ends = [launch / "_", *self._sources]
        ends += [Path(each) for each in patterns if each[0] == "/" and is_below(each, str(launch))]
        own = Path(options.dir).resolve()  # which may hold files of the user's too
        ends += [own / "_" for _, path in self._named if own in Path(path).parents and own.is_dir()]
        self._code = {folder for end in ends for folder in end.parents}
        self._closed = {own / name for name in _OF_A_SWEEP} | {own}
        self._stored = {file: file.stat().st_size for file in self._sources if file.is_file()}
        self._bytes = self._entries = 0
        self._mask = mask_of(job)

    def run(self, path: Sequence[Path]) -> Code:
        snapshot, launch = self._snapshot, self._launch
        snapshot.code = sorted(map(str, self._code))
        snapshot.folders = list(snapshot.code)
        whole = [f for f in self._code if f.is_relative_to(launch) or (f / "__init__.py").exists()]
        for folder in sorted(whole, reverse=True):  # the code's own neighbours first
            self._add_entries(folder)
        text = self._text()
        words = {form for word in _MENTION.findall(text) for form in (word, word.partition(".")[0])}
        near = {*launch.parents[:LEVELS], *(file.parent for file in self._sources)}
        for folder in sorted(self._code.difference(whole)):
            if folder in near or folder.is_relative_to(self._repository):
                self._add_neighbours(folder, words)
        snapshot.shared += [e for e in snapshot.patterns if os.path.dirname(e) in snapshot.code]
        snapshot.shared = sorted(set(snapshot.shared))
        snapshot.folders += snapshot.emptied
        snapshot.path = [str(root) for root in dict.fromkeys(path) if root in self._code]
        snapshot.reads_step = "SWEEP_STEP" in text or "SWEEP_CHECKPOINT" in text
        snapshot.tunes_cuda = "NCCL_" in text or "_ALLOC_CONF" in text
        snapshot.private = any(
            has_secret(file, self._mask) for file in self._sources
        )  # they must be stored
        self._check_size()
        return Code.pack(snapshot, sorted(map(str, self._stored)))

    def _add_entries(self, folder: Path, measured: bool = False) -> None:
        for path in self._listed(folder):
            shared = self._snapshot.shares(str(path))
            if shared and not self._snapshot.shares(str(folder)):
                self._snapshot.shared.append(str(path))
            if shared and not is_below(str(path), self._snapshot.launch):
                continue
            # What is shared is walked too, for a node that lacks it.
            if path.is_dir() and not shared and self._is_output(str(path)):
                self._snapshot.emptied.append(str(path))
            elif path.is_symlink():
                inside = not shared and path.resolve().is_relative_to(self._launch)
                target = os.path.relpath(path.resolve(), folder.resolve()) if inside else ""
                self._snapshot.links[str(path)] = target
            elif path.name == ".git" and path.is_dir():
                self._add_git(path)
            elif path.is_dir() and not _is_opaque(path) and (measured or self._fits(path)):
                self._snapshot.folders.append(str(path))
                self._add_entries(path, measured=True)
            elif not (path.is_file() and self._store(path)):
                self._snapshot.links[str(path)] = ""

    def _add_neighbours(self, folder: Path, words: set[str]) -> None:
        """Link what the code may reach by `..`. The rest of a home folder stays out of a sweep."""
        in_repository = folder.is_relative_to(self._repository)
        for path in islice(self._listed(folder), MOST_ENTRIES):
            forms = path.name, path.stem, path.stem.rstrip("0123456789"), f"../*{path.suffix}"
            named = path.name[0] != "." and not words.isdisjoint(forms)
            if self._snapshot.shares(str(path)):
                self._snapshot.shared.append(str(path))
            elif path.is_dir() and self._is_output(str(path)):
                self._snapshot.emptied.append(str(path))
            elif path.name == ".git" and path.is_dir():
                self._add_git(path)
            elif in_repository or path.name in _MARKERS or (named and not _is_system(path)):
                self._snapshot.links[str(path)] = ""

    def _add_git(self, folder: Path) -> None:
        self._snapshot.folders.append(str(folder))
        for path in self._listed(folder):
            if path.name in _OF_GIT:
                self._stored[path] = 0
            else:
                self._snapshot.links[str(path)] = ""

    def _listed(self, folder: Path) -> Iterator[Path]:
        with suppress(OSError):
            for name in sorted(os.listdir(folder)):
                path = folder / name
                taken = path in self._code or path in self._stored or path in self._closed
                if not (taken or name in _NEVER or name.startswith((".probe-", ".ranks-"))):
                    yield path

    def _fits(self, folder: Path) -> bool:
        """Count a folder against the limits. One that is over is linked whole.

        A link further down would hide files from `os.walk` and `rglob`.
        """
        entries, data, pending = 0, 0, [folder]
        while pending:
            with suppress(OSError), os.scandir(pending.pop()) as listing:
                for entry in listing:
                    entries, data = entries + 1, data + (not entry.name.endswith(paths.SOURCES))
                    if data > MOST_DATA or self._entries + entries > MOST_ENTRIES:
                        return False
                    if entry.is_dir(follow_symlinks=False) and not _is_opaque(Path(entry)):
                        pending.append(Path(entry))
        self._entries += entries
        return True

    def _store(self, file: Path) -> bool:
        if len(self._stored) > 2 * MOST_ENTRIES:  # data that lies beside the code
            return False
        ignored, found = self._ignored(file), file.stat()
        mode, taken = found.st_mode, found.st_size
        if self._launch.stat().st_mode & _BY_OTHERS and not mode & _BY_OTHERS:
            return False  # the user has made it private
        limit = min(MOST_BYTES, self._job.settings.cluster.max_code_size)
        if ignored or (ignored is None and (taken > SMALL or self._bytes + taken > limit)):
            return False
        if has_secret(file, self._mask):
            return False
        self._stored[file], self._bytes = taken, self._bytes + taken
        return True

    def _is_output(self, folder: str) -> bool:
        """Say whether a folder is named as an output, and for nothing else."""
        keys = [key for key, path in self._named if is_below(path, folder)]
        named = any(path == folder for _, path in self._named)
        return named and all(map(paths.is_output, keys))

    def _text(self) -> str:
        texts = [repr([self._job.config, self._job.spec, self._job.settings.sweep.command])]
        texts.append(repr(self._job.snapshot.files))
        for file, taken in self._stored.items():
            with suppress(OSError):
                texts += [file.read_text(errors="ignore")] if 0 < taken <= SMALL else []
        return " ".join(texts)

    def _check_size(self) -> None:
        total, limit = sum(self._stored.values()), self._job.settings.cluster.max_code_size
        if 0 < limit < total:
            largest = sorted(self._stored.items(), key=lambda pair: -pair[1])[:5]
            raise UsageError(
                f"The code in {self._launch} is {size(total)}, but cluster.max_code_size is "
                f"{size(limit)}. Its largest files:\n"
                + "".join(f"  {size(taken):>10}  {file}\n" for file, taken in largest)
                + "List what need not be stored in .gitignore or .rayignore, or raise the limit:  "
                f"cluster.max_code_size={total}"
            )

    def _absolute(self, text: str) -> str:
        return os.path.normpath(os.path.join(self._launch, os.path.expanduser(text)))


def _is_opaque(folder: Path) -> bool:
    """Say whether a folder is a tool's own: an environment, a sweep, or a hidden one."""
    marks = ("pyvenv.cfg", "conda-meta", JOURNAL)
    by_name = folder.name[0] == "." or folder.name in ("node_modules", "__pycache__")
    return by_name or any(os.path.exists(folder / name) for name in marks)


def _is_system(path: Path) -> bool:
    names = "bin boot dev etc lib lib64 proc root run sbin sys tmp usr var"
    return len(path.parts) == 2 and path.name in names.split()
