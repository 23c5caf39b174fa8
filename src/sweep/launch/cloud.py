"""What the AWS and KubeRay files have in common."""

import sys
from importlib import metadata
from typing import Any

import yaml

from sweep.launch.request import Launch, Need


def image(launch: Launch, wanted: Need) -> str:
    python = f"py{sys.version_info.major}{sys.version_info.minor}"
    kind = "gpu" if wanted.shape.gpus else "cpu"
    return (
        launch.settings.launch.image or f"rayproject/ray:{metadata.version('ray')}-{python}-{kind}"
    )


def as_yaml(document: dict[str, Any]) -> str:
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1000)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True
