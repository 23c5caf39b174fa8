"""Says which files must not be stored with a sweep: by our own list, and by ignore files."""

from pathlib import Path

from pathspec import GitIgnoreSpec

_IGNORE_FILES = (".gitignore", ".rayignore")

# Read before the user's files, so that a `!pattern` there brings any of it back.
_LEFT_OUT = """
    .env .env.* *.env .envrc .netrc .*_history .pypirc .npmrc .git-credentials *.pem *.key id_rsa*
    id_ed25519* *secret* *credential* kaggle.json !*.py
    /sweeps/ /outputs/ /multirun/ lightning_logs/ /wandb/ /mlruns/ *.log *.tfevents.*
    *.ckpt *.pt *.pth *.safetensors *.onnx *.npy *.npz *.h5 *.hdf5 *.parquet *.arrow *.tfrecord
    *.wav *.flac *.mp3 *.ogg *.mp4 *.jpg *.jpeg *.png *.zip *.tar *.tgz *.gz
    /data/** /datasets/** !/data/**/ !/datasets/**/ !/data/**/*.py !/datasets/**/*.py
    !/data/**/*.yaml !/datasets/**/*.yaml
"""


class Ignored:
    def __init__(self, launch: Path, repository: Path) -> None:
        self._launch, self._ours = launch, GitIgnoreSpec.from_lines(_LEFT_OUT.split())
        self._top = repository
        self._rules: dict[Path, list[tuple[Path, GitIgnoreSpec]]] = {}
        if self._by_user(launch, "/"):  # then those above it would leave out everything
            self._top, self._rules = launch, {}

    def __call__(self, file: Path) -> bool | None:
        """Say whether a file is left out, or give None if the user's rules do not speak of it."""
        if (verdict := self._by_user(file)) is not None:
            return verdict
        name = file.relative_to(self._launch) if file.is_relative_to(self._launch) else file.name
        return self._ours.match_file(name) or None

    def _by_user(self, path: Path, slash: str = "") -> bool | None:
        for base, spec in reversed(self._rules_in(path.parent)):
            verdict = spec.check_file(path.relative_to(base).as_posix() + slash).include
            if verdict is not None:
                return verdict
        return None

    def _rules_in(self, folder: Path) -> list[tuple[Path, GitIgnoreSpec]]:
        if folder not in self._rules and folder.is_relative_to(self._top):
            files = filter(Path.is_file, (folder / name for name in _IGNORE_FILES))
            texts = (file.read_text("utf-8-sig", errors="replace") for file in files)
            own = [GitIgnoreSpec.from_lines(filter(_is_pattern, t.splitlines())) for t in texts]
            above = [] if folder == self._top else self._rules_in(folder.parent)
            self._rules[folder] = above + [(folder, spec) for spec in own]
        return self._rules.get(folder, [])


def _is_pattern(line: str) -> bool:
    """Say whether a line is a valid pattern. Git skips one that is not."""
    try:
        GitIgnoreSpec.from_lines([line])
    except ValueError:
        return False
    return True
