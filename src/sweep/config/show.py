"""Renders a job's config for `--cfg`."""

from omegaconf import OmegaConf

from sweep.config import tree
from sweep.config.hydra_private import as_current
from sweep.config.job import Job
from sweep.config.point import shell_config
from sweep.config.resolve import resolve_all
from sweep.config.secrets.mask import mask_of
from sweep.config.settings.read import refuse
from sweep.config.task import import_task
from sweep.errors import UsageError, did_you_mean


def config_text(job: Job, part: str, package: str | None = None, resolve: bool = False) -> str:
    if resolve and job.settings.task:
        import_task(job)  # which may register resolvers
    config = shell_config(job)
    shown = tree.plain(config)
    del shown["hydra"]["help"], shown["hydra"]["hydra_help"]
    shown = {k: v for k, v in shown.items() if part == "all" or (k == "hydra") == (part == "hydra")}
    if resolve:
        faults: list[str] = []
        with as_current(config):
            shown = tree.merged(shown, resolve_all(config, shown, faults))
        refuse(fault for fault in faults if "has no value yet" not in fault)
    elif "sweep" in shown:
        # So that the text can start a new sweep.
        shown["sweep"]["dir"] = job.raw_settings["sweep"]["dir"]
    shown = mask_of(job).data(shown, lambda _: "__secret_masked__")  # which no sweep will take
    if package in (None, "_global_"):
        return OmegaConf.to_yaml(shown)
    assert package
    if (node := tree.lookup(shown, package)) is tree.ABSENT:
        hint = did_you_mean(package, tree.keys(shown))
        raise UsageError(f"--package is {package}, which is not in the config.{hint}")
    if isinstance(node, dict | list):
        return f"# @package {package}\n{OmegaConf.to_yaml(node)}"
    return f"{node}\n"
