"""Writes a trial's config to its folder, without its secrets."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from omegaconf import DictConfig, OmegaConf

from sweep.config import files
from sweep.config.hydra_private import job_configs
from sweep.config.job import Job
from sweep.config.resolve import without_variables
from sweep.config.secrets.mask import current

NAME = "config.yaml"


@contextmanager
def config_written(job: Job, config: DictConfig, folder: Path) -> Iterator[None]:
    """A command that reads this file finds its secrets there, in private, while it runs."""
    mask, options = current(), job.settings.sweep
    for copy in job_configs():
        if (masked := mask.data(written := files.undump(copy.read_text("utf-8")))) != written:
            copy.write_text(files.dump(masked), "utf-8")
    masked = mask.data(real := without_variables(config))
    is_read = options.command and (options.args == "none" or NAME in str(options.command))
    lent = bool(is_read) and masked != real

    def write(values: object, mode: int) -> None:
        (folder / NAME).unlink(missing_ok=True)
        (folder / NAME).touch(mode)
        (folder / NAME).write_text(OmegaConf.to_yaml(values), "utf-8")

    folder.mkdir(parents=True, exist_ok=True)
    write(*((real, 0o600) if lent else (masked, 0o666)))
    try:
        yield
    finally:
        if lent:
            with suppress(OSError):
                write(masked, 0o666)
