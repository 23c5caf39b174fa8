"""A frozen encoder's features, computed once for each model and clip.

features/MODEL/CLIP.npy   every hidden layer's mean over time; both names are content digests
digests/FILES             the digests of a list of files, good until one of them is touched
"""

import hashlib
import io
import os
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from sweep.errors import UsageError
from sweep.experiments.wav2vec.backbone import Backbone
from sweep.experiments.wav2vec.inputs import require_extra

RECIPE = "1"  # change it whenever the same model and clip would give other numbers
MODEL_FILES = (".json", ".safetensors", ".bin")


class FeatureCache:
    def __init__(self, folder: str | None = None) -> None:
        home = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
        self.folder = Path(folder or os.environ.get("SWEEP_CACHE") or f"{home}/sweep").expanduser()

    def layer(
        self, backbone: Backbone, clips: Sequence[Path], layer: int, device: str = "cpu"
    ) -> np.ndarray:
        """Load one layer, with a row for each clip. Layer 0 is the transformer's input."""
        files = self.fill(backbone, clips, device)
        return np.stack([np.load(file)[layer] for file in files])

    def fill(self, backbone: Backbone, clips: Sequence[Path], device: str = "cpu") -> list[Path]:
        """Give each clip's file, after encoding those that have none."""
        folder = self.folder / "features" / self._model_key(backbone)
        files = [folder / f"{digest}.npy" for digest in self._digests(clips)]
        if not all(file.exists() for file in files):
            require_extra()
            from filelock import FileLock

            # Writes are atomic by themselves. The lock saves a second process the work.
            with self._writing(folder), FileLock(folder / "lock"):
                missing = {f: clip for f, clip in zip(files, clips, strict=True) if not f.exists()}
                if missing:
                    _encode(backbone, missing, device)
        return files

    def _model_key(self, backbone: Backbone) -> str:
        if backbone.revision:
            return _digest(RECIPE, backbone.name, backbone.revision)
        files = sorted(f for f in backbone.folder.iterdir() if f.suffix in MODEL_FILES)
        return _digest(RECIPE, *self._digests(files))

    def _digests(self, files: Sequence[Path]) -> list[str]:
        """Hash files, and remember the hashes so that a trial need not read all the audio."""
        stats = ((file.absolute(), file.stat()) for file in files)
        stamps = (f"{f} {s.st_ino} {s.st_size} {s.st_mtime_ns} {s.st_ctime_ns}" for f, s in stats)
        memo = self.folder / "digests" / _digest(*stamps)
        if memo.exists():
            return memo.read_text().split()
        digests = []
        for file in files:
            with file.open("rb") as content:
                digests.append(hashlib.file_digest(content, "sha256").hexdigest()[:32])
        with self._writing(memo.parent):
            _write(memo, "\n".join(digests).encode())
        return digests

    @contextmanager
    def _writing(self, folder: Path) -> Iterator[None]:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            yield
        except OSError as error:
            raise UsageError(
                f"Cannot write the feature cache in {self.folder}: {error.strerror or error}.\n"
                "Name another folder with features.cache=DIR or the variable SWEEP_CACHE."
            ) from None


def _encode(backbone: Backbone, missing: dict[Path, Path], device: str) -> None:
    from tqdm import tqdm

    from sweep.experiments.wav2vec.encoding import encode

    files = {clip: file for file, clip in missing.items()}
    title, interval = f"Encoding with {backbone.name}", 0.2 if os.isatty(2) else 10
    with tqdm(desc=title, total=len(files), unit="clip", mininterval=interval) as progress:
        for clip, features in encode(backbone, list(files), device):
            buffer = io.BytesIO()
            np.save(buffer, features)
            _write(files[clip], buffer.getvalue())
            progress.update()


def _digest(*parts: str) -> str:
    return hashlib.sha256(os.fsencode("\n".join(parts))).hexdigest()[:32]


def _write(path: Path, content: bytes) -> None:
    partial = path.with_name(f".{uuid.uuid4().hex}")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
